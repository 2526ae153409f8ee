#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "engine/ir/accessors.h"
#include "engine/ir/node_spec.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"

namespace uopd::node_spec {
namespace {

bool IsBuffer(const UOp& u) { return u.dtype().is_ptr() && !u.shape().empty(); }

bool IsScalarOf(const UOp& u, DType type) { return IsElement(u) && u.dtype() == type; }

absl::Status CheckRanges(UOpSpan ranges) {
  absl::flat_hash_set<const void*> seen;
  for (const UOp& range : ranges) {
    if (!range.is(Op::kRange)) return Expected("each range", "a Range", range);
    if (!seen.insert(range.id()).second) return Invalid(ToString(range), " appears twice");
  }
  return absl::OkStatus();
}

absl::Status CheckLoopEnd(const UOp& end) {
  if (!IsScalarOf(end, dtypes::kIndex)) return Expected("the end", "an index scalar", end);
  if (end.vmax() < 0) return Invalid("the end is negative: ", ToString(end, 80));
  return absl::OkStatus();
}

absl::Status CheckView(const UOp& buffer, const ViewArg& view) {
  if (!IsBuffer(buffer) || buffer.shape().size() != 1) {
    return Expected("the source", "a buffer", buffer);
  }
  const int64_t size = buffer.dtype().ptr_size();
  if (view.size < 0 || view.offset < 0 || view.size > size || view.offset > size - view.size) {
    return Invalid(view.size, " elements at offset ", view.offset, " do not fit in ", size);
  }
  return absl::OkStatus();
}

absl::Status CheckIndex(UOpSpan sources) {
  const UOp& buffer = sources[0];
  if (!buffer.dtype().is_ptr()) return Expected("the buffer", "a pointer", buffer);
  UOpSpan indices = sources.subspan(1);
  if (!indices.empty() && indices.back().dtype().is_bool()) {
    if (!IsElement(indices.back())) {
      return Expected("the gate", "a scalar or a vector", indices.back());
    }
    indices.remove_suffix(1);
  }
  int lanes = 1;
  for (const UOp& index : indices) {
    if (!IsElement(index) || index.dtype().scalar() != ScalarType::kIndex) {
      return Expected("each index", "of type index", index);
    }
    if (lanes != 1 && index.dtype().is_vector() && index.dtype().lanes() != lanes) {
      return Invalid("indices have ", lanes, " and ", index.dtype().lanes(), " lanes");
    }
    lanes = std::max(lanes, index.dtype().lanes());
  }
  if (indices.size() != 1 && indices.size() != buffer.shape().size()) {
    return Invalid("has ", indices.size(), " indices for shape ", ShapeToString(buffer.shape()));
  }
  return absl::OkStatus();
}

absl::Status CheckAddress(const UOp& address) {
  if (address.is({Op::kIndex, Op::kPointerIndex, Op::kPtrCat})) return absl::OkStatus();
  return Expected("the address", "an Index", address);
}

absl::Status CheckElement(const UOp& value) {
  if (IsElement(value)) return absl::OkStatus();
  return Expected("the value", "a scalar or a vector", value);
}

absl::Status CheckBufferize(UOpSpan sources, AddrSpace space) {
  if (space > AddrSpace::kConstant) {
    return Invalid("no address space has number ", static_cast<int>(space));
  }
  if (sources.size() > kMaxRank) return Invalid("has too many ranges");
  int64_t count = 1;
  for (const UOp& range : sources.subspan(1)) {
    if (range.is(Op::kRange) &&
        (__builtin_mul_overflow(count, std::max<int64_t>(RangeEnd(range).vmax(), 1), &count) ||
         count > kMaxBufferElements)) {
      return Invalid("may have more than 2^48 elements");
    }
  }
  UOPD_RETURN_IF_ERROR(CheckElement(sources[0]));
  return CheckRanges(sources.subspan(1));
}

absl::Status CheckArguments(UOpSpan arguments) {
  for (const UOp& argument : arguments) {
    if (!IsValue(argument)) return Expected("each argument", "a buffer or a tensor", argument);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckKernelOperands(Op op, UOpSpan sources, const Arg& arg) {
  switch (op) {
    case Op::kBuffer:
      if (!sources[0].is(Op::kUnique)) return Expected("the identity", "a Unique", sources[0]);
      if (!sources[1].is(Op::kDevice)) return Expected("the device", "a Device", sources[1]);
      return absl::OkStatus();
    case Op::kBufferView:
      return CheckView(sources[0], std::get<ViewArg>(arg));
    case Op::kGetaddr:
      return sources[0].dtype().is_ptr() ? absl::OkStatus()
                                         : Expected("the source", "a buffer", sources[0]);
    case Op::kRange:
      if (const AxisType type = std::get<RangeArg>(arg).type; type > AxisType::kPlaceholder) {
        return Invalid("no axis type has number ", static_cast<int>(type));
      }
      return CheckLoopEnd(sources[0]);
    case Op::kSpecial:
      return CheckLoopEnd(sources[0]);
    case Op::kEnd:
      return CheckRanges(sources.subspan(1));
    case Op::kIf:
      return IsScalarOf(sources[0], dtypes::kBool)
                 ? absl::OkStatus()
                 : Expected("the condition", "a bool scalar", sources[0]);
    case Op::kEndIf:
      return sources[0].is(Op::kIf) ? absl::OkStatus()
                                    : Expected("the source", "an If", sources[0]);
    case Op::kAfter:
      return sources[0].is({Op::kRange, Op::kEnd, Op::kIndex})
                 ? Expected("the first source", "a buffer or a value", sources[0])
                 : absl::OkStatus();
    case Op::kReduce:
    case Op::kScan:
      UOPD_RETURN_IF_ERROR(CheckReduction(std::get<ReduceArg>(arg), /*has_axes=*/false));
      UOPD_RETURN_IF_ERROR(CheckElement(sources[0]));
      return CheckRanges(sources.subspan(1));
    case Op::kBufferize:
      return CheckBufferize(sources, std::get<AddrSpace>(arg));
    case Op::kIndex:
      return CheckIndex(sources);
    case Op::kPointerIndex:
      if (!sources[0].dtype().is_ptr()) return Expected("the base", "a pointer", sources[0]);
      return IsScalarOf(sources[1], dtypes::kIndex)
                 ? absl::OkStatus()
                 : Expected("the offset", "an index scalar", sources[1]);
    case Op::kLoad:
      UOPD_RETURN_IF_ERROR(CheckAddress(sources[0]));
      return sources.size() > 1 ? CheckElement(sources[1]) : absl::OkStatus();
    case Op::kStore:
      UOPD_RETURN_IF_ERROR(CheckAddress(sources[0]));
      UOPD_RETURN_IF_ERROR(CheckElement(sources[1]));
      return CheckRanges(sources.subspan(2));
    case Op::kKernel:
      if (!sources[0].is(Op::kSink)) return Expected("the body", "a Sink", sources[0]);
      return CheckArguments(sources.subspan(1));
    case Op::kCall:
      if (!sources[0].is(Op::kSink) && !IsValue(sources[0])) {
        return Expected("the body", "a Sink or a value", sources[0]);
      }
      return CheckArguments(sources.subspan(1));
    default:
      return absl::OkStatus();
  }
}

}  // namespace uopd::node_spec
