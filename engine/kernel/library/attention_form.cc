#include "engine/kernel/library/attention_form.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/library/strided_address.h"
#include "engine/kernel/streaming/inline_stages.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

using Role = LibraryTensor::Role;

// cuDNN's attention wants rows of whole 16-byte vectors.
constexpr int64_t kVectorElements = 8;

// What the kernel computes, whatever its layouts.
struct Softmax {
  struct Access {
    Role role;
    UOp node;     // A Load or a Store.
    UOp along;    // The chain's row or its column.
    UOp feature;  // Null for the log totals.
  };

  double scale = 1;
  UOp is_visible;  // Null if there is no mask.
  std::vector<Access> accesses;
};

// Reads the scale and the mask from `x`, the function of the raw `scores` that the softmax is of.
bool MatchScores(UOp x, const UOp& scores, Softmax& softmax) {
  if (x.is(Op::kWhere)) {
    if (x.source(2) != ConstLike(x, -HUGE_VAL)) return false;
    softmax.is_visible = x.source(0);
    x = UOp(x.source(1));
  }
  if (x.is(Op::kMul) && x.source(1).is(Op::kConst)) {
    softmax.scale = ConstValue(x.source(1)).AsFloat();
    x = UOp(x.source(0));
  }
  return x == scores && std::isnormal(softmax.scale) && softmax.scale > 0;
}

std::optional<Softmax> MatchSoftmax(const StreamedChain& chain) {
  const StreamedChain::Pass& all = chain.passes[0];
  if (chain.group || all.scores.size() != 1 || all.reductions.size() != 3) return std::nullopt;
  const StreamedChain::Scores& scores = all.scores[0];
  const StreamedChain::Reduction& peak = all.reductions[0];
  const StreamedChain::Reduction& total = all.reductions[1];
  const StreamedChain::Reduction& mixed = all.reductions[2];
  const DType type = scores.of_row.dtype();
  Softmax softmax;
  if (type.bytes() != 2 || peak.op != Op::kMax || total.op != Op::kAdd || peak.feature ||
      total.feature || !mixed.feature || !MatchScores(peak.term, scores.value, softmax)) {
    return std::nullopt;
  }
  // The op guards against a row of minus infinity.
  const UOp shift = Where(Eq(peak.value, -HUGE_VAL), ConstLike(peak.value, 0), peak.value);
  const UOp divisor = Where(Eq(total.value, 0), ConstLike(total.value, 1), total.value);
  const UOp power = Alu(Op::kExp, {Alu(Op::kSub, {peak.term, shift})});
  const auto same = [](const UOp& a, const UOp& b) { return Simplify(a) == Simplify(b); };
  if (!same(total.term, power) || !same(mixed.term, Cast(Fdiv(power, divisor), type)))
    return std::nullopt;

  softmax.accesses = {{Role::kA, scores.of_row, chain.row, scores.feature},
                      {Role::kB, scores.of_column, chain.column, scores.feature},
                      {Role::kValues, mixed.of_column, chain.column, mixed.feature}};
  for (const auto& [feature, store] : all.outputs) {
    const Role role = feature ? Role::kOutput : Role::kLogTotals;
    const UOp expected = feature ? Cast(mixed.value, type) : shift + Alu(Op::kLog, {divisor});
    if (!same(StoreValue(store), expected) ||
        std::ranges::count(softmax.accesses, role, &Softmax::Access::role) > 0) {
      return std::nullopt;
    }
    softmax.accesses.push_back({role, store, chain.row, feature});
  }
  const bool has_output =
      std::ranges::count(softmax.accesses, Role::kOutput, &Softmax::Access::role) > 0;
  return has_output ? std::optional(std::move(softmax)) : std::nullopt;
}

// The ranges, outermost first, that `block` was flattened from, as far as divisions in `roots` show
// them. Empty if the divisors do not nest.
UOps AxesOfBlock(const UOp& block, UOpSpan roots, RangeFactory& factory) {
  std::set<int64_t> cuts = {1, MaxExtent(block)};
  for (const UOp& node : NodesOf(roots)) {
    if (!node.is({Op::kDiv, Op::kMod}) || !ConstInt(node.source(1))) continue;
    const double step = StrideOf(node.source(0), block);
    if (step > 0 && step <= 1)
      cuts.insert(std::llround(static_cast<double>(node.source(1).vmin()) / step));
  }
  UOps axes;
  int64_t inner = 1;
  for (const int64_t cut : cuts) {
    if (cut <= 1 || cut > MaxExtent(block)) continue;
    if (cut % inner != 0) return {};
    axes.insert(axes.begin(), factory.New(cut / inner));
    inner = cut;
  }
  return inner == 1 ? UOps{factory.New(1)} : axes;
}

// Finds the batch, the heads and the queries among the axes of the kernel's blocks.
class LayoutMatcher {
 public:
  LayoutMatcher(const StreamedChain& chain, const Softmax& softmax)
      : chain_(chain), softmax_(softmax) {}

  std::optional<LibraryForm> Run() && {
    if (!ReadAddresses() || !FindQueries() || !FindHeads()) return std::nullopt;
    LibraryForm form = {{.operation = LibraryCall::Operation::kAttention, .scale = softmax_.scale}};
    if (softmax_.is_visible) form.call.causal_offset = 0;
    for (size_t i = 0; i < addresses_.size(); ++i) {
      if (!AddArray(softmax_.accesses[i], addresses_[i], form)) return std::nullopt;
    }
    return form;
  }

 private:
  bool ReadAddresses() {
    UOps roots = {RangeEnd(chain_.row)};
    if (softmax_.is_visible) roots.push_back(softmax_.is_visible);
    for (const Softmax::Access& access : softmax_.accesses) {
      if (!access.node.is({Op::kLoad, Op::kStore}) || IndexGate(AccessIndex(access.node)))
        return false;
      roots.push_back(AddressOf(access.node));
    }
    const auto is_symbolic = [](const UOp& root) { return root.reaches(Op::kDefineVar); };
    if (std::ranges::any_of(Concatenated(roots, {chain_.block, chain_.column}), is_symbolic))
      return false;
    constexpr int64_t kFirstFreeId = 2000;
    RangeFactory factory(kFirstFreeId);
    axes_ = AxesOfBlock(chain_.block, roots, factory);
    if (axes_.empty()) return false;
    row_ = factory.New(MaxExtent(chain_.row));
    column_ = factory.New(MaxExtent(chain_.column));
    split_.Replace(chain_.row, row_);
    split_.Replace(chain_.column, column_);
    split_.Replace(chain_.block, Flatten(axes_, MaxExtents(axes_)));
    return std::ranges::all_of(softmax_.accesses, [&](const Softmax::Access& access) {
      std::optional<StridedAddress> address = StridedAddress::Of(split_(AddressOf(access.node)));
      if (address) addresses_.push_back(*address);
      return address.has_value();
    });
  }

  int64_t Stride(size_t access, const UOp& range) const {
    return addresses_[access].Stride(range).vmin();
  }
  bool IsOfKeys(size_t access) const { return softmax_.accesses[access].along == chain_.column; }

  // Whether `outer` continues `inner` in the tensors of the queries. In those of the keys, only
  // `outer` may move, and only if `keys_outer`.
  bool Continues(const UOp& outer, const UOp& inner, bool keys_outer) const {
    for (size_t i = 0; i < addresses_.size(); ++i) {
      const bool fits = IsOfKeys(i) ? Stride(i, inner) == 0 && (keys_outer || Stride(i, outer) == 0)
                                    : Stride(i, outer) == Stride(i, inner) * MaxExtent(inner);
      if (!fits) return false;
    }
    return true;
  }

  // The innermost axis numbers the blocks of one sequence, unless it has only one. All but the last
  // of them must be full.
  bool FindQueries() {
    const int64_t rows = MaxExtent(row_);
    const UOp count = split_(RangeEnd(chain_.row));
    const UOp part = axes_.back();
    if (!Continues(part, row_, false)) {
      queries_ = rows;
      return ConstInt(count) == rows && HasKnownMask(row_);
    }
    axes_.pop_back();
    for (int64_t i = 0; i < MaxExtent(part); ++i) {
      const std::optional<int64_t> length = ConstInt(Simplifier({part}, {IndexConst(i)})(count));
      if (queries_ != i * rows || !length || *length < 1) return false;
      queries_ += *length;
    }
    return HasKnownMask(IndexAdd(IndexMul(part, rows), row_));
  }

  // Whether each query sees all of `column_`, or else exactly the keys up to its own position.
  bool HasKnownMask(const UOp& query) {
    if (!softmax_.is_visible) return HasConstantExtent(chain_.column);
    // A block skips masked columns unless a flag that it loads is set. Then it has all the keys.
    UOpMap flags;
    for (const UOp& load : NodesOf({RangeEnd(chain_.column)}, Op::kLoad)) {
      flags[load] = ConstLike(load, 1);
    }
    const UOp keys = Simplify(Substitute(RangeEnd(chain_.column), flags));
    const UOp mask = split_(softmax_.is_visible);
    return ConstInt(keys) == MaxExtent(column_) && mask.is(Op::kCmplt) &&
           mask.source(0).dtype() == dtypes::kIndex &&
           SizesAreEqual(IndexSub(mask.source(0), mask.source(1)),
                         IndexSub(column_, IndexAdd(query, 1)));
  }

  // What remains is the batch, the keys' heads, and the queries' heads that share one of those.
  bool FindHeads() {
    if (!axes_.empty() && Stride(1, axes_.back()) == 0 && Stride(2, axes_.back()) == 0) {
      group_ = axes_.back();
      axes_.pop_back();
    }
    if (!axes_.empty() && (!group_ || Continues(axes_.back(), group_, true))) {
      heads_ = axes_.back();
      axes_.pop_back();
    }
    return axes_.size() <= 1;
  }

  bool AddArray(const Softmax::Access& access, const StridedAddress& address,
                LibraryForm& form) const {
    const auto extent = [](const UOp& range) { return range ? MaxExtent(range) : 1; };
    const auto stride = [&](const UOp& range) { return address.Stride(range).vmin(); };
    const bool is_of_keys = access.along == chain_.column;
    const UOp batch = axes_.empty() ? UOp() : axes_[0];
    const UOp head = group_ && !is_of_keys ? group_ : heads_;
    const Ints sizes = {extent(batch), extent(heads_) * (is_of_keys ? 1 : extent(group_)),
                        is_of_keys ? MaxExtent(column_) : queries_, extent(access.feature)};
    Ints strides = {stride(batch), stride(head), stride(is_of_keys ? column_ : row_),
                    access.feature ? stride(access.feature) : 1};
    const int64_t offset = address.offset().vmin();
    int64_t span = 1;
    for (size_t i = 0; i < sizes.size(); ++i) span += (sizes[i] - 1) * strides[i];
    const int64_t unit = access.feature ? kVectorElements : 1;
    StridedArray& array = form.arrays.emplace_back(
        StridedArray{access.role, BufferOf(access.node), address.offset()});
    for (size_t i = 0; i < sizes.size(); ++i) {
      // A dimension of one element has no stride of its own, but cuDNN wants a plausible one.
      if (sizes[i] == 1 && i < 3) strides[i] = span;
      if (i < 3 && (strides[i] < 1 || strides[i] % unit != 0)) return false;
      array.dimensions.push_back({IndexConst(sizes[i]), IndexConst(strides[i])});
    }
    return strides[3] == 1 && sizes[3] % unit == 0 && offset % unit == 0 && offset >= 0 &&
           offset + span <= array.buffer.dtype().ptr_size();
  }

  const StreamedChain& chain_;
  const Softmax& softmax_;
  UOps axes_;  // Of the blocks; those that have no role yet.
  UOp row_;    // The chain's, with a constant end; likewise `column_`.
  UOp column_;
  Simplifier split_;                       // Puts all those in place of the chain's ranges.
  std::vector<StridedAddress> addresses_;  // By access.
  int64_t queries_ = 0;
  UOp heads_;
  UOp group_;
};

}  // namespace

std::optional<LibraryForm> AttentionForm(const FusedKernel& kernel) {
  const std::optional<StreamedChain> chain =
      kernel.has_blocks ? InlineStages(kernel) : std::nullopt;
  const std::optional<Softmax> softmax = chain ? MatchSoftmax(*chain) : std::nullopt;
  return softmax ? LayoutMatcher(*chain, *softmax).Run() : std::nullopt;
}

}  // namespace uopd
