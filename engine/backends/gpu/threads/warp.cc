#include "engine/backends/gpu/threads/warp.h"

#include <utility>

#include "engine/backends/gpu/threads/sizing.h"
#include "engine/ir/build.h"
#include "engine/loops/intrinsic.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// TF32 keeps ten bits of a float32's fraction, with halves rounded away from zero.
UOp AsFactor(const UOp& x) {
  if (x.dtype() != dtypes::kFloat32) return Cast(x, dtypes::kFloat32);
  return Where(Ne(x, x), x,
               Bitcast((Bitcast(x, dtypes::kUInt32) + 0x1000) & 0xffffe000U, x.dtype()));
}

}  // namespace

UOp Warp::Quad() const { return IndexDiv(IndexMod(thread_, kWarpThreads), 4); }
UOp Warp::InQuad() const { return IndexMod(thread_, 4); }
UOp Warp::First() const { return IndexMul(IndexDiv(thread_, kWarpThreads), kWarpThreads); }

UOp Warp::Lane() const { return IndexMod(thread_, kWarpThreads); }

UOp Warp::Shuffle(const UOp& value, const UOp& lane) {
  const DType type = value.dtype();
  if (!emulated_) return builder_.Keep(MakeIntrinsic(Intrinsic::kShuffle, type, {value, lane}));
  UOp& buffer = exchanges_[type];
  Share({value}, buffer);
  builder_.Barrier();
  UOp result = builder_.Keep(Load(Index(buffer, {(First() + lane) * type.lanes()}), type));
  builder_.Barrier();
  return result;
}

UOp Warp::Ballot(const UOp& condition) {
  return builder_.Keep(MakeIntrinsic(Intrinsic::kBallot, dtypes::kUInt32, {condition}));
}

UOp Warp::LoadMatrices(const UOp& buffer, const UOp& address, bool transposed) const {
  const DType type = buffer.dtype().Vec(8);
  return MakeIntrinsic(transposed ? Intrinsic::kTransposedMatrices : Intrinsic::kMatrices, type,
                       {Load(Index(buffer, {Vectorizer().Vector(address)}), type)});
}

void Warp::Share(const UOps& fragments, UOp& buffer) {
  const DType type = fragments[0].dtype();
  const int64_t size = MaxExtent(thread_) * type.lanes();
  if (!buffer)
    buffer = builder_.NewLocal(type.Vec(1), size * static_cast<int64_t>(fragments.size()));
  UOps stores;
  for (const UOp& fragment : fragments) {
    const UOp address =
        IndexAdd(IndexMul(thread_, type.lanes()), size * static_cast<int64_t>(stores.size()));
    stores.push_back(Store(Index(buffer, {address}), fragment));
  }
  builder_.Emit(std::move(stores));
}

void Warp::MultiplyAdd(const UOps& a, const UOps& b, const UOps& totals) {
  const DType input = a[0].dtype().Vec(1);
  const int packed = 4 / input.bytes();  // Consecutive terms that one thread holds.
  const int depth = 8 * packed;
  const auto update = [&](absl::FunctionRef<UOp(int64_t, int64_t, const UOp&)> sum) {
    UOps stores;
    for (int64_t i = 0; std::cmp_less(i, totals.size()); ++i) {
      const auto columns = static_cast<int64_t>(b.size());
      stores.push_back(Store(totals[i], sum(i / columns, i % columns, Load(totals[i]))));
    }
    builder_.Emit(std::move(stores));
  };
  if (!emulated_) {
    const WmmaArg shape = {16, 8, depth, kWarpThreads, input.scalar(), ScalarType::kFloat32};
    update([&](int64_t i, int64_t j, const UOp& total) { return Wmma(a[i], b[j], total, shape); });
    return;
  }
  Share(a, shared_a_);
  Share(b, shared_b_);
  builder_.Barrier();
  builder_.Loop(IndexConst(depth), [&](const UOp& k) {
    // `line` is a row of A or a column of B, modulo 8.
    const auto element = [&](const UOp& buffer, int lanes, int64_t fragment, const UOp& line,
                             int lane) {
      const UOp owner = IndexSum(Linear(First())
                                     .Add(line, 4)
                                     .Add(IndexMod(IndexDiv(k, packed), 4), 1)
                                     .Add(fragment * MaxExtent(thread_)));
      return AsFactor(Load(Index(buffer, {IndexSum(Linear(IndexMod(k, packed))
                                                       .Add(owner, lanes)
                                                       .Add(IndexDiv(k, depth / 2), lanes / 2)
                                                       .Add(lane))})));
    };
    update([&](int64_t i, int64_t j, const UOp& total) {
      UOps left;
      UOps right;
      for (int lane = 0; lane < 4; ++lane) {
        left.push_back(element(shared_a_, 4 * packed, i, Quad(), lane / 2 * packed));
        right.push_back(
            element(shared_b_, 2 * packed, j, IndexAdd(IndexMul(InQuad(), 2), lane % 2), 0));
      }
      return Mulacc(Vectorize(left), Vectorize(right), total);
    });
  });
  builder_.Barrier();
}

}  // namespace uopd
