#include "engine/runtime/device_group.h"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/program/rounds.h"
#include "engine/program/status_macros.h"
#include "engine/program/validate.h"
#include "engine/runtime/argument_checker.h"

namespace uopd {
namespace {

constexpr int64_t kStagingBytes = 16 << 20;

// An address on one member. `memory` is null for host memory that the caller owns.
struct Place {
  char* address = nullptr;
  Allocation* memory = nullptr;
  size_t member = 0;

  Place operator+(int64_t bytes) const { return {address + bytes, memory, member}; }
  int64_t offset() const { return address - static_cast<char*>(memory->region().data); }
};

// What a group's allocations and programs share.
struct Shared {
  // Finds the allocation that holds `region`. No two members use the same addresses.
  Place Find(const Region& region) {
    const std::scoped_lock lock(allocations_mutex);
    auto* const address = static_cast<char*>(region.data);
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin()) return {address};
    const Place& start = (--found)->second;
    const int64_t offset = address - start.address;
    return offset <= start.memory->region().bytes - region.bytes ? start + offset : Place{address};
  }

  bool uses_host_memory() const { return members[0]->uses_host_memory(); }

  std::vector<std::unique_ptr<Device>> members;

  std::mutex allocations_mutex;
  std::map<char*, Place> allocations;  // Those that are not empty, by their start.

  std::mutex run_mutex;
  // By a program's device and the member that runs it.
  std::map<std::pair<int32_t, size_t>, std::unique_ptr<Allocation>> arenas;
  std::vector<std::string> staging{kMaxDevices};  // By a program's device.
};

class GroupAllocation final : public Allocation {
 public:
  GroupAllocation(std::shared_ptr<Shared> shared, std::unique_ptr<Allocation> memory, size_t member)
      : shared_(std::move(shared)), memory_(std::move(memory)) {
    if (memory_->region().bytes == 0) return;
    const std::scoped_lock lock(shared_->allocations_mutex);
    shared_->allocations[start()] = {start(), memory_.get(), member};
  }

  ~GroupAllocation() override {
    if (memory_->region().bytes == 0) return;
    const std::scoped_lock lock(shared_->allocations_mutex);
    shared_->allocations.erase(start());
  }

  Region region() const override { return memory_->region(); }
  absl::Status Write(int64_t offset, absl::string_view bytes) override {
    return memory_->Write(offset, bytes);
  }
  absl::Status Read(int64_t offset, absl::Span<char> bytes) const override {
    return memory_->Read(offset, bytes);
  }

 private:
  char* start() const { return static_cast<char*>(memory_->region().data); }

  const std::shared_ptr<Shared> shared_;
  const std::unique_ptr<Allocation> memory_;
};

class GroupExecutable final : public Executable {
 public:
  GroupExecutable(std::shared_ptr<Shared> shared, Program program)
      : shared_(std::move(shared)),
        rounds_(SplitIntoRounds(program)),
        program_(std::move(program)),
        checker_(program_) {
    program_.constants.clear();
    for (Kernel& kernel : program_.kernels) kernel.code = {};
  }

  const Program& program() const override { return program_; }

  absl::Status Run(absl::Span<const Region> buffers, absl::Span<const int64_t> variables,
                   std::vector<LaunchTime>* profile) const override {
    UOPD_RETURN_IF_ERROR(checker_.Check(buffers, variables));
    const std::scoped_lock lock(shared_->run_mutex);
    Call call = {.buffers = buffers, .variables = variables, .profile = profile};
    UOPD_RETURN_IF_ERROR(Bind(call));
    if (profile != nullptr) profile->assign(program_.launches.size(), {});

    // After a failure each thread still arrives at every barrier, but does no more work.
    const int32_t count = DeviceCount(program_);
    std::vector<absl::Status> outcomes(count);
    std::atomic<bool> failed = false;
    std::barrier meeting(count);
    const auto play = [&](int32_t device) {
      const auto step = [&](auto work, size_t round) {
        if (!failed) outcomes[device] = (this->*work)(call, round, device);
        if (!outcomes[device].ok()) failed = true;
        if (!rounds_[round].transfers.empty()) meeting.arrive_and_wait();
      };
      for (size_t round = 0; round < rounds_.size(); ++round) {
        step(&GroupExecutable::Compute, round);
        step(&GroupExecutable::Receive, round);
      }
    };
    std::vector<std::thread> others;
    for (int32_t device = 1; device < count; ++device) others.emplace_back(play, device);
    play(0);
    for (std::thread& other : others) other.join();
    // A lost device matters most, since its process must restart.
    const auto lost = std::ranges::find_if(outcomes, absl::IsDataLoss);
    absl::Status status = lost != outcomes.end() ? *lost : absl::OkStatus();
    for (const absl::Status& outcome : outcomes) status.Update(outcome);
    return status;
  }

  std::vector<std::string> TakeFallbacks() const override {
    const std::scoped_lock lock(shared_->run_mutex);
    std::vector<std::string> all;
    for (const auto& [place, segments] : loaded_) {
      for (const std::unique_ptr<Executable>& segment : segments) {
        if (segment == nullptr) continue;
        for (std::string& line : segment->TakeFallbacks()) all.push_back(std::move(line));
      }
    }
    return all;
  }

 private:
  // A device's segments as one member has loaded them, by round. Null where there is no work.
  using Loaded = std::vector<std::unique_ptr<Executable>>;

  struct Call {
    absl::Span<const Region> buffers;
    absl::Span<const int64_t> variables;
    std::vector<LaunchTime>* profile = nullptr;
    std::vector<Place> parameters;
    std::vector<Place> arenas;  // By device, as is `code`.
    std::vector<const Loaded*> code;
  };

  // Picks the member that runs each of the program's devices, loads the code there and gets an
  // arena.
  absl::Status Bind(Call& call) const {
    std::vector<std::optional<size_t>> first_argument(DeviceCount(program_));
    call.parameters.resize(call.buffers.size());
    for (size_t i = 0; i < call.buffers.size(); ++i) {
      const Parameter& parameter = program_.parameters[i];
      if (parameter.bytes == 0) continue;
      const Place& place = call.parameters[i] = shared_->Find(call.buffers[i]);
      if (place.memory == nullptr) {
        if (shared_->uses_host_memory()) continue;
        return absl::InvalidArgumentError(absl::StrCat("buffer ", i, " is on none of the devices"));
      }
      const size_t first = first_argument[parameter.device].value_or(i);
      first_argument[parameter.device] = first;
      if (call.parameters[first].member == place.member) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "buffers ", first, " and ", i, " are on devices ", call.parameters[first].member, " and ",
          place.member, ", but the program has them on one"));
    }
    for (int32_t device = 0; device < std::ssize(first_argument); ++device) {
      const std::optional<size_t> first = first_argument[device];
      const size_t member =
          first ? call.parameters[*first].member : device % shared_->members.size();
      UOPD_ASSIGN_OR_RETURN(call.code.emplace_back(), LoadOn(device, member));
      UOPD_ASSIGN_OR_RETURN(call.arenas.emplace_back(), ArenaOn(device, member));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<const Loaded*> LoadOn(int32_t device, size_t member) const {
    Loaded& loaded = loaded_[{device, member}];
    while (loaded.size() < rounds_.size()) {
      const Program& segment = rounds_[loaded.size()].segments[device].program;
      std::unique_ptr<Executable> executable;
      if (!segment.launches.empty()) {
        UOPD_ASSIGN_OR_RETURN(executable, shared_->members[member]->Load(segment));
      }
      loaded.push_back(std::move(executable));
    }
    return &loaded;
  }

  absl::StatusOr<Place> ArenaOn(int32_t device, size_t member) const {
    const auto [begin, end] = ArenaPart(program_, device);
    std::unique_ptr<Allocation>& arena = shared_->arenas[{device, member}];
    if (!arena || arena->region().bytes < end - begin) {
      arena = nullptr;
      UOPD_ASSIGN_OR_RETURN(arena, shared_->members[member]->Allocate(end - begin));
    }
    return Place{static_cast<char*>(arena->region().data), arena.get(), member};
  }

  absl::Status Compute(const Call& call, size_t round, int32_t device) const {
    const Segment& segment = rounds_[round].segments[device];
    if (segment.launches.empty()) return absl::OkStatus();
    std::vector<Region> regions;
    regions.reserve(segment.parameters.size() + 1);
    for (const int32_t parameter : segment.parameters) regions.push_back(call.buffers[parameter]);
    regions.push_back({call.arenas[device].address, segment.program.parameters.back().bytes});
    std::vector<LaunchTime> times;
    UOPD_RETURN_IF_ERROR((*call.code[device])[round]->Run(
        regions, call.variables, call.profile != nullptr ? &times : nullptr));
    for (size_t i = 0; i < times.size(); ++i) (*call.profile)[segment.launches[i]] = times[i];
    return absl::OkStatus();
  }

  absl::Status Receive(const Call& call, size_t round, int32_t device) const {
    using Clock = std::chrono::steady_clock;
    for (const size_t position : rounds_[round].transfers) {
      const Launch& launch = program_.launches[position];
      if (launch.device != device) continue;
      const Clock::time_point start = Clock::now();
      UOPD_RETURN_IF_ERROR(Copy(Locate(call, launch.buffers[1], launch.source_device),
                                Locate(call, launch.buffers[0], device), launch.transfer_bytes,
                                shared_->staging[device]));
      if (call.profile == nullptr) continue;
      (*call.profile)[position].nanoseconds =
          std::chrono::nanoseconds(Clock::now() - start).count();
    }
    return absl::OkStatus();
  }

  Place Locate(const Call& call, const BufferRef& ref, int32_t device) const {
    if (ref.space == BufferRef::Space::kParameter) return call.parameters[ref.index] + ref.offset;
    return call.arenas[device] + (ref.offset - ArenaPart(program_, device).first);
  }

  absl::Status Copy(const Place& from, const Place& to, int64_t bytes, std::string& staging) const {
    if (shared_->uses_host_memory()) {
      std::memcpy(to.address, from.address, bytes);
      return absl::OkStatus();
    }
    for (int64_t done = 0; done < bytes; done += kStagingBytes) {
      const size_t size = std::min(kStagingBytes, bytes - done);
      if (staging.size() < size) staging.resize(size);
      UOPD_RETURN_IF_ERROR(from.memory->Read(from.offset() + done, {staging.data(), size}));
      UOPD_RETURN_IF_ERROR(to.memory->Write(to.offset() + done, {staging.data(), size}));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Shared> shared_;
  const std::vector<Round> rounds_;
  Program program_;
  const ArgumentChecker checker_;
  mutable std::map<std::pair<int32_t, size_t>, Loaded> loaded_;  // Keyed and guarded as the arenas.
};

class DeviceGroup final : public Device {
 public:
  explicit DeviceGroup(std::vector<std::unique_ptr<Device>> members) {
    shared_->members = std::move(members);
  }

  const TargetId& target() const override { return shared_->members[0]->target(); }
  std::string model() const override { return shared_->members[0]->model(); }
  bool uses_host_memory() const override { return shared_->uses_host_memory(); }

  int64_t memory_bytes() const override {
    int64_t bytes = 0;
    for (const std::unique_ptr<Device>& member : shared_->members) bytes += member->memory_bytes();
    return bytes;
  }

  absl::StatusOr<std::unique_ptr<Allocation>> Allocate(int64_t bytes) override {
    return AllocateOn(0, bytes);
  }

  absl::StatusOr<std::unique_ptr<Allocation>> AllocateOn(uint32_t device, int64_t bytes) override {
    const size_t member = device % shared_->members.size();
    UOPD_ASSIGN_OR_RETURN(auto memory, shared_->members[member]->Allocate(bytes));
    return std::make_unique<GroupAllocation>(shared_, std::move(memory), member);
  }

  // Only checks the target. The first run loads the code, on the members that hold its arguments.
  absl::StatusOr<std::unique_ptr<Executable>> Load(Program program) override {
    UOPD_RETURN_IF_ERROR(ValidateProgram(program));
    for (const std::unique_ptr<Device>& member : shared_->members) {
      UOPD_RETURN_IF_ERROR(member->Load({.target = program.target}).status());
    }
    return std::make_unique<GroupExecutable>(shared_, std::move(program));
  }

 private:
  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> GroupDevices(std::vector<std::unique_ptr<Device>> members) {
  for (const std::unique_ptr<Device>& member : members) {
    if (member->target() == members[0]->target()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("devices that work together need one target, but these are ",
                     members[0]->target().name, " and ", member->target().name));
  }
  return std::make_unique<DeviceGroup>(std::move(members));
}

}  // namespace uopd
