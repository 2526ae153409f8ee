#include "engine/backends/cpu/contraction/pair_pack.h"

#include <utility>

#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr int kSide = PackedPairs::kSide;
constexpr int kSquareTerms = 2 * kSide;

DType PairsType(int lanes = kSide) { return dtypes::kUInt32.Vec(lanes); }

UOp At(const UOp& buffer, const UOp& position) {
  return Index(buffer, {Vectorizer().Vector(position)});
}

UOp Interleave(const UOp& even, const UOp& odd) {
  Ints lanes;
  for (int i = 0; i < kSide; ++i) lanes.insert(lanes.end(), {i, kSide + i});
  return Gep(Cat({even, odd}), std::move(lanes));
}

}  // namespace

PackedPairs::PackedPairs(NestBuilder& builder, const TilePlan& plan, Factor factor,
                         int64_t most_lines)
    : builder_(builder),
      plan_(plan),
      is_a_(factor == Factor::kA),
      lines_(is_a_ ? plan.m : plan.n),
      reads_along_depth_((is_a_ ? plan.a_packing : plan.b_packing) ==
                         TilePlan::Packing::kAlongDepth),
      most_groups_(CeilDiv(most_lines, kSide)),
      // One cache line more keeps lines or groups out of each other's cache sets.
      line_stride_(plan.block_depth / 2 + (is_a_ ? kSide : 1)),
      buffer_(builder.NewLocal(dtypes::kUInt32, most_groups_ * kSide * line_stride_)) {}

UOp PackedPairs::Position(const UOp& line, const UOp& pair) const {
  return IndexAdd(IndexMul(line, line_stride_), IndexMul(pair, is_a_ ? 1 : kSide));
}

UOp PackedPairs::Pairs(const UOp& line, const UOp& pair, int lanes) const {
  return Load(At(buffer_, Position(line, pair)), PairsType(lanes));
}

UOp PackedPairs::Pack(const DepthStep& step, const UOp& first_line, const UOp& lines) {
  smallest_ = builder_.ClearedRegisters(dtypes::kUInt16.Vec(kSquareTerms), 1)[0];
  if (reads_along_depth_) {
    PackAlong(step, first_line, PartCount(lines, kSide));
  } else {
    PackAcross(step, first_line, PartCount(lines, kSide));
  }
  return builder_.Keep(Reduce(Op::kMax, Load(smallest_), {}));
}

void PackedPairs::PackAlong(const DepthStep& step, const UOp& first_line, const UOp& groups) {
  const int64_t stride = plan_.block_depth / 2 + kSide;
  const UOp staging = is_a_ ? buffer_ : builder_.NewLocal(dtypes::kUInt32, kSide * stride);
  const UOp squares = PartCount(step.depth, kSquareTerms);
  builder_.Loop(groups, [&](const UOp& group) {
    const UOp start = IndexMul(group, kSide);
    builder_.Loop(IndexConst(kSide), [&](const UOp& i) {
      const UOp line = IndexAdd(start, i);
      const UOp source = IndexMin(IndexAdd(first_line, line), IndexAdd(lines_.size(), -1));
      builder_.Loop(squares, [&](const UOp& square) {
        const UOp pair = IndexMul(square, kSide);
        Put(staging, is_a_ ? Position(line, pair) : IndexAdd(IndexMul(i, stride), pair),
            Elements(step, source, IndexMul(pair, 2), kSquareTerms));
      });
    });
    if (is_a_) return;
    builder_.Loop(squares, [&](const UOp& square) {
      const UOp pair = IndexMul(square, kSide);
      Transpose(staging, pair, stride, Position(start, pair));
    });
  });
}

void PackedPairs::PackAcross(const DepthStep& step, const UOp& first_line, const UOp& groups) {
  const int64_t stride = most_groups_ * kSide;
  const UOp staging = is_a_ ? builder_.NewLocal(dtypes::kUInt32, kSide * stride) : buffer_;
  builder_.Loop(PartCount(step.depth, kSquareTerms), [&](const UOp& square) {
    const UOp first_pair = IndexMul(square, kSide);
    builder_.Loop(IndexConst(kSide), [&](const UOp& i) {
      const UOp pair = IndexAdd(first_pair, i);
      builder_.Loop(groups, [&](const UOp& group) {
        const UOp line = IndexMul(group, kSide);
        const UOp source = IndexAdd(first_line, line);
        const UOp even = Elements(step, source, IndexMul(pair, 2), kSide);
        const UOp odd = Elements(step, source, IndexAdd(IndexMul(pair, 2), 1), kSide);
        Put(staging, is_a_ ? IndexAdd(IndexMul(i, stride), line) : Position(line, pair),
            Interleave(even, odd));
      });
    });
    if (!is_a_) return;
    builder_.Loop(groups, [&](const UOp& group) {
      const UOp line = IndexMul(group, kSide);
      Transpose(staging, line, stride, Position(line, first_pair));
    });
  });
}

// A vector of `count` elements from (`line`, `term`) on, in the direction that the factor is read.
UOp PackedPairs::Elements(const DepthStep& step, UOp line, UOp term, int count) {
  const UOp& factor = (is_a_ ? plan_.a : plan_.b).source(0);
  const bool is_flat = (reads_along_depth_ ? plan_.k : lines_).ranges().size() == 1;
  const int width = is_flat ? count : is_a_ ? kSide : plan_.pack_lanes;
  const int64_t tile_lines = is_a_ ? plan_.tile_rows : plan_.tile_columns();
  const bool all_lines_exist =
      reads_along_depth_ || (tile_lines % kSide == 0 && lines_.IsMultipleOf(tile_lines));
  term = IndexAdd(step.first, term);
  UOp& moving = reads_along_depth_ ? term : line;
  const UOp first = moving;
  UOps pieces;
  for (int start = 0; start < count; start += width) {
    const Lanes lanes = builder_.NewLanes(width);
    moving = LanePosition(IndexAdd(first, start), lanes);
    UOp gate = all_lines_exist ? UOp() : IndexLess(line, lines_.size());
    if (!plan_.k.IsMultipleOf(kSquareTerms)) gate = Conjoin(gate, IndexLess(term, plan_.k.size()));
    const auto gated = [&](const UOp& load) { return WithGate(load, gate); };
    const UOp value = gate ? ZeroUnless(gate, ReplaceLoads(factor, gated)) : factor;
    pieces.push_back(
        Vectorizer(lanes).Vector(lines_.At(line, plan_.k.At(term, step.batch))(value)));
  }
  return pieces.size() == 1 ? pieces[0] : Cat(pieces);
}

// Stores 32 bfloat16 values.
void PackedPairs::Put(const UOp& buffer, const UOp& position, const UOp& elements) {
  const UOp pairs = Bitcast(elements, PairsType());
  builder_.Emit({Store(At(buffer, position), pairs),
                 Store(smallest_, Max(Load(smallest_), Smallness(pairs)))});
}

// Moves the square at `from` in `staging`, whose vectors are `stride` apart, to `to` in the copy.
void PackedPairs::Transpose(const UOp& staging, const UOp& from, int64_t stride, const UOp& to) {
  UOps vectors;
  for (int i = 0; i < kSide; ++i)
    vectors.push_back(Load(At(staging, IndexAdd(from, i * stride)), PairsType()));
  TransposeSquare(vectors);
  for (int i = 0; i < kSide; ++i)
    vectors[i] = Store(At(buffer_, IndexAdd(to, i * vector_stride())), vectors[i]);
  builder_.Emit(std::move(vectors));
}

// Doubling drops the sign, and negating reverses the order of all but zero.
UOp Smallness(const UOp& pairs) {
  const UOp bits = Bitcast(pairs, dtypes::kUInt16.Vec(2 * pairs.dtype().lanes()));
  return bits * 0xfffe;
}

UOp ExponentOf(const UOp& smallness) {
  const UOp wide = Cast(smallness, dtypes::kInt32);
  return Shr(ConstLike(wide, 1 << 16) - wide, 8);
}

}  // namespace uopd
