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
  int32_t device = 0;       // Of a graph's own Param: the number of the device that holds it.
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

// An unrolled axis. In a list, the last axis varies fastest across lanes.
struct AxisSize {
  int64_t axis = 0;
  int64_t size = 0;
  friend bool operator==(const AxisSize&, const AxisSize&) = default;
};
using AxisSizes = std::vector<AxisSize>;

// A tensor-core product of an m x k matrix and a k x n one, shared by `threads` threads.
struct WmmaArg {
  int32_t m = 0;
  int32_t n = 0;
  int32_t k = 0;
  int32_t threads = 0;
  ScalarType input = ScalarType::kVoid;
  ScalarType output = ScalarType::kVoid;
  AxisSizes upcast_axes;  // The lanes of the result that each thread holds.
  friend bool operator==(const WmmaArg&, const WmmaArg&) = default;
};

using Arg =
    std::variant<std::monostate, Scalar, Scalars, int64_t, Ints, std::string, ParamArg, VarArg,
                 RangeArg, ReduceArg, ViewArg, Hints, AddrSpace, AxisSizes, WmmaArg>;

// Arg's alternatives, in order.
enum class ArgKind : uint8_t {
  kNone,
  kScalar,
  kScalars,
  kInt,
  kInts,
  kString,
  kParam,
  kVar,
  kRange,
  kReduce,
  kView,
  kHints,
  kAddrSpace,
  kAxisSizes,
  kWmma,
};

inline ArgKind KindOf(const Arg& arg) { return static_cast<ArgKind>(arg.index()); }

// A mark that makes a node distinct from its untagged twin. Absent and empty differ.
using Tag = std::variant<std::monostate, Ints, std::string>;

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_ARG_H_
