#include "engine/kernel/library/product_form.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/library/strided_address.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

using Role = LibraryTensor::Role;

// Rows that do not lie evenly in memory become a batch, if that leaves each matrix this many.
constexpr int64_t kLeastRowsOfPart = 256;

// The positions of the accesses. The epilogue's loads follow.
enum Operand : uint8_t { kOutput, kA, kB, kFirstOfEpilogue };

// One or more ranges that step evenly through every operand.
struct Side {
  UOp size;
  UOps strides;  // By operand.
};

// Joins sides wherever one continues another.
std::vector<Side> Joined(std::vector<Side> sides) {
  const auto continues = [](const Side& outer, const Side& inner) {
    return std::ranges::equal(outer.strides, inner.strides, [&](const UOp& far, const UOp& near) {
      return SizesAreEqual(far, IndexMul(near, inner.size));
    });
  };
  for (size_t outer = 0; outer < sides.size();) {
    const auto inner = std::ranges::find_if(sides, [&](const Side& side) {
      return &side != &sides[outer] && continues(sides[outer], side);
    });
    if (inner == sides.end()) {
      ++outer;
      continue;
    }
    inner->size = IndexMul(sides[outer].size, inner->size);
    sides.erase(sides.begin() + static_cast<ptrdiff_t>(outer));
    outer = 0;
  }
  return sides;
}

class ProductMatcher {
 public:
  bool AddOperand(const UOp& access, DType type) {
    std::optional<StridedAddress> address = StridedAddress::OfAccess(access);
    if (!address || BufferOf(access).dtype().base() != type) return false;
    buffers_.push_back(BufferOf(access));
    addresses_.push_back(*std::move(address));
    return true;
  }

  bool FindSides(const LargeContraction& contraction) {
    std::vector<Side> batch = SidesOf(contraction.batch);
    const std::vector<Side> k = SidesOf(contraction.k);
    if (k.size() != 1 || !TakeLongest(contraction.m, m_, batch) ||
        !TakeLongest(contraction.n, n_, batch)) {
      return false;
    }
    batch = Joined(std::move(batch));
    k_ = k[0];
    batch_ = batch.empty() ? Side{IndexConst(1), UOps(buffers_.size(), IndexConst(0))} : batch[0];
    if (ConstInt(n_.strides[kOutput]) != 1) {
      std::swap(m_, n_);
      std::swap(a_, b_);
    }
    return batch.size() <= 1 &&
           std::ranges::all_of(batch_.strides, [](const UOp& s) { return s.vmin() >= 0; });
  }

  // cuBLASLt takes fp8 factors only with their terms contiguous.
  bool AddMatrices(bool is_fp8, LibraryForm& form) const {
    form.arrays = {ArrayOf(Role::kOutput, kOutput, m_, n_), ArrayOf(Role::kA, a_, m_, k_),
                   ArrayOf(Role::kB, b_, k_, n_)};
    return HasLines(kOutput, m_, n_) &&
           (HasLines(a_, m_, k_) || (!is_fp8 && HasLines(a_, k_, m_))) &&
           (HasLines(b_, n_, k_) || (!is_fp8 && HasLines(b_, k_, n_)));
  }

  bool AddAdded(size_t operand, LibraryForm& form) const {
    const bool is_bias = IsVector(operand, n_);
    form.arrays.push_back(ArrayOf(is_bias ? Role::kBias : Role::kAddend, operand, m_, n_));
    return is_bias || HasLines(operand, m_, n_);
  }

  // The scales are single numbers, or else one for each row and one for each column.
  bool AddScales(size_t first, size_t count, LibraryForm& form) const {
    std::vector<size_t> operands(count);
    std::iota(operands.begin(), operands.end(), first);
    if (count == 2 && IsVector(operands[1], m_)) std::swap(operands[0], operands[1]);
    for (size_t i = 0; i < count; ++i) {
      form.arrays.push_back(ArrayOf(i == 0 ? Role::kScaleA : Role::kScaleB, operands[i], m_, n_));
    }
    return std::ranges::all_of(operands, [&](size_t each) { return MovingSides(each) == 0; }) ||
           (count == 2 && ConstInt(batch_.size) == 1 && IsVector(operands[0], m_) &&
            IsVector(operands[1], n_));
  }

 private:
  std::vector<Side> SidesOf(UOpSpan ranges) const {
    std::vector<Side> sides;
    for (const UOp& range : ranges) {
      Side& side = sides.emplace_back(Side{RangeEnd(range)});
      for (const StridedAddress& address : addresses_) {
        side.strides.push_back(address.Stride(range));
      }
    }
    return Joined(std::move(sides));
  }

  // Makes `side` the longest even part of `ranges`, and adds the other parts to the batch.
  bool TakeLongest(UOpSpan ranges, Side& side, std::vector<Side>& batch) const {
    std::vector<Side> parts = SidesOf(ranges);
    std::ranges::sort(parts, {}, [](const Side& part) { return part.size.vmax(); });
    side = parts.back();
    batch.insert(batch.end(), parts.begin(), parts.end() - 1);
    return parts.size() == 1 || side.size.vmax() >= kLeastRowsOfPart;
  }

  // Whether the operand has a contiguous line along `inner` for each index of `outer`, and no two
  // lines overlap.
  static bool HasLines(size_t operand, const Side& outer, const Side& inner) {
    return ConstInt(inner.strides[operand]) == 1 &&
           SizeIsAtLeast(outer.strides[operand], inner.size);
  }

  int MovingSides(size_t operand) const {
    int count = 0;
    for (const Side* side : {&batch_, &m_, &n_}) count += ConstInt(side->strides[operand]) != 0;
    return count;
  }

  bool IsVector(size_t operand, const Side& along) const {
    return ConstInt(along.strides[operand]) == 1 && MovingSides(operand) == 1;
  }

  StridedArray ArrayOf(Role role, size_t operand, const Side& rows, const Side& columns) const {
    StridedArray array = {role, buffers_[operand], addresses_[operand].offset()};
    for (const Side* side : {&batch_, &rows, &columns}) {
      array.dimensions.push_back({side->size, side->strides[operand]});
    }
    return array;
  }

  UOps buffers_;  // By operand.
  std::vector<StridedAddress> addresses_;
  Side batch_;
  Side m_;
  Side n_;
  Side k_;
  size_t a_ = kA;  // The factor that has m.
  size_t b_ = kB;
};

}  // namespace

std::optional<LibraryForm> ProductForm(const LargeContraction& contraction,
                                       const Epilogue& epilogue, const UOp& store) {
  ProductMatcher matcher;
  const auto add_scale = [&](const UOp& s) { return matcher.AddOperand(s, dtypes::kFloat32); };
  const size_t scales = epilogue.scales.size();
  LibraryForm form = {{.operation = LibraryCall::Operation::kProduct, .scale = epilogue.scale}};
  const bool matches = matcher.AddOperand(store, epilogue.type) &&
                       matcher.AddOperand(contraction.a, contraction.a_type) &&
                       matcher.AddOperand(contraction.b, contraction.b_type) &&
                       std::ranges::all_of(epilogue.scales, add_scale) &&
                       (!epilogue.added || matcher.AddOperand(epilogue.added, epilogue.type)) &&
                       matcher.FindSides(contraction) &&
                       matcher.AddMatrices(contraction.is_fp8(), form) &&
                       matcher.AddScales(kFirstOfEpilogue, scales, form) &&
                       (!epilogue.added || matcher.AddAdded(kFirstOfEpilogue + scales, form));
  // With fp8 factors and a float32 output, cuBLASLt wants a bias of 16 bits.
  const bool has_wide_bias =
      contraction.is_fp8() && epilogue.added && epilogue.type == dtypes::kFloat32;
  return matches && !has_wide_bias ? std::optional(std::move(form)) : std::nullopt;
}

}  // namespace uopd
