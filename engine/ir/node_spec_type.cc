#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/bounds.h"
#include "engine/ir/build_value.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/node_spec.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/ir/verify.h"
#include "engine/program/program.h"
#include "engine/program/status_macros.h"

namespace uopd::node_spec {
namespace {

absl::Status WrongType(absl::string_view expected, DType dtype) {
  return Invalid("the type must be ", expected, ", not ", dtype.ToString());
}

absl::Status CheckValueType(DType dtype) {
  if (!dtype.is_ptr() && !dtype.is_void()) return absl::OkStatus();
  return WrongType("a scalar or a vector", dtype);
}

absl::Status CheckConstants(DType dtype, absl::Span<const Scalar> values) {
  UOPD_RETURN_IF_ERROR(CheckValueType(dtype));
  for (const Scalar& value : values) {
    if (Normalize(value, dtype.scalar()) != value) {
      return Invalid(value.ToString(), " is not a value of ", ScalarTypeName(dtype.scalar()));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSlot(int32_t slot) {
  if (slot >= 0 && slot < kMaxSlots) return absl::OkStatus();
  return Invalid("a slot is 0 to ", kMaxSlots - 1, ", not ", slot);
}

absl::Status CheckBinary(DType dtype, const std::string& bytes) {
  if (dtype.ptr_size() * dtype.bytes() != std::ssize(bytes)) {
    return Invalid(bytes.size(), " bytes are not ", dtype.ptr_size(), " elements of ",
                   dtype.base().ToString());
  }
  if (dtype.base().is_bool() && std::ranges::any_of(bytes, [](uint8_t b) { return b > 1; })) {
    return Invalid("a bool's byte is 0 or 1");
  }
  return absl::OkStatus();
}

absl::Status CheckStorage(Op op, DType dtype, const Arg& arg) {
  AddrSpace space = AddrSpace::kGlobal;
  if (op == Op::kDefineLocal) space = AddrSpace::kLocal;
  if (op == Op::kDefineReg) space = AddrSpace::kReg;
  const bool is_read_only = op == Op::kParam && dtype.addr_space() >= AddrSpace::kTexture;
  if (!dtype.is_ptr() || dtype.ptr_size() < 0 || (dtype.addr_space() != space && !is_read_only)) {
    return WrongType(absl::StrCat("a ", AddrSpaceName(space), " pointer with a size"), dtype);
  }
  if (op == Op::kDefineReg) return absl::OkStatus();
  if (dtype.scalar() == ScalarType::kVoid || dtype.lanes() != 1) {
    return WrongType("a pointer to scalars", dtype);
  }
  if (op == Op::kBinary) return CheckBinary(dtype, std::get<std::string>(arg));
  if (op == Op::kBuffer && std::get<int64_t>(arg) != dtype.ptr_size()) {
    return Invalid("has size ", std::get<int64_t>(arg), " but type ", dtype.ToString());
  }
  if (op != Op::kParam && op != Op::kRefparam) return absl::OkStatus();
  const auto& parameter = std::get<ParamArg>(arg);
  if (parameter.device < 0 || parameter.device >= kMaxDevices) {
    return Invalid("a device's number is from 0 to ", kMaxDevices - 1, ", not ", parameter.device);
  }
  return CheckSlot(parameter.slot);
}

absl::Status CheckVariable(DType dtype, const VarArg& variable) {
  if (!dtype.is_int() || dtype.is_vector()) return WrongType("an integer scalar", dtype);
  const Bounds all = TypeBounds(dtype);
  if (variable.min > variable.max || variable.min < (dtype.is_unsigned() ? 0 : all.min) ||
      variable.max > all.max) {
    return Invalid(variable.min, " to ", variable.max, " is not a range of ", dtype.ToString());
  }
  return variable.slot == -1 ? absl::OkStatus() : CheckSlot(variable.slot);
}

absl::Status CheckBitcast(DType to, const UOp& source) {
  UOPD_RETURN_IF_ERROR(CheckValueType(to));
  const DType from = source.dtype().base();
  if (to.is_bool() && !from.is_bool()) return Invalid("a bool has no such bits; use Cast");
  if (source.shape().empty() ? from.bytes() != to.bytes() : to.is_vector()) {
    return Invalid("cannot view ", Describe(source), " as ", to.ToString());
  }
  if (from.bytes() == to.bytes()) return absl::OkStatus();
  const std::optional<int64_t> last = ConstInt(source.shape().back());
  if (last && to.bytes() > from.bytes() && *last % (to.bytes() / from.bytes()) != 0) {
    return Invalid("the last axis of ", Describe(source), " is not a whole number of ",
                   to.ToString());
  }
  int64_t count = std::max(from.bytes() / to.bytes(), 1);
  for (const UOp& dimension : source.shape()) {
    if (__builtin_mul_overflow(count, std::max<int64_t>(dimension.vmax(), 1), &count) ||
        count > kMaxTensorElements) {
      return Invalid("the result may have more than 2^60 elements");
    }
  }
  return absl::OkStatus();
}

// Whether a value of `type` can be loaded from or stored to `address`.
absl::Status CheckAccess(const UOp& address, DType type) {
  const DType element = address.dtype().base();
  const bool is_untyped = element.scalar() == ScalarType::kVoid;
  bool fits = is_untyped || (type.scalar() == element.scalar() &&
                             (element.lanes() == 1 || element.lanes() == type.lanes()));
  if (address.is(Op::kIndex)) {
    for (const UOp& operand : address.sources().subspan(1)) {
      fits &= !operand.dtype().is_vector() || operand.dtype().lanes() == type.lanes();
    }
  }
  if (fits) return absl::OkStatus();
  return Invalid("cannot access ", ToString(address, 200), ", a ", address.dtype().ToString(),
                 ", as ", type.ToString());
}

absl::Status CheckLoad(DType dtype, UOpSpan sources) {
  UOPD_RETURN_IF_ERROR(CheckValueType(dtype));
  if (sources.size() > 1 && sources[1].dtype() != dtype) {
    return Expected("the alternative", dtype.ToString(), sources[1]);
  }
  return CheckAccess(sources[0], dtype);
}

}  // namespace

absl::Status CheckType(Op op, DType dtype, UOpSpan sources, const Arg& arg) {
  switch (op) {
    case Op::kConst:
      return CheckConstants(dtype, {std::get<Scalar>(arg)});
    case Op::kVConst: {
      const auto& values = std::get<Scalars>(arg);
      if (std::ssize(values) == dtype.lanes()) return CheckConstants(dtype, values);
      return Invalid("has ", values.size(), " values for type ", dtype.ToString());
    }
    case Op::kParam:
    case Op::kRefparam:
    case Op::kBuffer:
    case Op::kAlloc:
    case Op::kBinary:
    case Op::kDefineLocal:
    case Op::kDefineReg:
      return CheckStorage(op, dtype, arg);
    case Op::kDefineVar:
      return CheckVariable(dtype, std::get<VarArg>(arg));
    case Op::kIota:
      return dtype.is_int() && !dtype.is_vector() ? absl::OkStatus()
                                                  : WrongType("an integer scalar", dtype);
    case Op::kCast:
      UOPD_RETURN_IF_ERROR(CheckValueType(dtype));
      return dtype.lanes() == sources[0].dtype().lanes()
                 ? absl::OkStatus()
                 : Invalid("cannot change the lanes of ", Describe(sources[0]));
    case Op::kBitcast:
      return CheckBitcast(dtype, sources[0]);
    case Op::kLoad:
      return CheckLoad(dtype, sources);
    case Op::kCustom:
    case Op::kCustomi:
      return dtype.is_ptr() ? WrongType("void, a scalar or a vector", dtype) : absl::OkStatus();
    case Op::kStore:
      UOPD_RETURN_IF_ERROR(CheckAccess(sources[0], sources[1].dtype()));
      break;
    case Op::kIndex:
      if (dtype == sources[0].dtype().base()) return absl::OkStatus();
      break;
    default:
      break;
  }
  const DType derived = *DeriveDType(op, sources, arg);
  return dtype == derived ? absl::OkStatus() : WrongType(derived.ToString(), dtype);
}

}  // namespace uopd::node_spec
