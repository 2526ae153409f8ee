#include "tests/reference/comparison.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "engine/ir/build.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"

namespace uopd::reference {
namespace {

constexpr char kFiller = 0x5A;
constexpr int64_t kDeviceMargin = 256;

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

// An online softmax rounds its weights to 16 bits before it divides them. The interpreter allows
// for that if each weight has a factor of exp(0), which it takes to be 1 within two such roundings.
Example WithInexactWeights(Example example) {
  example.graph = Transform(
      example.graph, [](const UOp&) { return UOp(); },
      [](const UOp& node, UOpSpan sources) {
        const UOp same = node.WithSources(sources);
        const bool rounds_weights = node.is(Op::kCast) && node.dtype().is_float() &&
                                    node.dtype().bytes() == 2 && node.reaches(Op::kExp) &&
                                    !node.source(0).is(Op::kReduceAxis);
        return rounds_weights ? same * Alu(Op::kExp, {ConstLike(same, 0)}) : same;
      });
  return example;
}

}  // namespace

BlockImage::BlockImage(const Example::Block& block, int64_t before, int64_t after)
    : type(block.type),
      begin(before),
      end(before + std::ssize(block.values) * type.bytes()),
      bytes(end + after, kFiller) {
  for (size_t i = 0; i < block.values.size(); ++i) {
    const uint64_t bits = ToBits(block.values[i], type.scalar());
    std::memcpy(&bytes[begin + i * type.bytes()], &bits, type.bytes());
  }
}

absl::StatusOr<Scalars> BlockImage::Read(absl::string_view now) const {
  if (now.substr(0, begin).find_first_not_of(kFiller) != now.npos ||
      now.find_first_not_of(kFiller, end) != now.npos) {
    return absl::DataLossError("the program wrote outside a buffer");
  }
  Scalars values;
  for (int64_t offset = begin; offset < end; offset += type.bytes()) {
    uint64_t bits = 0;
    std::memcpy(&bits, &now[offset], type.bytes());
    if (type.is_bool() && bits > 1) return absl::DataLossError("a bool is neither 0 nor 1");
    values.push_back(FromBits(bits, type.scalar()));
  }
  return values;
}

std::vector<BlockImage> DeviceImages(const Example& example, bool aligned) {
  std::vector<BlockImage> images;
  images.reserve(example.blocks.size());
  for (const Example::Block& block : example.blocks) {
    images.emplace_back(block, kDeviceMargin + (aligned ? 0 : block.type.bytes()), kDeviceMargin);
  }
  return images;
}

absl::StatusOr<Expectation> Expectation::Of(const Example& example) {
  const absl::Status validity = VerifyGraph(example.graph, Stage::kTensor);
  if (!validity.ok()) return absl::FailedPreconditionError(validity.ToString());
  absl::StatusOr<Interpretation> expected =
      Interpret(example.scaled_down ? WithInexactWeights(example) : example);
  if (!expected.ok()) return absl::FailedPreconditionError(expected.status().ToString());
  return Expectation(example, std::move(expected->blocks));
}

absl::Status Expectation::Check(const std::vector<Scalars>& blocks) const {
  for (size_t block = 0; block < blocks_.size(); ++block) {
    UOPD_RETURN_IF_ERROR(CompareBlock(block, blocks_[block], blocks[block]));
  }
  return absl::OkStatus();
}

void Expectation::Count(Tally& tally) const {
  ++tally.programs;
  for (size_t block = 0; block < blocks_.size(); ++block) {
    for (size_t i = 0; i < blocks_[block].size(); ++i) {
      const Estimate& element = blocks_[block][i];
      tally.elements += element.slack > 0 || element.value != example_->blocks[block].values[i];
      tally.unspecified_elements += !element.is_known();
    }
  }
}

absl::Status CompareImages(
    const Example& example, Tally* tally,
    absl::FunctionRef<absl::StatusOr<std::vector<Scalars>>(const std::vector<BlockImage>&)> run) {
  UOPD_ASSIGN_OR_RETURN(const Expectation expected, Expectation::Of(example));
  for (const bool aligned : {true, false}) {
    const absl::StatusOr<std::vector<Scalars>> actual = run(DeviceImages(example, aligned));
    const absl::Status status = actual.ok() ? expected.Check(*actual) : actual.status();
    if (status.ok()) continue;
    return {status.code(), absl::StrCat(aligned ? "" : "unaligned: ", status.message())};
  }
  if (tally != nullptr) {
    expected.Count(*tally);
    ++tally->graphs;
  }
  return absl::OkStatus();
}

}  // namespace uopd::reference
