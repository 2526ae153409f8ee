#ifndef UOPD_ENGINE_IR_DTYPE_H_
#define UOPD_ENGINE_IR_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace uopd {

// The numbers are the wire format's and never change.
enum class ScalarType : uint8_t {
  kVoid = 0,
  kBool = 1,  // One byte in memory, 0 or 1.
  kInt8 = 2,
  kUInt8 = 3,
  kInt16 = 4,
  kUInt16 = 5,
  kInt32 = 6,
  kUInt32 = 7,
  kInt64 = 8,
  kUInt64 = 9,
  kIndex = 10,  // Behaves as int64; narrowed where its bounds allow.
  kFloat8E4M3 = 11,
  kFloat8E5M2 = 12,
  kFloat8E4M3Fnuz = 13,
  kFloat8E5M2Fnuz = 14,
  kFloat16 = 15,
  kBFloat16 = 16,
  kFloat32 = 17,
  kFloat64 = 18,
};

enum class AddrSpace : uint8_t { kGlobal = 0, kLocal = 1, kReg = 2, kTexture = 3, kConstant = 4 };

// A scalar, a vector of scalars, or a pointer to either. A small value type.
class DType {
 public:
  static constexpr int kMaxLanes = 4096;

  constexpr DType() = default;
  constexpr explicit DType(ScalarType scalar) : scalar_(scalar) {}

  constexpr ScalarType scalar() const { return scalar_; }
  constexpr int lanes() const { return lanes_; }
  constexpr bool is_ptr() const { return is_ptr_; }
  constexpr AddrSpace addr_space() const { return space_; }
  // Elements behind a pointer, or -1 if unknown.
  constexpr int64_t ptr_size() const { return ptr_size_; }

  // These three are false for pointers. Index is an integer; bool is not.
  constexpr bool is_bool() const { return IsBetween(ScalarType::kBool, ScalarType::kBool); }
  constexpr bool is_int() const { return IsBetween(ScalarType::kInt8, ScalarType::kIndex); }
  constexpr bool is_float() const {
    return IsBetween(ScalarType::kFloat8E4M3, ScalarType::kFloat64);
  }
  constexpr bool is_unsigned() const { return is_int() && static_cast<int>(scalar_) % 2 == 1; }
  constexpr bool is_void() const { return IsBetween(ScalarType::kVoid, ScalarType::kVoid); }
  constexpr bool is_vector() const { return !is_ptr_ && lanes_ > 1; }

  // Of every lane together; for a pointer, of one element behind it.
  constexpr int bytes() const { return kScalarBytes[static_cast<int>(scalar_)] * lanes_; }

  // The same scalar type with `lanes` lanes.
  constexpr DType Vec(int lanes) const {
    DType result(scalar_);
    result.lanes_ = static_cast<uint16_t>(lanes);
    return result;
  }
  constexpr DType Ptr(int64_t size = -1, AddrSpace space = AddrSpace::kGlobal) const {
    DType result = base();
    result.is_ptr_ = true;
    result.ptr_size_ = size;
    result.space_ = space;
    return result;
  }
  // What a pointer points to; any other type is its own.
  constexpr DType base() const { return Vec(lanes_); }

  // Such as "float32", "float32x4" or "ptr<float32, 1024, local>".
  std::string ToString() const;

  friend constexpr bool operator==(const DType&, const DType&) = default;

  template <typename H>
  friend H AbslHashValue(H state, const DType& type) {
    return H::combine(std::move(state), type.ptr_size_, type.lanes_, type.scalar_, type.space_,
                      type.is_ptr_);
  }

 private:
  static constexpr uint8_t kScalarBytes[] = {0, 1, 1, 1, 2, 2, 4, 4, 8, 8,
                                             8, 1, 1, 1, 1, 2, 2, 4, 8};

  constexpr bool IsBetween(ScalarType first, ScalarType last) const {
    return !is_ptr_ && scalar_ >= first && scalar_ <= last;
  }

  int64_t ptr_size_ = -1;
  uint16_t lanes_ = 1;
  ScalarType scalar_ = ScalarType::kVoid;
  AddrSpace space_ = AddrSpace::kGlobal;
  bool is_ptr_ = false;
};

namespace dtypes {
inline constexpr DType kVoid(ScalarType::kVoid);
inline constexpr DType kBool(ScalarType::kBool);
inline constexpr DType kInt8(ScalarType::kInt8);
inline constexpr DType kUInt8(ScalarType::kUInt8);
inline constexpr DType kInt16(ScalarType::kInt16);
inline constexpr DType kUInt16(ScalarType::kUInt16);
inline constexpr DType kInt32(ScalarType::kInt32);
inline constexpr DType kUInt32(ScalarType::kUInt32);
inline constexpr DType kInt64(ScalarType::kInt64);
inline constexpr DType kUInt64(ScalarType::kUInt64);
inline constexpr DType kIndex(ScalarType::kIndex);
inline constexpr DType kFloat8E4M3(ScalarType::kFloat8E4M3);
inline constexpr DType kFloat8E5M2(ScalarType::kFloat8E5M2);
inline constexpr DType kFloat8E4M3Fnuz(ScalarType::kFloat8E4M3Fnuz);
inline constexpr DType kFloat8E5M2Fnuz(ScalarType::kFloat8E5M2Fnuz);
inline constexpr DType kFloat16(ScalarType::kFloat16);
inline constexpr DType kBFloat16(ScalarType::kBFloat16);
inline constexpr DType kFloat32(ScalarType::kFloat32);
inline constexpr DType kFloat64(ScalarType::kFloat64);
}  // namespace dtypes

absl::string_view ScalarTypeName(ScalarType type);
std::optional<ScalarType> ScalarTypeFromName(absl::string_view name);
absl::string_view AddrSpaceName(AddrSpace space);

// The narrowest type that all of `types` promote to: bool < integers < floats. Index counts as
// int64, and a scalar widens to a vector's lanes. None for void, pointers or unequal vectors.
std::optional<DType> LeastUpperDType(absl::Span<const DType> types);

// Whether every value of `from` is exactly a value of `to`.
bool CastIsLossless(ScalarType from, ScalarType to);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_DTYPE_H_
