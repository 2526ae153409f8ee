#include "engine/loops/builder/lane_access.h"

#include <algorithm>
#include <cmath>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr int64_t kMaxShuffledVectors = 4;

// The value of `varying` in each lane; empty unless that depends on the lane alone.
Ints LaneOffsets(const Linear& varying, const UOp& lane) {
  if (!varying.bounds().exact) return {};
  const bool is_linear = varying.terms().size() == 1 && varying.terms()[0].atom == lane;
  const UOp offset = is_linear ? UOp() : varying.Build();
  Ints offsets;
  for (int64_t i = 0; i < MaxExtent(lane); ++i) {
    const std::optional<int64_t> value =
        is_linear ? i * varying.terms()[0].scale
                  : ConstInt(Simplifier({lane}, {IndexConst(i)})(offset));
    if (!value) return {};
    offsets.push_back(*value);
  }
  return offsets;
}

}  // namespace

LaneAccess ClassifyAccess(const UOp& address, const UOp& lane, bool masked) {
  const Linear whole(address);
  LaneAccess access = {.base = whole};
  Linear varying;
  DependsOn varies(lane);
  for (const auto& [atom, scale] : whole.terms()) {
    if (varies(atom)) varying.Add(atom, scale);
  }
  if (varying.terms().empty()) return access;
  access.base.Add(varying, -1);
  access.kind = LaneAccess::Kind::kScattered;
  Ints offsets = LaneOffsets(varying, lane);
  if (offsets.empty()) return access;

  const int64_t lowest = std::ranges::min(offsets);
  for (int64_t& offset : offsets) offset -= lowest;
  access.base.Add(lowest);
  Ints sorted = offsets;
  std::ranges::sort(sorted);
  const bool distinct = std::ranges::adjacent_find(sorted) == sorted.end();
  if (distinct && sorted == offsets && sorted.back() + 1 == MaxExtent(lane)) {
    access.kind = LaneAccess::Kind::kContiguous;
  } else if (sorted.back() < kMaxShuffledVectors * MaxExtent(lane) && (distinct || !masked)) {
    access.kind = LaneAccess::Kind::kShuffled;
    access.offsets = std::move(offsets);
  }
  return access;
}

double AccessCycles(UOpSpan accesses, const Axis& axis, int lanes, int native_lanes) {
  constexpr int64_t kTrialId = 1 << 30;
  const UOp lane = Range(lanes, kTrialId, AxisType::kUpcast);
  const UOp vector = Range(std::max<int64_t>(axis.max_size() / lanes, 1), kTrialId + 1);
  UOps indices;
  for (const UOp& access : accesses) indices.push_back(AccessIndex(access));
  indices = axis.At(Linear(lane).Add(vector, lanes).Build())(indices);
  DependsOn varies(lane);
  const double registers = std::ceil(static_cast<double>(lanes) / native_lanes);
  double cycles = 0;
  for (size_t i = 0; i < accesses.size(); ++i) {
    const bool masked = varies(IndexGate(indices[i]));
    const LaneAccess pattern = ClassifyAccess(IndexIndices(indices[i])[0], lane, masked);
    const bool loads = accesses[i].is(Op::kLoad);
    // A mask that spans several registers costs extra, because it is packed and unpacked.
    if (masked) cycles += registers * (loads ? 1.5 : 6) * (registers > 1 ? 2.5 : 1);
    if (pattern.kind == LaneAccess::Kind::kUniform) {
      cycles += 0.5;
    } else if (pattern.kind == LaneAccess::Kind::kContiguous) {
      cycles += registers;
    } else if (pattern.kind == LaneAccess::Kind::kShuffled && loads) {
      cycles +=
          registers * (1 + 1.5 * static_cast<double>(std::ranges::max(pattern.offsets)) / lanes);
    } else {
      cycles += lanes * (loads ? 1.5 : 2.5);
    }
  }
  return cycles;
}

}  // namespace uopd
