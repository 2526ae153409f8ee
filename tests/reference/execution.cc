#include "tests/reference/execution.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <memory>

#include "absl/strings/str_cat.h"
#include "engine/compiler.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "engine/runtime/cpu/host.h"
#include "tests/reference/scaled_down.h"

namespace uopd::reference {
namespace {

constexpr int kManyThreads = 3;

class GuardedBlock {
 public:
  GuardedBlock(const Example::Block& block, bool at_end)
      : image_(block, at_end ? Spare(block) : 0, at_end ? 0 : Spare(block)),
        mapping_(static_cast<char*>(mmap(nullptr, image_.bytes.size() + 2 * Page(), PROT_NONE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    mprotect(usable(), image_.bytes.size(), PROT_READ | PROT_WRITE);
    std::ranges::copy(image_.bytes, usable());
  }
  GuardedBlock(const GuardedBlock&) = delete;
  GuardedBlock& operator=(const GuardedBlock&) = delete;
  ~GuardedBlock() { munmap(mapping_, image_.bytes.size() + 2 * Page()); }

  char* data() const { return usable() + image_.begin; }
  absl::StatusOr<Scalars> Read() const { return image_.Read({usable(), image_.bytes.size()}); }

 private:
  static int64_t Page() { return getpagesize(); }
  static int64_t Spare(const Example::Block& block) {
    return -std::ssize(block.values) * block.type.bytes() & (Page() - 1);
  }
  char* usable() const { return mapping_ + Page(); }

  const BlockImage image_;
  char* const mapping_;
};

// `starts` is where each block lies.
absl::Status RunAt(const Executable& executable, const Example& example,
                   const std::vector<char*>& starts, std::vector<LaunchTime>* profile) {
  const Program& program = executable.program();
  std::vector<Region> regions;
  regions.reserve(example.parameters.size());
  for (const auto& [block, offset, size] : example.parameters) {
    const int64_t element = example.blocks[block].type.bytes();
    regions.push_back({starts[block] + offset * element, size * element});
  }
  regions.resize(program.parameters.size());
  // The graph need not use every variable.
  Ints variables = example.variables;
  variables.resize(program.variables.size());
  for (size_t i = 0; i < variables.size(); ++i) {
    if (program.variables[i] == Variable()) variables[i] = 0;
  }
  return executable.Run(regions, variables, profile);
}

absl::StatusOr<std::vector<Scalars>> RunOnImages(Device& device, const Executable& executable,
                                                 const Example& example,
                                                 const std::vector<BlockImage>& images) {
  std::vector<std::unique_ptr<Allocation>> memory;
  std::vector<char*> starts;
  for (const BlockImage& image : images) {
    UOPD_ASSIGN_OR_RETURN(
        memory.emplace_back(),
        device.AllocateOn(example.blocks[starts.size()].device, std::ssize(image.bytes)));
    UOPD_RETURN_IF_ERROR(memory.back()->Write(0, image.bytes));
    starts.push_back(static_cast<char*>(memory.back()->region().data) + image.begin);
  }
  UOPD_RETURN_IF_ERROR(RunAt(executable, example, starts, nullptr));
  std::vector<Scalars> results;
  for (size_t i = 0; i < images.size(); ++i) {
    std::string now(images[i].bytes.size(), 0);
    UOPD_RETURN_IF_ERROR(memory[i]->Read(0, absl::MakeSpan(now)));
    UOPD_ASSIGN_OR_RETURN(results.emplace_back(), images[i].Read(now));
  }
  return results;
}

absl::StatusOr<std::vector<Scalars>> Run(const Program& program, const Example& example,
                                         int threads, std::vector<LaunchTime>* profile) {
  static auto* const devices = new std::map<int, std::unique_ptr<Device>>;
  std::unique_ptr<Device>& device = (*devices)[threads];
  if (!device) device = OpenCpuDevice({.threads = threads});
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> executable, device->Load(program));

  std::deque<GuardedBlock> blocks;
  std::vector<char*> starts;
  starts.reserve(example.blocks.size());
  for (const Example::Block& block : example.blocks) {
    starts.push_back(blocks.emplace_back(block, threads > 1).data());
  }
  UOPD_RETURN_IF_ERROR(RunAt(*executable, example, starts, profile));

  std::vector<Scalars> results;
  for (const GuardedBlock& block : blocks) {
    UOPD_ASSIGN_OR_RETURN(results.emplace_back(), block.Read());
  }
  return results;
}

std::vector<bool> WhereFinite(const std::vector<Scalars>& blocks) {
  std::vector<bool> flags;
  for (const Scalars& block : blocks) {
    for (const Scalar& value : block) flags.push_back(std::isfinite(value.AsFloat()));
  }
  return flags;
}

absl::StatusOr<std::vector<Scalars>> UnfusedResults(const Example& example) {
  UOPD_ASSIGN_OR_RETURN(const Program program, Compile(example.graph, {HostTarget()}));
  return Run(program, example, 1, nullptr);
}

absl::Status CompareOn(const Target& target, const Example& example, const Expectation& expected,
                       Tally& tally) {
  UOPD_ASSIGN_OR_RETURN(const Program program, CompileExample(example, target));
  UOPD_ASSIGN_OR_RETURN(const std::vector<Scalars> actual, Run(program, example, 1, nullptr));
  UOPD_RETURN_IF_ERROR(expected.Check(actual));
  if (example.scaled_down) UOPD_RETURN_IF_ERROR(CheckFiniteAsUnfused(example, actual));
  std::vector<LaunchTime> profile;
  UOPD_ASSIGN_OR_RETURN(const auto threaded, Run(program, example, kManyThreads, &profile));
  if (threaded != actual) return absl::DataLossError("the result depends on the thread count");

  expected.Count(tally);
  tally.threaded_programs +=
      std::ranges::any_of(profile, [](const LaunchTime& launch) { return launch.threads > 1; });
  return absl::OkStatus();
}

}  // namespace

std::vector<Target> RunnableTargets() {
  std::vector<Target> targets;
  for (const char* name :
       {"x86-64", "x86-64-v3", "x86-64-v4", "x86-64-v4-bf16", "x86-64-v4-amx", "aarch64"}) {
    const Target target = ParseTarget(name).value();
    if (HostRuns(name)) targets.push_back(target);
  }
  return targets;
}

absl::StatusOr<std::vector<Scalars>> Execute(const Program& program, const Example& example,
                                             int threads) {
  return Run(program, example, threads, nullptr);
}

absl::StatusOr<std::vector<Scalars>> Execute(const Program& program, const Example& example,
                                             Device& device) {
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> executable, device.Load(program));
  return RunOnImages(device, *executable, example, DeviceImages(example, /*aligned=*/true));
}

absl::Status CheckFiniteAsUnfused(const Example& example, const std::vector<Scalars>& results) {
  const std::vector<bool> finite = WhereFinite(results);
  const bool are_inputs_finite = std::ranges::all_of(example.blocks, [](const auto& block) {
    return std::ranges::count(WhereFinite({block.values}), false) == 0;
  });
  if (are_inputs_finite && std::ranges::count(finite, false) == 0) return absl::OkStatus();
  UOPD_ASSIGN_OR_RETURN(const std::vector<Scalars> expected, UnfusedResults(example));
  if (finite == WhereFinite(expected)) return absl::OkStatus();
  return absl::DataLossError("other elements are finite than without fusion");
}

absl::Status CheckNearUnfused(const Example& example, const std::vector<Scalars>& results,
                              double tolerance) {
  UOPD_ASSIGN_OR_RETURN(const std::vector<Scalars> expected, UnfusedResults(example));
  for (size_t block = 0; block < expected.size(); ++block) {
    double largest = 0;
    for (const Scalar& value : expected[block])
      largest = std::max(largest, std::abs(value.AsFloat()));
    for (size_t i = 0; i < expected[block].size(); ++i) {
      const double actual = results[block][i].AsFloat();
      const double wanted = expected[block][i].AsFloat();
      if (std::abs(actual - wanted) <= tolerance * largest) continue;
      return absl::DataLossError(
          absl::StrCat("block ", block, "[", i, "] is ", actual, ", not ", wanted));
    }
  }
  return absl::OkStatus();
}

absl::Status Compare(const Example& example, Device& device, const Target& target, Tally* tally) {
  std::unique_ptr<Executable> executable;
  const auto run =
      [&](const std::vector<BlockImage>& images) -> absl::StatusOr<std::vector<Scalars>> {
    if (!executable) {
      UOPD_ASSIGN_OR_RETURN(Program program, CompileExample(example, target));
      UOPD_ASSIGN_OR_RETURN(executable, device.Load(std::move(program)));
    }
    return RunOnImages(device, *executable, example, images);
  };
  return CompareImages(example, tally, run);
}

absl::Status Compare(const Example& example, Tally* tally) {
  UOPD_ASSIGN_OR_RETURN(const Expectation expected, Expectation::Of(example));
  Tally unused;
  std::vector<Target> targets = RunnableTargets();
  if (example.scaled_down) targets = {Target(targets[*example.scaled_down % targets.size()])};
  for (const Target& target : targets) {
    const absl::Status status =
        CompareOn(target, example, expected, tally != nullptr ? *tally : unused);
    if (!status.ok()) return {status.code(), absl::StrCat(target.name, ": ", status.message())};
  }
  if (tally != nullptr) ++tally->graphs;
  return absl::OkStatus();
}

}  // namespace uopd::reference
