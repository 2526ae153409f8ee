#include "engine/schedule/assembly/assemble.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/assembly/memory_plan.h"
#include "engine/schedule/nests/nest.h"
#include "engine/schedule/assembly/split_kernels.h"

namespace uopd {
namespace {

bool IsParameter(const Storage& storage) {
  return storage.origin && !storage.origin.is(Op::kBinary);
}

std::vector<Parameter> DescribeParameters(const Workspace& work) {
  std::vector<Parameter> parameters;
  for (const Storage& storage : work.memory.storages()) {
    if (!IsParameter(storage)) continue;
    const auto& [slot, alias_group, device] = storage.origin.arg_as<ParamArg>();
    if (std::cmp_less_equal(parameters.size(), slot)) parameters.resize(slot + 1);
    parameters[slot] = {.bytes = storage.size * storage.element.bytes(),
                        .dtype = std::string(ScalarTypeName(storage.element.scalar())),
                        .alias_group = alias_group,
                        .device = device};
  }
  const auto note = [&](const UOp& state, bool reads, bool writes) {
    const Storage& storage = work.memory.StorageOf(state);
    if (!IsParameter(storage)) return;
    Parameter& parameter = parameters[ParamSlot(storage.origin)];
    parameter.read |= reads && !parameter.written;
    parameter.written |= writes;
  };
  for (const FusedKernel& kernel : work.kernels) {
    for (Nest nest : kernel.nests) {
      if (kernel.row) nest.ranges.push_back(kernel.row);
      for (const UOp& state : StatesRead(nest)) note(state, true, false);
      for (const UOp& state : StatesWritten(nest)) note(state, !Overwrites(nest, state), true);
    }
  }
  return parameters;
}

// Where each storage that a kernel uses is.
absl::StatusOr<std::vector<BufferRef>> PlaceStorages(const std::vector<SplitKernel>& kernels,
                                                     const Memory& memory, Program& program) {
  constexpr double kAddressSpace = 0x1p47;
  std::vector<BufferRef> places(memory.storages().size());
  std::vector<int> lifetime_of(places.size(), -1);
  std::vector<Lifetime> lifetimes;
  double total_bytes = 0;
  for (int launch = 0; std::cmp_less(launch, kernels.size()); ++launch) {
    for (const auto& [id, offset] : kernels[launch].buffers) {
      const Storage& storage = memory.storages()[id];
      if (IsParameter(storage)) {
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
  for (size_t id = 0; id < places.size(); ++id) {
    if (lifetime_of[id] >= 0)
      places[id] = {BufferRef::Space::kArena, 0, plan.offsets[lifetime_of[id]]};
  }
  return places;
}

}  // namespace

absl::StatusOr<Schedule> Assemble(const Workspace& work) {
  std::vector<SplitKernel> kernels;
  for (const FusedKernel& kernel : work.kernels) {
    UOPD_ASSIGN_OR_RETURN(SplitKernel split, SplitOffKernel(kernel, work.memory, work.policy));
    kernels.push_back(std::move(split));
  }
  Schedule schedule;
  schedule.program.parameters = DescribeParameters(work);
  UOPD_ASSIGN_OR_RETURN(const std::vector<BufferRef> places,
                        PlaceStorages(kernels, work.memory, schedule.program));
  absl::flat_hash_map<UOp, int32_t> numbers;
  for (SplitKernel& kernel : kernels) {
    const auto [number, is_new] = numbers.try_emplace(kernel.ast, numbers.size());
    if (is_new) schedule.kernels.push_back(kernel.ast);
    Launch launch = {.kernel = number->second, .variables = std::move(kernel.variables)};
    for (const auto& [storage, offset] : kernel.buffers) {
      launch.buffers.push_back(places[storage]);
      launch.buffers.back().offset += offset * work.memory.storages()[storage].element.bytes();
    }
    schedule.program.launches.push_back(std::move(launch));
  }
  return schedule;
}

}  // namespace uopd
