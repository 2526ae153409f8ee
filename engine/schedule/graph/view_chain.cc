#include "engine/schedule/graph/view_chain.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"

namespace uopd {
namespace {

// A Shrink, then a Flip, then a Permute, of a tensor with a constant shape.
class Box {
 public:
  Box(UOp source, Ints shape)
      : source_(std::move(source)),
        sizes_(std::move(shape)),
        offsets_(sizes_.size(), 0),
        flips_(sizes_.size(), 0),
        order_(sizes_.size()) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  static bool Takes(const UOp& view) {
    return view.is({Op::kPermute, Op::kFlip, Op::kShrink}) &&
           ConstantShape(view.source(0).shape()) &&
           std::ranges::all_of(view.sources().subspan(1),
                               [](const UOp& u) { return u.is(Op::kConst); });
  }

  void Apply(const UOp& view) {
    const Ints order = order_;
    for (size_t axis = 0; axis < order.size(); ++axis) {
      const int64_t own = order[axis];
      if (view.is(Op::kPermute)) {
        order_[axis] = order[view.arg_as<Ints>()[axis]];
      } else if (view.is(Op::kFlip)) {
        flips_[own] ^= view.arg_as<Ints>()[axis];
      } else {
        const int64_t offset = MovementOffsets(view)[axis].vmin();
        const int64_t size = view.shape()[axis].vmin();
        offsets_[own] += flips_[own] != 0 ? sizes_[own] - offset - size : offset;
        sizes_[own] = size;
      }
    }
  }

  UOp Build() const {
    UOp view = source_;
    if (ConstantShape(view.shape()) != sizes_) view = Shrink(view, offsets_, sizes_);
    if (std::ranges::count(flips_, 1) > 0) view = Flip(view, flips_);
    return std::ranges::is_sorted(order_) ? view : Permute(view, order_);
  }

 private:
  UOp source_;
  Ints sizes_;  // These three are by the source's axes.
  Ints offsets_;
  Ints flips_;
  Ints order_;
};

}  // namespace

const UOp& BaseOf(const UOp& view) {
  const UOp* base = &view;
  while (base->is(kAddressable)) base = &base->source(0);
  return *base;
}

UOp Rebase(const UOp& view, UOp base) {
  std::vector<const UOp*> chain;
  for (const UOp* link = &view; link->is(kAddressable); link = &link->source(0)) {
    const bool reshaped_again = !chain.empty() && chain.back()->is(Op::kReshape);
    if (!link->is(Op::kReshape) || !reshaped_again) chain.push_back(link);
  }
  constexpr size_t kShortChain = 4;
  while (!chain.empty()) {
    const std::optional<Ints> shape = ConstantShape(base.shape());
    if (chain.size() > kShortChain && shape && Box::Takes(*chain.back())) {
      Box box(base, *shape);
      for (; !chain.empty() && Box::Takes(*chain.back()); chain.pop_back())
        box.Apply(*chain.back());
      base = box.Build();
    } else {
      base = chain.back()->WithSources(Prepend(base, chain.back()->sources().subspan(1)));
      chain.pop_back();
    }
  }
  return base;
}

}  // namespace uopd
