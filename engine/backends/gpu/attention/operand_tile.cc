#include "engine/backends/gpu/attention/operand_tile.h"

#include <cstdint>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"

namespace uopd {

OperandTile::OperandTile(NestBuilder& builder, const GpuAttentionPlan& plan,
                         const GpuAttentionPlan::Operand& operand)
    : builder_(builder), plan_(plan), operand_(operand) {
  if (!operand.is_staged) return;
  buffer_ = builder.NewLocal(operand.value.dtype(),
                             int64_t{plan.Stages(operand)} * plan.TileSize(operand));
}

void OperandTile::Fill(const TileSpan& span, const UOp& thread) const {
  if (!buffer_) return;
  const bool along = operand_.along_features;
  const int features = GpuAttentionPlan::PaddedFeatures(operand_.feature, operand_.value.dtype());
  const int across = (along ? features : span.length) / operand_.lanes;
  const int vectors = features * span.length / operand_.lanes;
  builder_.Loop(IndexConst(CeilDiv(vectors, plan_.threads())), [&](const UOp& round) {
    const UOp number = IndexAdd(IndexMul(round, plan_.threads()), thread);
    const UOp outer = IndexDiv(number, across);
    const UOp inner = IndexMul(IndexMod(number, across), operand_.lanes);
    builder_.If(IndexLess(number, IndexConst(vectors)), [&] {
      // A vector's lanes exist together, because their count divides the axis that they run along.
      const UOp exists = Exists(span, along ? outer : inner, along ? inner : outer);
      const Lanes lanes = builder_.NewLanes(operand_.lanes);
      const UOp line = along ? outer : LanePosition(inner, lanes);
      const UOp feature = along ? LanePosition(inner, lanes) : outer;
      const UOp copy = Store(LocalIndex(span, line, feature), Source(span, line, feature, exists));
      builder_.Emit({Vectorizer(lanes).Store(copy)}, Statement::Kind::kCopy);
    });
  });
}

UOp OperandTile::At(const TileSpan& span, const UOp& line, const UOp& feature) const {
  return buffer_ ? Load(LocalIndex(span, line, feature))
                 : Source(span, line, feature, Exists(span, line, feature));
}

UOp OperandTile::LocalIndex(const TileSpan& span, const UOp& line, const UOp& feature) const {
  const bool along = operand_.along_features;
  return Index(buffer_, {IndexSum(Linear(along ? feature : line)
                                      .Add(along ? line : feature, plan_.Stride(operand_))
                                      .Add(span.stage, plan_.TileSize(operand_)))});
}

UOp OperandTile::Exists(const TileSpan& span, const UOp& line, const UOp& feature) const {
  return Conjoin(span.Has(line),
                 operand_.feature ? IndexLess(feature, RangeEnd(operand_.feature)) : UOp());
}

UOp OperandTile::Source(const TileSpan& span, const UOp& line, const UOp& feature,
                        const UOp& exists) const {
  LoopBindings point = span.bindings.With(operand_.line, IndexAdd(span.first, line));
  if (operand_.feature) point = point.With(operand_.feature, feature);
  const UOp value = WithLoadsGated(point(operand_.value), exists);
  return ZeroUnless(exists, value);
}

}  // namespace uopd
