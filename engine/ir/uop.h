#ifndef UOPD_ENGINE_IR_UOP_H_
#define UOPD_ENGINE_IR_UOP_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "engine/ir/arg.h"
#include "engine/ir/dtype.h"
#include "engine/ir/op.h"

namespace uopd {

class UOp;
using UOps = std::vector<UOp>;
using UOpSpan = absl::Span<const UOp>;
using MaybeUOp = std::optional<UOp>;

// A counted handle to an immutable, interned node: equal structure is equal identity. Thread-safe.
// Shape and bounds are computed when a node is made, so every accessor is O(1).
class UOp {
 public:
  UOp() = default;  // Null.

  // Unchecked, and folds nothing.
  static UOp Make(Op op, DType dtype, UOpSpan sources = {}, Arg arg = {});

  explicit operator bool() const;
  Op op() const;
  bool is(Op op) const;
  DType dtype() const;
  UOpSpan sources() const;
  const UOp& source(int i) const;
  const Arg& arg() const;
  template <typename T>
  const T& arg_as() const {
    return std::get<T>(arg());
  }
  uint64_t content_hash() const;

  // Index scalars. Empty for scalars, vectors and effects.
  UOpSpan shape() const;

  // Inclusive bounds over every lane of an integer or bool value, allowing for wrap-around; all of
  // int64 where nothing narrower is known or the value may not fit in one.
  int64_t vmin() const;
  int64_t vmax() const;

  // The same op, payload and tag on other sources.
  UOp WithSources(UOpSpan sources) const;

  friend bool operator==(const UOp& a, const UOp& b);  // Identity. Also hashable by absl::Hash.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_UOP_H_
