#include "engine/runtime/run_sizes.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/program/memory_plan.h"
#include "engine/runtime/size_formula.h"

namespace uopd {
namespace {

int64_t AtMost(int64_t planned, const SizeFormula& formula, absl::Span<const int64_t> variables) {
  return std::clamp<int64_t>(EvaluateSize(formula, variables).value_or(planned), 0, planned);
}

// Rounds up by at most an eighth, so that a length that grows each run seldom needs new memory.
int64_t SizeClass(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes / 8) | 1));
  return (bytes + step - 1) / step * step;
}

// Empty unless every reference to the arena lies in a temporary that is live.
std::vector<int32_t> FindOwners(const Program& program) {
  const std::vector<Temporary>& temporaries = program.temporaries;
  std::vector<std::vector<int32_t>> born(program.launches.size());
  std::vector<std::vector<int64_t>> freed(program.launches.size());
  int64_t total = 0;
  for (int32_t i = 0; i < std::ssize(temporaries); ++i) {
    const Temporary& each = temporaries[i];
    if (each.first_launch < 0 || each.first_launch > each.last_launch ||
        each.last_launch >= std::ssize(program.launches) || each.offset < 0 || each.bytes < 0 ||
        each.bytes > program.arena_bytes - each.offset || each.bytes > (int64_t{1} << 56) - total) {
      return {};
    }
    total += each.bytes;
    born[each.first_launch].push_back(i);
    freed[each.last_launch].push_back(each.offset);
  }
  std::vector<int32_t> owners;
  std::map<int64_t, int32_t> live;  // By offset.
  for (size_t launch = 0; launch < program.launches.size(); ++launch) {
    for (const int32_t i : born[launch]) live[temporaries[i].offset] = i;
    for (const BufferRef& ref : program.launches[launch].buffers) {
      if (ref.space != BufferRef::Space::kArena) continue;
      const auto after = live.upper_bound(ref.offset);
      if (after == live.begin()) return {};
      const auto [start, owner] = *std::prev(after);
      if (ref.offset - start > temporaries[owner].bytes) return {};
      owners.push_back(owner);
    }
    for (const int64_t offset : freed[launch]) live.erase(offset);
  }
  return owners;
}

}  // namespace

int64_t NeededTasks(const Program& program, const Launch& launch,
                    absl::Span<const int64_t> variables) {
  const Kernel& kernel = program.kernels[launch.kernel];
  if (kernel.needed_tasks.empty()) return kernel.tasks;
  absl::InlinedVector<int64_t, 8> own;
  for (const int32_t position : launch.variables) own.push_back(variables[position]);
  return AtMost(kernel.tasks, kernel.needed_tasks, own);
}

struct ArenaPacker::Packing {
  std::vector<int64_t> variables;
  int64_t saved_bytes = 0;
  std::vector<Launch> launches;  // Empty if nothing is saved.
};

ArenaPacker::ArenaPacker(const Program& program) : program_(program) {
  if (program.temporaries.empty() || DeviceCount(program) > 1) return;
  owners_ = FindOwners(program);
  std::set<int64_t> named;
  for (const Temporary& temporary : program.temporaries) {
    for (const auto [op, value] : temporary.needed_bytes) {
      if (op == SizeStep::Op::kVariable && value >= 0 && value < std::ssize(program.variables)) {
        named.insert(value);
      }
    }
  }
  size_variables_.assign(named.begin(), named.end());
}

ArenaPacker::~ArenaPacker() { delete latest_.load(); }

RunLayout ArenaPacker::For(absl::Span<const int64_t> variables) const {
  if (owners_.empty() || variables.size() != program_.variables.size()) {
    return {program_.arena_bytes, program_.launches};
  }
  std::unique_ptr<SharedPacking> latest(latest_.exchange(nullptr));
  const auto is_same = [&](int64_t i) { return (*latest)->variables[i] == variables[i]; };
  if (latest == nullptr || !std::ranges::all_of(size_variables_, is_same)) {
    latest = std::make_unique<SharedPacking>(Pack(variables));
  }
  SharedPacking packing = *latest;
  delete latest_.exchange(latest.release());
  return {program_.arena_bytes - packing->saved_bytes,
          packing->saved_bytes > 0 ? packing->launches : program_.launches, std::move(packing)};
}

ArenaPacker::SharedPacking ArenaPacker::Pack(absl::Span<const int64_t> variables) const {
  auto packing = std::make_shared<Packing>();
  packing->variables.assign(variables.begin(), variables.end());
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(program_.temporaries.size());
  int64_t planned_end = 0;
  for (const Temporary& each : program_.temporaries) {
    lifetimes.push_back(
        {AtMost(each.bytes, each.needed_bytes, variables), each.first_launch, each.last_launch});
    planned_end = std::max(planned_end, each.offset + each.bytes);
  }
  const MemoryPlan plan = PlanMemory(lifetimes);
  if (SizeClass(plan.arena_bytes) >= planned_end) return packing;

  packing->saved_bytes = planned_end - SizeClass(plan.arena_bytes);
  packing->launches = program_.launches;
  auto owner = owners_.begin();
  for (Launch& launch : packing->launches) {
    for (BufferRef& ref : launch.buffers) {
      if (ref.space != BufferRef::Space::kArena) continue;
      ref.offset += plan.offsets[*owner] - program_.temporaries[*owner].offset;
      ++owner;
    }
  }
  return packing;
}

}  // namespace uopd
