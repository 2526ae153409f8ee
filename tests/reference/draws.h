#ifndef UOPD_TESTS_REFERENCE_DRAWS_H_
#define UOPD_TESTS_REFERENCE_DRAWS_H_

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include "engine/ir/arg.h"
#include "engine/ir/dtype.h"

namespace uopd::reference {

// Random choices that depend only on the seed, whatever the standard library.
class Draws {
 public:
  explicit Draws(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  // Inclusive.
  int64_t Between(int64_t min, int64_t max) {
    return min + static_cast<int64_t>(Bits() % static_cast<uint64_t>(max - min + 1));
  }
  size_t Below(size_t count) { return Bits() % count; }
  bool Percent(int chance) { return Between(0, 99) < chance; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

  Ints Permutation(size_t count);

  // Any type that a tensor can have.
  DType Type();
  // Mostly small values, whose sums and products are exact. Some draws also have the type's
  // extremes, or arbitrary bits.
  Scalars Values(DType type, int64_t count);
  // At or near a limit of the type.
  Scalar Extreme(DType type);

 private:
  std::mt19937_64 engine_;
};

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_DRAWS_H_
