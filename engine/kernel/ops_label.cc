#include "engine/kernel/ops_label.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace {

constexpr size_t kMostWords = 5;

// How much an op tells about its kernel. The last are dropped first.
enum class Interest : uint8_t { kDistinctive, kUsual, kCommon, kMinor };

struct Word {
  std::string text;  // Empty for a node that is not named.
  Interest interest = Interest::kMinor;
};

Word WordFor(const UOp& node) {
  if (node.is({Op::kReduce, Op::kScan})) {
    const Op op = ReduceOp(node);
    return {op == Op::kAdd ? "sum" : op == Op::kMul ? "prod" : "max", Interest::kDistinctive};
  }
  if (node.is(Op::kLoad) && AccessIndex(node).reaches(Op::kLoad)) {
    return {"gather", Interest::kDistinctive};
  }
  if (node.is({Op::kCast, Op::kBitcast})) return {"cast"};
  if (node.is(ops::kComparison)) return {"cmp"};
  if (node.is(Op::kFdiv)) return {"div", Interest::kUsual};
  if (!node.is(ops::kAlu)) return {};
  Word word = {absl::AsciiStrToLower(OpName(node.op())), Interest::kUsual};
  if (node.is(ops::kTranscendental | OpSet{Op::kSqrt, Op::kRsqrt, Op::kThreefry})) {
    word.interest = Interest::kDistinctive;
  } else if (node.is(ops::kBitwise | OpSet{Op::kAdd, Op::kSub, Op::kMul, Op::kNeg})) {
    word.interest = Interest::kCommon;
  }
  return word;
}

// The nodes that the family's part of the name stands for.
UOpSet ImpliedNodes(const AnalyzedKernel& kernel) {
  UOpSet implied;
  for (const Nest& nest : kernel.nests) {
    const UOp reduction = ReductionOf(nest);
    if (!reduction || kernel.Is<family::Rows, family::Scan>()) continue;
    implied.insert(reduction);
    if (kernel.Is<family::Contraction, family::Attention>()) implied.insert(ReduceValue(reduction));
  }
  return implied;
}

}  // namespace

std::string OpsLabel(const AnalyzedKernel& kernel) {
  if (kernel.Is<family::HandWritten>()) return "";
  UOps stores;
  for (const Nest& nest : kernel.nests) {
    stores.insert(stores.end(), nest.stores.begin(), nest.stores.end());
  }
  const UOp root = Sink(stores);
  const UOpSet implied = ImpliedNodes(kernel);
  std::vector<Word> words;
  const auto is_data = [](const UOp& node) {
    return !node.is(Op::kIndex) && node.dtype() != dtypes::kIndex;
  };
  VisitPostOrder(root, is_data, [&](const UOp& node) {
    // Attention's loop bounds may be loaded, which would make each of its loads a gather.
    if (node.is(Op::kLoad) && kernel.Is<family::Attention>()) return;
    Word word = WordFor(node);
    if (word.text.empty() || implied.contains(node)) return;
    if (std::ranges::count(words, word.text, &Word::text) == 0) words.push_back(std::move(word));
  });
  if (words.empty() && kernel.Is<family::Pointwise>()) {
    return root.reaches(Op::kLoad) ? "_copy" : "_fill";
  }
  while (words.size() > kMostWords) {
    const auto dullest =
        std::ranges::max_element(words.rbegin(), words.rend(), {}, &Word::interest);
    words.erase(dullest.base() - 1);
  }
  std::string label;
  for (const Word& word : words) absl::StrAppend(&label, "_", word.text);
  return label;
}

}  // namespace uopd
