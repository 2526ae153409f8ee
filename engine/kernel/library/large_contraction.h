#ifndef UOPD_ENGINE_KERNEL_LIBRARY_LARGE_CONTRACTION_H_
#define UOPD_ENGINE_KERNEL_LIBRARY_LARGE_CONTRACTION_H_

#include <optional>

#include "engine/ir/uop.h"
#include "engine/kernel/families/contraction.h"

namespace uopd {

// What a library can do to a sum before it stores it:
//   cast(sum * scale * scales... + added)
struct Epilogue {
  double scale = 1;
  UOps scales;  // Only for fp8 factors: at most two, which the library loads as float32.
  UOp added;    // Null for none. Every value of its type is one of `type`.
  DType type;   // Of the result.
};

// A contraction of floats that is large enough to be worth a library call. Its factors come without
// the casts that only widen them.
struct LargeContraction : family::Factors {
  // None unless `reduce`, computed for each point of `ranges`, is one.
  static std::optional<LargeContraction> Find(const UOp& reduce, UOpSpan ranges);

  // The types in which the library must be given the factors. They differ only for fp8.
  DType a_type;
  DType b_type;
  DType sum_type;

  bool is_fp8() const { return a_type.bytes() == 1; }
  LargeContraction Transposed() const { return {Factors::Transposed(), b_type, a_type, sum_type}; }

  // None unless `value` is `sum` with an epilogue that the libraries have for these types.
  std::optional<Epilogue> EpilogueOf(const UOp& value, const UOp& sum) const;
};

// `value` without the casts between floats that lose nothing.
UOp WithoutWidening(UOp value);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_LIBRARY_LARGE_CONTRACTION_H_
