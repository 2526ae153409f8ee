#include "engine/schedule/assembly/assemble.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/kernel/size_formula.h"
#include "engine/program/memory_plan.h"
#include "engine/program/status_macros.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// Empty for a temporary whose size is constant.
SizeFormula BytesFormula(const UOp& extent, const Storage& storage) {
  if (!extent) return {};
  return FormulaOf(IndexMul(extent, storage.element.bytes())).value_or(SizeFormula());
}

// Gives each storage that a kernel uses its place, and fills in the constants and the arena.
absl::StatusOr<std::vector<BufferRef>> PlaceStorages(const SplitProgram& split,
                                                     const Memory& memory, Program& program) {
  const std::vector<SplitKernel>& kernels = split.kernels;
  constexpr double kAddressSpace = 0x1p47;
  std::vector<BufferRef> places(memory.storages().size());
  std::vector<int> lifetime_of(places.size(), -1);
  std::vector<Lifetime> lifetimes;
  double total_bytes = 0;
  for (int launch = 0; std::cmp_less(launch, kernels.size()); ++launch) {
    for (const auto& [id, offset] : kernels[launch].buffers) {
      const Storage& storage = memory.storages()[id];
      if (storage.is_parameter()) {
        places[id].index = ParamSlot(storage.origin);
      } else if (lifetime_of[id] >= 0) {
        lifetimes[lifetime_of[id]].last = launch;
      } else if (storage.is_temporary()) {
        total_bytes += static_cast<double>(storage.size) * storage.element.bytes();
        if (total_bytes > kAddressSpace) {
          return absl::ResourceExhaustedError(
              "the graph's intermediates exceed any machine's memory");
        }
        lifetime_of[id] = static_cast<int>(lifetimes.size());
        lifetimes.push_back({storage.size * storage.element.bytes(), launch, launch});
      } else if (places[id].space != BufferRef::Space::kConstant) {
        places[id] = {BufferRef::Space::kConstant, static_cast<int32_t>(program.constants.size())};
        program.constants.push_back(storage.origin.arg_as<std::string>());
      }
    }
  }
  const MemoryPlan plan = PlanMemory(lifetimes);
  program.arena_bytes = plan.arena_bytes;
  const bool lists_temporaries = std::ranges::any_of(
      split.extents, [](const UOp& extent) { return static_cast<bool>(extent); });
  for (size_t id = 0; id < places.size(); ++id) {
    if (lifetime_of[id] < 0) continue;
    places[id] = {BufferRef::Space::kArena, 0, plan.offsets[lifetime_of[id]]};
    if (!lists_temporaries) continue;
    const auto [bytes, first, last] = lifetimes[lifetime_of[id]];
    program.temporaries.push_back({places[id].offset, bytes, first, last,
                                   BytesFormula(split.extents[id], memory.storages()[id])});
  }
  return places;
}

}  // namespace

absl::StatusOr<Schedule> Assemble(const SplitProgram& split, const Memory& memory) {
  Schedule schedule = {.program = {.parameters = split.parameters}};
  UOPD_ASSIGN_OR_RETURN(const std::vector<BufferRef> places,
                        PlaceStorages(split, memory, schedule.program));
  absl::flat_hash_map<UOp, int32_t> numbers;
  schedule.program.launches.reserve(split.kernels.size());
  for (const SplitKernel& kernel : split.kernels) {
    const auto [number, is_new] = numbers.try_emplace(kernel.ast, numbers.size());
    if (is_new) schedule.kernels.push_back(kernel.ast);
    Launch launch = {.kernel = number->second, .variables = kernel.variables};
    launch.buffers.reserve(kernel.buffers.size());
    for (const auto& [storage, offset] : kernel.buffers) {
      launch.buffers.push_back(places[storage]);
      launch.buffers.back().offset += offset * memory.storages()[storage].element.bytes();
    }
    schedule.program.launches.push_back(std::move(launch));
  }
  return schedule;
}

}  // namespace uopd
