#include "engine/schedule/graph/view_chain.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"

namespace uopd {
namespace {

// A Shrink, then a Flip, then a Permute, of a tensor with a constant shape. Any run of those three
// ops has this form.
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

// The links of `view`, outermost first. Of adjacent Reshapes, only the outermost matters.
std::vector<const UOp*> LinksOf(const UOp& view) {
  std::vector<const UOp*> chain;
  for (const UOp* link = &view; link->is(kAddressable); link = &link->source(0)) {
    const bool reshaped_again = !chain.empty() && chain.back()->is(Op::kReshape);
    if (!link->is(Op::kReshape) || !reshaped_again) chain.push_back(link);
  }
  return chain;
}

// `link` on another source, which has the same type as its own.
UOp Relink(const UOp& link, const UOp& source) {
  if (!link.is(Op::kBufferView) || !source.is(Op::kBufferView)) {
    return link.WithSources(Prepend(source, link.sources().subspan(1)));
  }
  const auto [size, offset] = link.arg_as<ViewArg>();
  return BufferView(source.source(0), size, offset + source.arg_as<ViewArg>().offset);
}

const Tag& PartialBufferTag() {
  static const Tag* const kTag = new Tag(std::string("addresses of a partial buffer"));
  return *kTag;
}

}  // namespace

const UOp& BaseOf(const UOp& view) {
  const UOp* base = &view;
  while (base->is(kAddressable)) base = &base->source(0);
  return *base;
}

int ChainLength(const UOp& view) {
  int length = 0;
  for (const UOp* link = &view; link->is(kAddressable); link = &link->source(0)) ++length;
  return length;
}

bool RepeatsElements(const UOp& link) {
  return link.is(Op::kExpand) && link.shape() != link.source(0).shape();
}

UOp Rebase(const UOp& view, UOp base) {
  std::vector<const UOp*> chain = LinksOf(view);
  constexpr size_t kShortChain = 4;
  while (!chain.empty()) {
    const std::optional<Ints> shape = ConstantShape(base.shape());
    if (chain.size() > kShortChain && shape && Box::Takes(*chain.back())) {
      Box box(base, *shape);
      for (; !chain.empty() && Box::Takes(*chain.back()); chain.pop_back())
        box.Apply(*chain.back());
      base = box.Build();
    } else {
      base = Relink(*chain.back(), base);
      chain.pop_back();
    }
  }
  return base;
}

UOp ThroughTable(const UOp& view, bool is_partial) {
  const auto stored = [&](const UOp& table) {
    return is_partial ? Contiguous(table).WithTag(PartialBufferTag()) : Contiguous(table);
  };
  const UOp& state = BaseOf(view);
  UOp table = stored(Iota(state.dtype().ptr_size()) + 1);
  for (std::vector<const UOp*> chain = LinksOf(view); !chain.empty(); chain.pop_back()) {
    const UOp& link = *chain.back();
    if (link.is(Op::kPointerIndex)) {
      table = link.source(1);
    } else if (link.is(Op::kBufferView)) {
      table = Shrink(table, {link.arg_as<ViewArg>().offset}, link.shape());
    } else if (!link.is(Op::kBitcast)) {
      table = MakeDerived(link.op(), Prepend(table, link.sources().subspan(1)), link.arg());
    }
  }
  const UOp elements = MakeDerived(Op::kPointerIndex, {state, stored(table)});
  const DType type = view.dtype().base();
  return type == state.dtype().base() ? elements : Bitcast(elements, type);
}

bool IsTableOfPartialBuffer(const UOp& node) {
  return node.is(Op::kContiguous) && node.tag() == PartialBufferTag();
}

}  // namespace uopd
