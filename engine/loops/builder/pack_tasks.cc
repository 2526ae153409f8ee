#include "engine/loops/builder/pack_tasks.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/size_formula.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

void SubstituteIn(std::vector<Statement>& body, const UOpMap& replacements) {
  for (Statement& statement : body) {
    if (statement.control) statement.control = Substitute(statement.control, replacements);
    if (!statement.stores.empty()) {
      const UOp stores = Substitute(Sink(statement.stores), replacements);
      statement.stores.assign(stores.sources().begin(), stores.sources().end());
    }
    SubstituteIn(statement.body, replacements);
  }
}

// `value` is known to be below `end` wherever it is used, and this tells range analysis so.
UOp Below(const UOp& value, int64_t end) {
  return value.vmax() < end ? value : IndexMin(value, IndexConst(end - 1));
}

UOp AtLeastOne(const UOp& divisor) { return IndexMax(divisor, IndexConst(1)); }

}  // namespace

void PackTasks(LoopNest& nest, const Ints& grid, UOpSpan needed) {
  // An axis of constant length merges into the one before it.
  Ints bounds;
  UOps lengths;
  for (size_t i = 0; i < grid.size(); ++i) {
    if (grid[i] <= 1) continue;
    if (needed[i].vmin() < grid[i] && needed[i].reaches(Op::kDefineVar) && FormulaOf(needed[i])) {
      bounds.push_back(grid[i]);
      lengths.push_back(IndexMax(Below(needed[i], grid[i] + 1), IndexConst(0)));
    } else if (bounds.empty()) {
      bounds.push_back(grid[i]);
      lengths.push_back(IndexConst(grid[i]));
    } else {
      bounds.back() *= grid[i];
      lengths.back() = IndexMul(lengths.back(), grid[i]);
    }
  }
  UOp count = IndexConst(1);
  for (const UOp& length : lengths) count = IndexMul(count, length);
  if (ConstInt(count) || nest.whole_tasks() <= 1 || !FormulaOf(count)) return;
  nest.needed_tasks = count;
  if (bounds.size() == 1 && nest.most_parts == 1) return;

  // engine/program/task_parts.h has the numbering of parts.
  const int64_t tasks_of_a_cut = nest.most_parts * nest.whole_tasks();
  const UOp cut = IndexDiv(nest.task, tasks_of_a_cut);
  const UOp within_cut = IndexMod(nest.task, tasks_of_a_cut);
  if (nest.most_parts > 1) {
    bounds.insert(bounds.begin(), nest.most_parts);
    lengths.insert(lengths.begin(), IndexConst(nest.most_parts));
  }
  UOps place(bounds.size());
  UOp rest = within_cut;
  for (size_t i = bounds.size(); i-- > 1;) {
    place[i] = Below(IndexMod(rest, AtLeastOne(lengths[i])), bounds[i]);
    rest = IndexDiv(rest, AtLeastOne(lengths[i]));
  }
  place[0] = Below(rest, bounds[0]);
  SubstituteIn(nest.body,
               {{nest.task, IndexAdd(IndexMul(cut, tasks_of_a_cut), Flatten(place, bounds))}});
  Statement guard = {.kind = Statement::Kind::kIf,
                     .control = IndexLess(within_cut, IndexMul(IndexAdd(cut, 1), count)),
                     .body = std::exchange(nest.body, {})};
  nest.body.push_back(std::move(guard));
}

UOps EndsOf(UOpSpan ranges) {
  UOps ends(ranges.size());
  std::ranges::transform(ranges, ends.begin(), [](const UOp& range) { return RangeEnd(range); });
  return ends;
}

}  // namespace uopd
