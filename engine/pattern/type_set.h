#ifndef UOPD_ENGINE_PATTERN_TYPE_SET_H_
#define UOPD_ENGINE_PATTERN_TYPE_SET_H_

#include <cstdint>

#include "engine/ir/dtype.h"

namespace uopd {

// A set of types, in one word. It tells types apart only by their scalar type and by whether they
// are scalars, vectors or pointers.
class TypeSet {
 public:
  constexpr TypeSet() = default;
  static constexpr TypeSet All() { return TypeSet(~uint64_t{0}); }

  // The types that pass `test`, which is asked about one vector and one pointer per scalar type.
  template <typename Test>
  static TypeSet Passing(const Test& test) {
    TypeSet set;
    for (int number = 0; number <= static_cast<int>(kLastScalar); ++number) {
      const DType scalar(static_cast<ScalarType>(number));
      for (const DType type : {scalar, scalar.Vec(2), scalar.Ptr()}) {
        if (test(type)) set.bits_ |= Bit(type);
      }
    }
    return set;
  }

  constexpr bool contains(DType type) const { return (bits_ & Bit(type)) != 0; }
  constexpr bool empty() const { return bits_ == 0; }

  friend constexpr TypeSet operator|(TypeSet a, TypeSet b) { return TypeSet(a.bits_ | b.bits_); }
  friend constexpr TypeSet operator&(TypeSet a, TypeSet b) { return TypeSet(a.bits_ & b.bits_); }

 private:
  static constexpr ScalarType kLastScalar = ScalarType::kFloat64;
  static_assert(3 * (static_cast<int>(kLastScalar) + 1) <= 64);

  constexpr explicit TypeSet(uint64_t bits) : bits_(bits) {}
  static constexpr uint64_t Bit(DType type) {
    const int form = type.is_ptr() ? 2 : static_cast<int>(type.lanes() > 1);
    return uint64_t{1} << (3 * static_cast<int>(type.scalar()) + form);
  }

  uint64_t bits_ = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_TYPE_SET_H_
