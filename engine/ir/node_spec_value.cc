#include "absl/container/flat_hash_set.h"
#include "engine/ir/accessors.h"
#include "engine/ir/node_spec.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/program/status_macros.h"

namespace uopd::node_spec {
namespace {

constexpr OpSet kOnBool = ops::kBitwise | ops::kComparison | ops::kReduce | OpSet{Op::kWhere};

absl::Status CheckAluType(Op op, DType type) {
  const auto refuse = [&](const char* needed) {
    return Invalid("needs ", needed, " operands, not ", type.ToString());
  };
  if (op == Op::kThreefry && type.scalar() != ScalarType::kUInt64) return refuse("uint64");
  if (ops::kFloatOnly.contains(op) && !type.is_float()) return refuse("float");
  if (ops::kIntOnly.contains(op) && !type.is_int()) return refuse("integer");
  if (ops::kBitwise.contains(op) && type.is_float()) return refuse("integer or bool");
  if (type.is_bool() && !kOnBool.contains(op)) return refuse("integer or float");
  return absl::OkStatus();
}

absl::Status CheckElementwise(Op op, UOpSpan operands) {
  UOpSpan shape;
  for (const UOp& operand : operands) {
    if (!IsValue(operand)) return Expected("an operand", "a value", operand);
    if (operand.shape().empty()) continue;
    if (shape.empty()) shape = operand.shape();
    if (!SameShape(shape, operand.shape())) {
      return Invalid("operands have shapes ", ShapeToString(shape), " and ",
                     ShapeToString(operand.shape()));
    }
  }
  if (!ops::kAlu.contains(op)) return absl::OkStatus();
  const DType type = operands.back().dtype().base();
  if (op == Op::kWhere) {
    const DType flags = dtypes::kBool.Vec(type.lanes());
    if (operands[0].dtype().base() != flags) {
      return Expected("the condition", flags.ToString(), operands[0]);
    }
    operands.remove_prefix(1);
  }
  for (const UOp& operand : operands) {
    if (operand.dtype().base() != type) {
      return Invalid("operands have types ", operand.dtype().base().ToString(), " and ",
                     type.ToString());
    }
  }
  return CheckAluType(op, type);
}

absl::Status CheckBind(const UOp& variable, const UOp& value) {
  if (!variable.is(Op::kDefineVar)) return Expected("the variable", "a DefineVar", variable);
  const std::optional<int64_t> number = ConstInt(value);
  if (!number || !value.dtype().is_int() || value.dtype().is_vector()) {
    return Expected("the value", "an integer Const", value);
  }
  if (*number < variable.vmin() || *number > variable.vmax()) {
    return Invalid(*number, " is outside the bounds of ", ToString(variable), ", ", variable.vmin(),
                   " to ", variable.vmax());
  }
  return absl::OkStatus();
}

absl::Status CheckLaneCount(int64_t lanes) {
  if (lanes >= 1 && lanes <= DType::kMaxLanes) return absl::OkStatus();
  return Invalid("a vector has 1 to ", DType::kMaxLanes, " lanes, not ", lanes);
}

// Vectorize, Cat and PtrCat.
absl::Status CheckJoin(Op op, UOpSpan parts) {
  int64_t lanes = 0;
  for (const UOp& part : parts) {
    if (op == Op::kPtrCat) {
      if (!part.dtype().is_ptr()) return Expected("each part", "a pointer", part);
    } else if (!IsElement(part) || (op == Op::kVectorize && part.dtype().is_vector())) {
      return Expected("each part", op == Op::kCat ? "a scalar or a vector" : "a scalar", part);
    }
    if (part.dtype().scalar() != parts[0].dtype().scalar()) {
      return Invalid("parts have types ", parts[0].dtype().ToString(), " and ",
                     part.dtype().ToString());
    }
    lanes += part.dtype().lanes();
  }
  return CheckLaneCount(lanes);
}

absl::Status CheckGep(const UOp& vector, const Ints& lanes) {
  if (!IsElement(vector) || !vector.dtype().is_vector()) {
    return Expected("the source", "a vector", vector);
  }
  for (int64_t lane : lanes) {
    if (lane < 0 || lane >= vector.dtype().lanes()) {
      return Invalid("lane ", lane, " is outside ", vector.dtype().ToString());
    }
  }
  return CheckLaneCount(std::ssize(lanes));
}

// Unroll and Contract.
absl::Status CheckUnrolledAxes(Op op, const UOp& value, const AxisSizes& axes) {
  if (!IsElement(value)) return Expected("the source", "a scalar or a vector", value);
  absl::flat_hash_set<int64_t> seen;
  int64_t count = 1;
  for (const AxisSize& axis : axes) {
    if (!seen.insert(axis.axis).second) return Invalid("axis ", axis.axis, " appears twice");
    UOPD_RETURN_IF_ERROR(CheckLaneCount(axis.size));
    UOPD_RETURN_IF_ERROR(CheckLaneCount(count *= axis.size));
  }
  if (op == Op::kContract) return CheckLaneCount(count * value.dtype().lanes());
  if (value.dtype().lanes() % count != 0) {
    return Invalid("the axes have ", count, " points, but the source has ", value.dtype().lanes(),
                   " lanes");
  }
  return absl::OkStatus();
}

absl::Status CheckWmma(UOpSpan operands, const WmmaArg& arg) {
  if (arg.m < 1 || arg.n < 1 || arg.k < 1 || arg.threads < 1) {
    return Invalid("m, n, k and threads must be positive");
  }
  const auto is_fp8 = [](ScalarType type) {
    return DType(type).is_float() && DType(type).bytes() == 1;
  };
  for (int i = 0; i < 3; ++i) {
    const ScalarType type = operands[i].dtype().scalar();
    // The second factor of an fp8 tile may be of another fp8 type.
    const bool mixes = i == 1 && is_fp8(type) && is_fp8(arg.input);
    if (!IsElement(operands[i]) || (type != (i < 2 ? arg.input : arg.output) && !mixes)) {
      return Expected("an operand", i < 2 ? "of the tile's input type" : "of its output type",
                      operands[i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckValueOperands(Op op, UOpSpan sources, const Arg& arg) {
  if (ops::kElementwise.contains(op)) return CheckElementwise(op, sources);
  switch (op) {
    case Op::kBind:
      return CheckBind(sources[0], sources[1]);
    case Op::kVectorize:
    case Op::kCat:
    case Op::kPtrCat:
      return CheckJoin(op, sources);
    case Op::kGep:
      return CheckGep(sources[0], std::get<Ints>(arg));
    case Op::kUnroll:
    case Op::kContract:
      return CheckUnrolledAxes(op, sources[0], std::get<AxisSizes>(arg));
    case Op::kWmma:
      return CheckWmma(sources, std::get<WmmaArg>(arg));
    default:
      return absl::OkStatus();
  }
}

}  // namespace uopd::node_spec
