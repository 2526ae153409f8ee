#include "engine/backends/cpu/contraction/pair_tiles.h"

#include <utility>

#include "engine/ir/build.h"
#include "engine/loops/intrinsic.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

constexpr int kSide = PackedPairs::kSide;

DType SumsType() { return dtypes::kFloat32.Vec(kSide); }

UOp SumsAt(const PairTiles::Destination& to, int64_t row, int64_t vector) {
  const UOp position = IndexAdd(to.position, row * to.row_stride + vector * kSide);
  return Index(to.buffer, {Vectorizer().Vector(position)});
}

// Whether a sum of products may involve a subnormal, given the greatest Smallness of each factor.
// A normal bfloat16 with the biased exponent e is a multiple of 2^(e - 134). If every product is a
// multiple of 2^-126, the least normal float32, then so is every sum, rounded or not.
UOp MayFlush(const UOp& a_smallness, const UOp& b_smallness) {
  constexpr int kLeastSafeExponents = 2 * 134 - 126;
  const UOp a = ExponentOf(a_smallness);
  const UOp b = ExponentOf(b_smallness);
  return Eq(a, 0) | Eq(b, 0) | Lt(a + b, kLeastSafeExponents);
}

// The earlier (0) or the later (1) element of each pair, as a float32.
UOp Half(const UOp& pairs, int which) {
  return Bitcast(which == 0 ? Shl(pairs, 16) : pairs & 0xffff0000, dtypes::kFloat32);
}

// The greater of each two neighbouring lanes.
UOp GreaterOfPairs(const UOp& smallness) {
  const UOp pairs = Bitcast(smallness, dtypes::kUInt32.Vec(kSide));
  return Max(pairs & 0xffff, Shr(pairs, 16));
}

DepthStep InGroupsOf(int terms, DepthStep step) {
  step.depth = PartCount(step.depth, terms);
  return step;
}

UOp TileRegister(int number) { return Const(dtypes::kUInt8, number); }

// `position` and `stride` count elements of four bytes.
UOp MoveTile(Intrinsic how, int tile, const UOp& buffer, const UOp& position, int64_t stride) {
  return MakeIntrinsicStatement(
      how, {TileRegister(tile), buffer, Vectorizer().Vector(IndexMul(position, 4)),
            IndexConst(4 * stride)});
}

}  // namespace

PairTiles::PairTiles(NestBuilder& builder, const TilePlan& plan)
    : builder_(builder),
      plan_(plan),
      a_(builder, plan, PackedPairs::Factor::kA, plan.panel_strips() * plan.tile_rows),
      b_(builder, plan, PackedPairs::Factor::kB, plan.block_tiles * plan.tile_columns()) {}

void PairTiles::PackB(const DepthStep& step, const UOp& first_tile, const UOp& tiles) {
  b_smallness_ = b_.Pack(step, IndexMul(first_tile, plan_.tile_columns()),
                         IndexMul(tiles, plan_.tile_columns()));
}

void PairTiles::PackA(const DepthStep& step, const UOp& first_strip, const UOp& strips) {
  a_smallness_ =
      a_.Pack(step, IndexMul(first_strip, plan_.tile_rows), IndexMul(strips, plan_.tile_rows));
}

void PairTiles::Multiply(const DepthStep& step, const UOp& strip, const UOp& tile,
                         absl::Span<const Bursts> bursts, const Destination& to) {
  const UOp row = IndexMul(strip, plan_.tile_rows);
  const UOp column = IndexMul(tile, plan_.tile_columns());
  if (plan_.pairs == PairProducts::kMatrices) {
    MultiplyMatrices(step, row, column, bursts, to);
  } else {
    MultiplyVectors(step, row, column, bursts, to);
  }
  builder_.If(MayFlush(a_smallness_, b_smallness_), [&] {
    builder_.Loop(IndexConst(plan_.tile_rows), [&](const UOp& i) {
      RepairRow(step, IndexAdd(row, i), column,
                {to.buffer, IndexAdd(to.position, IndexMul(i, to.row_stride))});
    });
  });
}

void PairTiles::MultiplyVectors(const DepthStep& step, const UOp& row, const UOp& column,
                                absl::Span<const Bursts> bursts, const Destination& to) {
  const int vectors = plan_.tile_vectors;
  const UOps totals = builder_.ClearedRegisters(SumsType(), plan_.tile_rows * vectors);
  LoopWithBursts(builder_, plan_, InGroupsOf(2, step), bursts, [&](const UOp& pair) {
    UOps updates;
    for (int i = 0; i < std::ssize(totals); ++i) {
      const UOp a = Broadcast(a_.Pairs(IndexAdd(row, i / vectors), pair, 1), kSide);
      const UOp b = b_.Pairs(IndexAdd(column, i % vectors * kSide), pair);
      updates.push_back(Store(
          totals[i], MakeIntrinsic(Intrinsic::kDotPairs, SumsType(), {Load(totals[i]), a, b})));
    }
    builder_.Emit(std::move(updates));
  });
  UOps saves;
  for (int i = 0; i < std::ssize(totals); ++i)
    saves.push_back(Store(SumsAt(to, i / vectors, i % vectors), Load(totals[i])));
  builder_.Emit(std::move(saves));
}

// Tile registers 0 to 3 hold two by two squares of sums, 4 and 5 hold A, and 6 and 7 hold B.
void PairTiles::MultiplyMatrices(const DepthStep& step, const UOp& row, const UOp& column,
                                 absl::Span<const Bursts> bursts, const Destination& to) {
  constexpr int kSums = 4, kFirstA = 4, kFirstB = 6;
  for (int sum = 0; sum < kSums; ++sum)
    builder_.Emit({MakeIntrinsicStatement(Intrinsic::kClearTile, {TileRegister(sum)})});
  LoopWithBursts(builder_, plan_, InGroupsOf(2 * kSide, step), bursts, [&](const UOp& square) {
    const auto load = [&](Intrinsic how, int tile, const PackedPairs& factor, const UOp& line) {
      builder_.Emit(
          {MoveTile(how, tile, factor.buffer(), factor.Position(line, IndexMul(square, kSide)),
                    factor.vector_stride())});
    };
    // Tile registers are not renamed, so each load comes just before its first use. The strip of A
    // stays in the first-level cache while B passes through.
    for (int sum = 0; sum < kSums; ++sum) {
      const int i = sum / 2, j = sum % 2;
      if (j == 0) load(Intrinsic::kLoadTile, kFirstA + i, a_, IndexAdd(row, i * kSide));
      if (i == 0) load(Intrinsic::kStreamTile, kFirstB + j, b_, IndexAdd(column, j * kSide));
      builder_.Emit({MakeIntrinsicStatement(
          Intrinsic::kMultiplyTiles,
          {TileRegister(sum), TileRegister(kFirstA + i), TileRegister(kFirstB + j)})});
    }
  });
  for (int sum = 0; sum < kSums; ++sum) {
    const UOp position = IndexAdd(to.position, (sum / 2 * to.row_stride + sum % 2) * kSide);
    builder_.Emit({MoveTile(Intrinsic::kStoreTile, sum, to.buffer, position, to.row_stride)});
  }
}

// Replaces those of one row's sums that may have lost a subnormal.
void PairTiles::RepairRow(const DepthStep& step, const UOp& row, const UOp& column,
                          const Destination& to) {
  const DType smallness_type = dtypes::kUInt16.Vec(2 * kSide);
  const auto noted = [](const UOp& smallest, const UOp& pairs) {
    return Store(smallest, Max(Load(smallest), Smallness(pairs)));
  };
  const UOp in_row = builder_.ClearedRegisters(smallness_type, 1)[0];
  builder_.Loop(PartCount(step.depth, 2 * kSide), [&](const UOp& square) {
    builder_.Emit({noted(in_row, a_.Pairs(row, IndexMul(square, kSide)))});
  });
  const UOp row_smallness = builder_.Keep(Reduce(Op::kMax, Load(in_row), {}));
  builder_.If(MayFlush(row_smallness, b_smallness_), [&] {
    const UOps in_columns = builder_.ClearedRegisters(smallness_type, plan_.tile_vectors);
    const UOps totals = builder_.ClearedRegisters(SumsType(), 2 * plan_.tile_vectors);
    builder_.Loop(PartCount(step.depth, 2), [&](const UOp& pair) {
      const UOp a = Broadcast(a_.Pairs(row, pair, 1), kSide);
      UOps updates;
      for (int j = 0; j < plan_.tile_vectors; ++j) {
        const UOp b = b_.Pairs(IndexAdd(column, j * kSide), pair);
        updates.push_back(noted(in_columns[j], b));
        for (const int half : {0, 1}) {
          const UOp& total = totals[2 * j + half];
          updates.push_back(Store(total, Mulacc(Half(a, half), Half(b, half), Load(total))));
        }
      }
      builder_.Emit(std::move(updates));
    });
    UOps repairs;
    for (int j = 0; j < plan_.tile_vectors; ++j) {
      const UOp place = SumsAt(to, 0, j);
      const UOp at_risk =
          MayFlush(Broadcast(row_smallness, kSide), GreaterOfPairs(Load(in_columns[j])));
      const UOp sum = Load(totals[2 * j]) + Load(totals[2 * j + 1]);
      repairs.push_back(Store(place, Where(at_risk, sum, Load(place, SumsType()))));
    }
    builder_.Emit(std::move(repairs));
  });
}

}  // namespace uopd
