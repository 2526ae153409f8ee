#ifndef UOPD_ENGINE_IR_DTYPE_H_
#define UOPD_ENGINE_IR_DTYPE_H_

#include <cstdint>
#include <string>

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
  constexpr DType() = default;
  constexpr explicit DType(ScalarType scalar) : scalar_(scalar) {}

  constexpr ScalarType scalar() const { return scalar_; }
  constexpr int lanes() const { return lanes_; }
  constexpr bool is_ptr() const { return is_ptr_; }
  constexpr AddrSpace addr_space() const { return space_; }
  // Elements behind a pointer, or -1 if unknown.
  constexpr int64_t ptr_size() const { return ptr_size_; }

  // These three are false for pointers. Index is an integer; bool is not.
  bool is_bool() const;
  bool is_int() const;
  bool is_float() const;
  bool is_unsigned() const;
  int bytes() const;

  // The same scalar type with `lanes` lanes.
  DType Vec(int lanes) const;
  DType Ptr(int64_t size = -1, AddrSpace space = AddrSpace::kGlobal) const;
  // What a pointer points to; any other type is its own.
  DType base() const;

  std::string ToString() const;

  friend constexpr bool operator==(const DType&, const DType&) = default;

 private:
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
inline constexpr DType kFloat16(ScalarType::kFloat16);
inline constexpr DType kBFloat16(ScalarType::kBFloat16);
inline constexpr DType kFloat32(ScalarType::kFloat32);
inline constexpr DType kFloat64(ScalarType::kFloat64);
}  // namespace dtypes

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_DTYPE_H_
