#include "engine/backends/cpu/loops/lockstep.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

using Body = std::vector<Statement>;

// New ids start here, above those that any NestBuilder gives out.
constexpr int32_t kFirstNumber = 1 << 24;

// A Range's end or an If's condition.
const UOp& Bound(const UOp& control) {
  return control.is(Op::kRange) ? RangeEnd(control) : control;
}

void ListExpressions(const Body& body, UOps& expressions) {
  for (const Statement& statement : body) {
    expressions.insert(expressions.end(), statement.stores.begin(), statement.stores.end());
    if (statement.control) expressions.push_back(Bound(statement.control));
    ListExpressions(statement.body, expressions);
  }
}

// `body` once for each of `copies`, which say what differs between them.
Body Interleave(const Body& body, absl::Span<UOpMap> copies) {
  Body result;
  for (const Statement& statement : body) {
    if (!statement.control) {
      Statement& merged = result.emplace_back(Statement{.kind = statement.kind});
      for (const UOpMap& copy : copies) {
        for (const UOp& store : statement.stores) merged.stores.push_back(Substitute(store, copy));
      }
      continue;
    }
    UOps controls;
    for (UOpMap& copy : copies) {
      copy.erase(statement.control);
      UOp control = Substitute(statement.control, copy);
      if (control.is(Op::kRange)) {
        if (const UOp& end = RangeEnd(control); end.vmin() == end.vmax())
          control = control.WithSources({IndexConst(end.vmin())});
        copy[statement.control] = control;
      } else if (control.vmin() == control.vmax()) {
        control = BoolConst(control.vmin() == 1);
      }
      controls.push_back(std::move(control));
    }
    const bool is_shared = std::ranges::count(controls, controls[0]) == std::ssize(controls);
    const size_t width = is_shared ? copies.size() : 1;
    for (size_t i = 0; i < copies.size(); i += width) {
      result.push_back({.kind = statement.kind,
                        .control = controls[i],
                        .body = Interleave(statement.body, copies.subspan(i, width))});
    }
  }
  return result;
}

// Renumbers the tasks. Each of the first `groups` new tasks runs `count` old ones in lockstep, and
// each later one runs a single old one.
LoopNest Regroup(const LoopNest& nest, int64_t groups, int64_t count) {
  UOps expressions;
  ListExpressions(nest.body, expressions);
  UOps buffers = NodesOf(expressions);
  std::erase_if(buffers, [](const UOp& u) { return !u.is({Op::kDefineReg, Op::kDefineLocal}); });

  const int64_t rest = MaxExtent(nest.task) - groups * count;
  int32_t number = kFirstNumber;
  const UOp task = Range(groups + rest, RangeId(nest.task), AxisType::kThread);
  const UOp first = IndexMul(IndexMin(task, IndexConst(groups - 1)), count);
  std::vector<UOpMap> copies(count);
  for (int64_t i = 0; i < count; ++i) {
    copies[i][nest.task] = IndexAdd(first, i);
    for (const UOp& buffer : buffers) {
      const auto define = buffer.is(Op::kDefineReg) ? DefineReg : DefineLocal;
      copies[i][buffer] = define(number++, buffer.dtype().base(), buffer.dtype().ptr_size());
    }
  }
  LoopNest grouped = nest;
  grouped.task = task;
  if (const UOp& needed = nest.needed_tasks) {
    grouped.needed_tasks = IndexMax(IndexDiv(IndexAdd(needed, count - 1), count),
                                    IndexAdd(needed, groups * (1 - count)));
  }
  grouped.task_cost = SaturatingCount(static_cast<double>(nest.task_cost) *
                                      Iterations({nest.task}) / Iterations({task}));
  grouped.body = Interleave(nest.body, absl::MakeSpan(copies));
  if (rest == 0) return grouped;
  UOpMap alone = {{nest.task, IndexAdd(IndexMax(task, IndexConst(groups)), groups * (count - 1))}};
  grouped.body = {{.kind = Statement::Kind::kIf,
                   .control = IndexLess(task, IndexConst(groups)),
                   .body = std::move(grouped.body)},
                  {.kind = Statement::Kind::kIf,
                   .control = IndexLess(IndexConst(groups - 1), task),
                   .body = Interleave(nest.body, {&alone, 1})}};
  return grouped;
}

}  // namespace

void RunInLockstep(LoopNest& nest, int64_t count) {
  // A last task that may be shorter than the others runs alone.
  const bool is_even = std::ranges::all_of(nest.body, [&](const Statement& statement) {
    return !statement.control || !DependsOn(nest.task)(Bound(statement.control));
  });
  const int64_t groups = (MaxExtent(nest.task) - (is_even ? 0 : 1)) / count;
  if (count > 1 && groups > 0) nest = Regroup(nest, groups, count);
}

}  // namespace uopd
