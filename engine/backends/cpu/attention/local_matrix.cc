#include "engine/backends/cpu/attention/local_matrix.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr int64_t kLineElements = 16;  // Of 32 bits, in a cache line.
constexpr int64_t kSpareLines = 15;    // Past a multiple of any tile's or square's side.

// Whether `value` mostly lies in memory along `first` and not along `second`.
bool LiesAlong(const UOp& value, const UOp& first, const UOp& second) {
  if (!first || !second) return false;
  const UOp load = DominantAccess(NodesOf({value}, Op::kLoad), {first, second});
  return load && StrideOf(AddressOf(load), first) == 1 && StrideOf(AddressOf(load), second) > 1;
}

}  // namespace

LoopBindings Interval::At(const UOp& offset, const LoopBindings& bindings) const {
  return range ? bindings.With(range, IndexAdd(first, offset)) : bindings;
}

UOp LocalMatrix::At(const UOp& line, const UOp& position) const {
  return Index(buffer, {IndexAdd(IndexMul(line, stride), position)});
}

RegisterTile MatrixBuilder::TileFor(DType type, int64_t positions) const {
  constexpr int64_t kManyLines = 120;
  return BestRegisterTile(target_, kManyLines, CeilDiv(positions, LanesOf(type)),
                          target_.native.fma ? 1 : 2);
}

LocalMatrix MatrixBuilder::New(DType type, int64_t lines, int64_t positions) {
  const int64_t tile = int64_t{TileFor(type, positions).vectors} * LanesOf(type);
  int64_t stride = RoundUp(RoundUp(positions, tile), kLineElements);
  // Lines of a power-of-two length would share a few cache sets.
  if (stride % (4 * kLineElements) == 0) stride += kLineElements;
  return {builder_.NewLocal(type, (lines + kSpareLines) * stride), stride};
}

void MatrixBuilder::ForEach(const Interval& lines, const Interval& positions, Point point) {
  const int width = std::min<int>(kLineElements, 2 * LanesOf(dtypes::kFloat32));
  builder_.Loop(lines.count, [&](const UOp& line) {
    builder_.VectorLoop(positions.count, IndexConst(0), RoundUp(positions.most(), width), width,
                        [&](const UOp& position, const Lanes& lanes) {
                          builder_.EmitStores({point(line, position)}, Vectorizer(lanes));
                        });
  });
}

LocalMatrix MatrixBuilder::Pack(const UOp& value, const LoopBindings& bindings,
                                const Interval& lines, const Interval& positions) {
  if (LiesAlong(value, lines.range, positions.range))
    return Transposed(Pack(value, bindings, positions, lines), positions, lines);
  const DType type = value.dtype().bytes() >= 4 ? value.dtype()
                     : value.dtype().is_float() ? dtypes::kFloat32
                                                : dtypes::kInt32;
  const LocalMatrix matrix = New(type, lines.most(), positions.most());
  ForEach(lines, positions, [&](const UOp& line, const UOp& position) {
    return Store(matrix.At(line, position),
                 positions.At(position, lines.At(line, bindings))(Cast(value, type)));
  });
  return matrix;
}

LocalMatrix MatrixBuilder::Transposed(const LocalMatrix& matrix, const Interval& lines,
                                      const Interval& positions) {
  const DType type = matrix.buffer.dtype().base();
  const int side = LanesOf(type);
  const LocalMatrix result = New(type, positions.most(), lines.most());
  const auto lowered = [](const UOp& index) {
    return Index(IndexBuffer(index), {Vectorizer().Vector(IndexIndices(index)[0])});
  };
  builder_.Loop(PartCount(lines.count, side), [&](const UOp& down) {
    builder_.Loop(PartCount(positions.count, side), [&](const UOp& across) {
      const UOp line = IndexMul(down, side);
      const UOp position = IndexMul(across, side);
      UOps square;
      for (int i = 0; i < side; ++i)
        square.push_back(Load(lowered(matrix.At(IndexAdd(line, i), position)), type.Vec(side)));
      TransposeSquare(square);
      for (int i = 0; i < side; ++i)
        square[i] = Store(lowered(result.At(IndexAdd(position, i), line)), square[i]);
      builder_.Emit(std::move(square));
    });
  });
  return result;
}

void MatrixBuilder::Multiply(const Interval& lines, const Interval& positions,
                             const Interval& terms, Element a, const LocalMatrix& b,
                             Finish finish) {
  const DType type = b.buffer.dtype().base();
  const int width = LanesOf(type);
  const RegisterTile tile = TileFor(type, positions.most());
  // The same few columns of `b` serve every strip of lines, and so stay in the first-level cache.
  builder_.Loop(PartCount(positions.count, int64_t{tile.vectors} * width), [&](const UOp& panel) {
    builder_.Loop(PartCount(lines.count, tile.rows), [&](const UOp& strip) {
      const Lanes lanes = builder_.NewLanes(width);
      const auto line = [&](int i) {
        return IndexAdd(IndexMul(strip, tile.rows), i / tile.vectors);
      };
      const auto position = [&](int i) {
        const UOp vector = IndexAdd(IndexMul(panel, tile.vectors), i % tile.vectors);
        return LanePosition(IndexMul(vector, width), lanes);
      };
      const int count = tile.rows * tile.vectors;
      const UOps totals = builder_.ClearedRegisters(type.Vec(width), count);
      UOps stores(count);
      builder_.Loop(terms.count, [&](const UOp& term) {
        Vectorizer vectorizer(lanes);
        for (int i = 0; i < count; ++i) {
          const UOp left = vectorizer.Vector(Load(a(line(i), term)));
          const UOp right = vectorizer.Vector(Load(b.At(term, position(i))));
          stores[i] = Store(totals[i], Mulacc(left, right, Load(totals[i])));
        }
        builder_.Emit(stores);
      });
      const UOp sum = Placeholder(type, lanes.lane);
      for (int i = 0; i < count; ++i) {
        Vectorizer vectorizer(lanes);
        vectorizer.Set(sum, Load(totals[i]));
        stores[i] = vectorizer.Store(finish(line(i), position(i), sum));
      }
      builder_.Emit(std::move(stores));
    });
  });
}

}  // namespace uopd
