#include "tests/reference/execution.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>

#include "absl/strings/str_cat.h"
#include "engine/compiler.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu_device.h"
#include "tests/reference/interpreter.h"

namespace uopd::reference {
namespace {

constexpr int kManyThreads = 3;

class GuardedBlock {
 public:
  GuardedBlock(const Example::Block& block, bool at_end)
      : type_(block.type), bytes_(block.values.size() * type_.bytes()) {
    usable_ = (bytes_ + page_ - 1) / page_ * page_;
    mapping_ = static_cast<char*>(
        mmap(nullptr, usable_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + page_, usable_, PROT_READ | PROT_WRITE);
    std::memset(mapping_ + page_, kFiller, usable_);
    data_ = mapping_ + page_ + (at_end ? usable_ - bytes_ : 0);
    for (size_t i = 0; i < block.values.size(); ++i) {
      const uint64_t bits = ToBits(block.values[i], type_.scalar());
      std::memcpy(data_ + i * type_.bytes(), &bits, type_.bytes());
    }
  }
  GuardedBlock(const GuardedBlock&) = delete;
  GuardedBlock& operator=(const GuardedBlock&) = delete;
  ~GuardedBlock() { munmap(mapping_, usable_ + 2 * page_); }

  Region At(int64_t offset, int64_t size) const {
    return {data_ + offset * type_.bytes(), size * type_.bytes()};
  }

  absl::StatusOr<Scalars> Read() const {
    const auto is_filler = [](char byte) { return byte == kFiller; };
    if (!std::all_of(mapping_ + page_, data_, is_filler) ||
        !std::all_of(data_ + bytes_, mapping_ + page_ + usable_, is_filler)) {
      return absl::DataLossError("the program wrote outside a buffer");
    }
    Scalars values;
    for (size_t offset = 0; offset < bytes_; offset += type_.bytes()) {
      uint64_t bits = 0;
      std::memcpy(&bits, data_ + offset, type_.bytes());
      if (type_.is_bool() && bits > 1) return absl::DataLossError("a bool is neither 0 nor 1");
      values.push_back(FromBits(bits, type_.scalar()));
    }
    return values;
  }

 private:
  static constexpr char kFiller = 0x5A;

  const size_t page_ = getpagesize();
  DType type_;
  size_t bytes_;
  size_t usable_;
  char* mapping_;
  char* data_;
};

absl::StatusOr<std::vector<Scalars>> Run(const Program& program, const Example& example,
                                         int threads, std::vector<LaunchTime>* profile) {
  static auto* const devices = new std::map<int, std::unique_ptr<Device>>;
  std::unique_ptr<Device>& device = (*devices)[threads];
  if (!device) device = OpenCpuDevice({.threads = threads});
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> executable, device->Load(program));

  std::deque<GuardedBlock> blocks;
  for (const Example::Block& block : example.blocks) blocks.emplace_back(block, threads > 1);
  std::vector<Region> regions;
  regions.reserve(example.parameters.size());
  for (const auto& [block, offset, size] : example.parameters) {
    regions.push_back(blocks[block].At(offset, size));
  }
  regions.resize(program.parameters.size());
  // The graph need not use every variable.
  Ints variables = example.variables;
  variables.resize(program.variables.size());
  for (size_t i = 0; i < variables.size(); ++i) {
    if (program.variables[i] == Variable()) variables[i] = 0;
  }
  UOPD_RETURN_IF_ERROR(executable->Run(regions, variables, profile));

  std::vector<Scalars> results;
  for (const GuardedBlock& block : blocks) {
    UOPD_ASSIGN_OR_RETURN(results.emplace_back(), block.Read());
  }
  return results;
}

absl::Status CompareBlock(size_t block, const Estimates& expected, const Scalars& actual) {
  std::string differences;
  int count = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (expected[i].Admits(actual[i]) || ++count > 4) continue;
    absl::StrAppend(&differences, "; [", i, "] is ", actual[i].ToString(), ", not ",
                    expected[i].value.ToString(), " within ", expected[i].slack);
  }
  if (count == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("block ", block, " has ", count, " of ", expected.size(),
                                          " elements wrong", differences));
}

absl::Status CompareOn(const Target& target, const Example& example,
                       const std::vector<Estimates>& expected, Tally& tally) {
  UOPD_ASSIGN_OR_RETURN(const Program program, Compile(example.graph, {.target = target}));
  UOPD_ASSIGN_OR_RETURN(const std::vector<Scalars> actual, Run(program, example, 1, nullptr));
  for (size_t block = 0; block < expected.size(); ++block) {
    UOPD_RETURN_IF_ERROR(CompareBlock(block, expected[block], actual[block]));
  }
  std::vector<LaunchTime> profile;
  UOPD_ASSIGN_OR_RETURN(const auto threaded, Run(program, example, kManyThreads, &profile));
  if (threaded != actual) return absl::DataLossError("the result depends on the thread count");

  ++tally.programs;
  tally.kernels += std::ssize(program.kernels);
  tally.threaded_programs +=
      std::ranges::any_of(profile, [](const LaunchTime& launch) { return launch.threads > 1; });
  for (size_t slot = 0; slot < program.parameters.size(); ++slot) {
    if (!program.parameters[slot].written) continue;
    const auto& [block, offset, size] = example.parameters[slot];
    const auto first = expected[block].begin() + offset;
    tally.elements += size;
    tally.unspecified_elements +=
        size - std::count_if(first, first + size, [](const Estimate& e) { return e.is_known(); });
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Target> RunnableTargets() {
  std::vector<Target> targets;
  for (const char* name : {"x86-64", "x86-64-v3", "x86-64-v4", "aarch64"}) {
    const Target target = ParseTarget(name).value();
    if (HostCanRun(target)) targets.push_back(target);
  }
  return targets;
}

absl::StatusOr<std::vector<Scalars>> Execute(const Program& program, const Example& example,
                                             int threads) {
  return Run(program, example, threads, nullptr);
}

absl::Status Compare(const Example& example, Tally* tally) {
  absl::Status validity = VerifyGraph(example.graph, Stage::kTensor);
  absl::StatusOr<Interpretation> expected = validity.ok() ? Interpret(example) : validity;
  if (!expected.ok()) return absl::FailedPreconditionError(expected.status().ToString());
  expected->values.clear();
  Tally unused;
  for (const Target& target : RunnableTargets()) {
    const absl::Status status =
        CompareOn(target, example, expected->blocks, tally != nullptr ? *tally : unused);
    if (!status.ok()) return {status.code(), absl::StrCat(target.name, ": ", status.message())};
  }
  if (tally != nullptr) ++tally->graphs;
  return absl::OkStatus();
}

}  // namespace uopd::reference
