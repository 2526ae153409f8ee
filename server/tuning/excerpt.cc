#include "server/tuning/excerpt.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/traverse.h"
#include "server/tuning/hot_kernels.h"

namespace uopd {
namespace {

// Returns the position of `item` in `items`, appending it if it is absent.
template <typename Item>
int32_t Intern(std::vector<Item>& items, const Item& item) {
  const auto position = std::ranges::find(items, item) - items.begin();
  if (position == std::ssize(items)) items.push_back(item);
  return static_cast<int32_t>(position);
}

Excerpt Cut(const Program& whole, absl::Span<const UOp> asts, size_t first, size_t subject,
            size_t last) {
  Program program = {.target = whole.target};
  std::vector<BufferRef> buffers;
  std::vector<int32_t> variables;
  for (size_t i = first; i <= last; ++i) {
    const Launch& original = whole.launches[i];
    Launch& launch = program.launches.emplace_back(Launch{static_cast<int32_t>(i - first)});
    program.kernels.push_back(whole.kernels[original.kernel]);
    for (const BufferRef& buffer : original.buffers)
      launch.buffers.push_back({.index = Intern(buffers, buffer)});
    for (const int32_t variable : original.variables)
      launch.variables.push_back(Intern(variables, variable));
    program.parameters.resize(buffers.size());
    for (const UOp& u : Toposort(asts[original.kernel])) {
      if (!u.is({Op::kParam, Op::kRefparam}) || ParamSlot(u) >= std::ssize(launch.buffers))
        continue;
      Parameter& parameter = program.parameters[launch.buffers[ParamSlot(u)].index];
      const DType type = u.dtype();
      // Several tensors may use one arena offset in turn, so take the largest.
      if (parameter.dtype.empty()) parameter.dtype = std::string(ScalarTypeName(type.scalar()));
      parameter.bytes = std::max(parameter.bytes, type.ptr_size() * type.bytes());
      parameter.read = parameter.written = true;
    }
  }
  for (const int32_t variable : variables) program.variables.push_back(whole.variables[variable]);
  return {std::move(program), subject - first};
}

}  // namespace

int64_t Excerpt::bytes() const {
  int64_t total = 0;
  for (const Parameter& parameter : program.parameters) total += parameter.bytes;
  return total;
}

Program Excerpt::With(const Kernel& kernel) const {
  Program changed = program;
  changed.kernels[subject] = kernel;
  return changed;
}

Excerpt Alone(const Program& whole, absl::Span<const UOp> asts, size_t launch) {
  return Cut(whole, asts, launch, launch, launch);
}

Excerpt AmongNeighbours(const Program& whole, absl::Span<const UOp> asts, size_t launch,
                        int64_t most_bytes) {
  const auto cycles = [&](size_t i) {
    return EstimatedCycles(whole.kernels[whole.launches[i].kernel]);
  };
  // How many launches to take on one side. The nearest matters most, and may cost more.
  const auto reach = [&](int direction, size_t available) {
    constexpr size_t kMostLaunches = 8;
    double spent = 0;
    size_t count = 0;
    for (; count < std::min(available, kMostLaunches); ++count) {
      spent += cycles(launch + direction * (count + 1));
      if (spent > (count == 0 ? 8 : 2) * cycles(launch)) break;
    }
    return count;
  };
  size_t before = reach(-1, launch);
  size_t after = reach(1, whole.launches.size() - 1 - launch);
  for (;; --(before >= after ? before : after)) {
    Excerpt excerpt = Cut(whole, asts, launch - before, launch, launch + after);
    if (excerpt.bytes() <= most_bytes || before + after == 0) return excerpt;
  }
}

uint32_t IndexBound(const UOp& ast) {
  std::set<int64_t> bounds;
  for (const UOp& u : Toposort(ast)) {
    if (!u.is(ops::kComparison) || !u.source(0).dtype().is_int()) continue;
    for (const size_t side : {0, 1}) {
      const UOp& other = u.source(1 - side);
      if (!u.source(side).reaches(Op::kLoad) || other.reaches(Op::kLoad)) continue;
      // A gather checks an index against its table's size. A scatter compares it with each row.
      if (u.is(Op::kCmplt) && side == 0 && other.is(Op::kConst) && other.dtype() == dtypes::kIndex)
        bounds.insert(other.vmax());
      if (!u.is(Op::kCmplt) && other.reaches(Op::kRange) && other.vmax() < INT32_MAX)
        bounds.insert(other.vmax() + 1);
    }
  }
  const auto least = bounds.upper_bound(1);
  return least == bounds.end() || *least > INT32_MAX ? 0 : static_cast<uint32_t>(*least);
}

}  // namespace uopd
