#ifndef UOPD_ENGINE_IR_ARG_H_
#define UOPD_ENGINE_IR_ARG_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "engine/ir/axis_type.h"
#include "engine/ir/dtype.h"
#include "engine/ir/op.h"
#include "engine/ir/scalar.h"

namespace uopd {

using Ints = std::vector<int64_t>;
using Scalars = std::vector<Scalar>;

// The element type and count are in the node's pointer dtype.
struct ParamArg {
  int32_t slot = 0;
  int32_t alias_group = 0;  // Parameters with the same nonzero group may overlap.
  friend bool operator==(const ParamArg&, const ParamArg&) = default;
};

struct VarArg {
  std::string name;   // Empty once canonicalized.
  int32_t slot = -1;  // Its position among the launch's variables; -1 lets canonicalization choose.
  int64_t min = 0;
  int64_t max = 0;
  friend bool operator==(const VarArg&, const VarArg&) = default;
};

struct RangeArg {
  int64_t id = 0;
  AxisType type = AxisType::kLoop;
  friend bool operator==(const RangeArg&, const RangeArg&) = default;
};

struct ReduceArg {
  Op op = Op::kAdd;
  Ints axes;  // ReduceAxis only; ascending.
  friend bool operator==(const ReduceArg&, const ReduceArg&) = default;
};

// In elements.
struct ViewArg {
  int64_t size = 0;
  int64_t offset = 0;
  friend bool operator==(const ViewArg&, const ViewArg&) = default;
};

// One optimization step asked of the kernel that stores a Contiguous.
struct Hint {
  std::string step;
  int64_t amount = 0;
  friend bool operator==(const Hint&, const Hint&) = default;
};
using Hints = std::vector<Hint>;

using Arg = std::variant<std::monostate, Scalar, Scalars, int64_t, Ints, std::string, ParamArg,
                         VarArg, RangeArg, ReduceArg, ViewArg, Hints, AddrSpace>;

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_ARG_H_
