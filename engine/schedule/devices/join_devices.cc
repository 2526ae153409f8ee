#include "engine/schedule/devices/join_devices.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/build.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

class Joiner {
 public:
  Joiner(std::vector<Schedule> devices, const SchedulePolicy& policy)
      : devices_(std::move(devices)), policy_(policy), next_(devices_.size()) {
    for (Schedule& device : devices_) Absorb(device.program);
  }

  absl::StatusOr<Schedule> Run(const std::vector<std::vector<Transfer>>& rounds) && {
    for (const std::vector<Transfer>& round : rounds) {
      const std::vector<Launch> exchanges = AdvanceAll();
      for (const Transfer& transfer : round) {
        const BufferRef& source = exchanges[transfer.from].buffers[transfer.from_position];
        UOPD_ASSIGN_OR_RETURN(const int32_t kernel, CopyKernel(transfer.bytes, MayAlias(source)));
        joined_.program.launches.push_back(
            {.kernel = kernel,
             .buffers = {exchanges[transfer.to].buffers[transfer.to_position], source},
             .round = round_,
             .device = transfer.to,
             .source_device = transfer.from,
             .transfer_bytes = transfer.bytes});
      }
      ++round_;
    }
    AdvanceAll();
    return std::move(joined_);
  }

 private:
  // Appends a device's arena and constants to the whole program's, and relocates its launches.
  void Absorb(Program& own) {
    Program& all = joined_.program;
    for (Launch& launch : own.launches) {
      launch.device = static_cast<int32_t>(all.arena_ends.size());
      for (BufferRef& ref : launch.buffers) {
        if (ref.space == BufferRef::Space::kArena) ref.offset += all.arena_bytes;
        if (ref.space == BufferRef::Space::kConstant) {
          ref.index += static_cast<int32_t>(all.constants.size());
        }
      }
    }
    std::ranges::move(own.constants, std::back_inserter(all.constants));
    all.arena_bytes += (own.arena_bytes + 63) / 64 * 64;
    all.arena_ends.push_back(all.arena_bytes);
    all.parameters.resize(own.parameters.size());
    for (size_t i = 0; i < own.parameters.size(); ++i) {
      if (own.parameters[i].device + 1 == std::ssize(all.arena_ends)) {
        all.parameters[i] = own.parameters[i];
      }
    }
  }

  // Takes each device's launches up to its next exchange, and returns those.
  std::vector<Launch> AdvanceAll() {
    std::vector<Launch> exchanges;
    for (size_t device = 0; device < devices_.size(); ++device) {
      Schedule& own = devices_[device];
      while (next_[device] < own.program.launches.size()) {
        Launch launch = std::move(own.program.launches[next_[device]++]);
        const UOp& ast = own.kernels[launch.kernel];
        if (IsExchange(ast)) {
          exchanges.push_back(std::move(launch));
          break;
        }
        launch.kernel = Number(ast);
        launch.round = round_;
        joined_.program.launches.push_back(std::move(launch));
      }
    }
    return exchanges;
  }

  int32_t Number(const UOp& ast) {
    const auto [number, is_new] = numbers_.try_emplace(ast, numbers_.size());
    if (is_new) joined_.kernels.push_back(ast);
    return number->second;
  }

  bool MayAlias(const BufferRef& ref) const {
    return ref.space == BufferRef::Space::kParameter &&
           joined_.program.parameters[ref.index].alias_group != 0;
  }

  // The number of a kernel that copies `bytes` bytes from its second buffer to its first. A source
  // with an alias group may be unaligned.
  absl::StatusOr<int32_t> CopyKernel(int64_t bytes, bool source_may_alias) {
    const auto [copy, is_new] = copies_.try_emplace({bytes, source_may_alias});
    if (is_new) {
      const UOp source = Param(1, dtypes::kUInt8, bytes, source_may_alias ? 1 : 0);
      UOPD_ASSIGN_OR_RETURN(const Schedule schedule,
                            ScheduleGraph(Sink({Assign(Param(0, dtypes::kUInt8, bytes), source)}),
                                          policy_, {.verify = false}));
      copy->second = Number(schedule.kernels[0]);
    }
    return copy->second;
  }

  std::vector<Schedule> devices_;
  const SchedulePolicy& policy_;
  std::vector<size_t> next_;  // Each device's first launch that is not taken yet.
  int32_t round_ = 0;
  Schedule joined_;
  absl::flat_hash_map<UOp, int32_t> numbers_;
  absl::flat_hash_map<std::pair<int64_t, bool>, int32_t> copies_;  // By CopyKernel's arguments.
};

}  // namespace

absl::StatusOr<Schedule> JoinDevices(std::vector<Schedule> devices,
                                     const std::vector<std::vector<Transfer>>& rounds,
                                     const SchedulePolicy& policy) {
  if (devices.size() == 1) return std::move(devices[0]);
  return Joiner(std::move(devices), policy).Run(rounds);
}

}  // namespace uopd
