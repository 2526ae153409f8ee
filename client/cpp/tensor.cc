#include "client/cpp/tensor.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cpp/tensor_storage.h"
#include "engine/ir/checked.h"
#include "engine/ir/shape.h"
#include "engine/ir/verify.h"

namespace uopd::client {
namespace {

Ints ShapeOf(const UOp& x) { return ConstantShape(x.shape()).value_or(Ints()); }

Ints AllAxes(const UOp& x) {
  Ints axes(x.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

absl::StatusOr<Ints> NormalizeAxes(const UOp& x, Ints axes) {
  const int64_t rank = std::ssize(x.shape());
  for (int64_t& axis : axes) {
    if (axis < -rank || axis >= rank) {
      return absl::InvalidArgumentError(
          absl::StrCat("a tensor of rank ", rank, " has no axis ", axis));
    }
    if (axis < 0) axis += rank;
  }
  return axes;
}

absl::Status CheckElementType(DType dtype) {
  if (!dtype.is_vector() && (dtype.is_bool() || dtype.is_int() || dtype.is_float())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("a tensor can't have elements of type " + dtype.ToString());
}

absl::Status BroadcastTogether(UOp& a, UOp& b) {
  UOPD_ASSIGN_OR_RETURN(const UOps shape, BroadcastShapes(a.shape(), b.shape()));
  UOPD_ASSIGN_OR_RETURN(a, TryBroadcastTo(a, shape));
  UOPD_ASSIGN_OR_RETURN(b, TryBroadcastTo(b, shape));
  return absl::OkStatus();
}

DType AccumulatorOf(DType dtype) {
  if (dtype.is_float()) return dtype.bytes() < 4 ? dtypes::kFloat32 : dtype;
  return dtype.is_unsigned() ? dtypes::kUInt64 : dtypes::kInt64;
}

}  // namespace

Tensor Tensor::FromBytes(std::shared_ptr<Session> session, DType dtype, absl::string_view bytes,
                         const Ints& shape) {
  const auto upload = [&](const UOp& /*zero*/) -> absl::StatusOr<UOp> {
    if (bytes.size() % dtype.bytes() == 0) return UploadLeaf(*session, dtype, bytes);
    return absl::InvalidArgumentError(
        absl::StrCat(bytes.size(), " bytes are not a whole number of ", dtype.ToString()));
  };
  return Full(session, {}, 0, dtype).Then(upload).Reshape(shape);
}

Tensor Tensor::Full(std::shared_ptr<Session> session, const Ints& shape, const Scalar& value,
                    DType dtype) {
  if (session == nullptr) return {nullptr, absl::InvalidArgumentError("a tensor needs a session")};
  if (absl::Status status = CheckElementType(dtype); !status.ok()) return {nullptr, status};
  return {std::move(session), TryBroadcastTo(Const(dtype, value), shape)};
}

Tensor Tensor::Arange(std::shared_ptr<Session> session, int64_t length, DType dtype) {
  const auto count = [&](const UOp& /*zero*/) {
    return TryMake(Op::kIota, dtypes::kInt64, {IndexConst(length)});
  };
  return Full(std::move(session), {}, 0).Then(count).Cast(dtype);
}

Ints Tensor::shape() const { return node_.ok() ? ShapeOf(*node_) : Ints(); }

DType Tensor::dtype() const { return node_.ok() ? node_->dtype().base() : dtypes::kVoid; }

Tensor Tensor::Reshape(Ints shape) const {
  return Then([&](const UOp& x) {
    if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
      *open = MaxElementCount(x.shape()).value_or(0);
      for (const int64_t& size : shape) *open /= &size == &*open ? 1 : std::max<int64_t>(size, 1);
    }
    return TryReshape(x, shape);
  });
}

Tensor Tensor::Expand(const Ints& shape) const {
  return Then([&](const UOp& x) { return TryBroadcastTo(x, shape); });
}

Tensor Tensor::Permute(const Ints& order) const {
  return Then([&](const UOp& x) -> absl::StatusOr<UOp> {
    UOPD_ASSIGN_OR_RETURN(Ints axes, NormalizeAxes(x, order));
    return TryPermute(x, std::move(axes));
  });
}

Tensor Tensor::Transpose(int64_t first, int64_t second) const {
  return Then([&](const UOp& x) -> absl::StatusOr<UOp> {
    UOPD_ASSIGN_OR_RETURN(const Ints swapped, NormalizeAxes(x, {first, second}));
    Ints order = AllAxes(x);
    std::swap(order[swapped[0]], order[swapped[1]]);
    return TryPermute(x, std::move(order));
  });
}

Tensor Tensor::Slice(int64_t axis, int64_t begin, int64_t end) const {
  return Then([&](const UOp& x) -> absl::StatusOr<UOp> {
    UOPD_ASSIGN_OR_RETURN(const Ints axes, NormalizeAxes(x, {axis}));
    Extents kept;
    for (const int64_t size : ShapeOf(x)) kept.emplace_back(0, size);
    kept[axes[0]] = {begin, end};
    return TryShrink(x, kept);
  });
}

Tensor Tensor::Cast(DType dtype) const {
  return Then([&](const UOp& x) -> absl::StatusOr<UOp> {
    UOPD_RETURN_IF_ERROR(CheckElementType(dtype));
    return uopd::Cast(x, dtype);
  });
}

Tensor Tensor::Apply(Op op) const {
  return Then([&](const UOp& x) { return TryUnary(op, x); });
}

Tensor Tensor::Apply(Op op, const Tensor& other) const {
  const Tensor left = op == Op::kFdiv && !other.dtype().is_float() ? AsFloat() : *this;
  return left.Then(other, [&](UOp a, UOp b) -> absl::StatusOr<UOp> {
    UOPD_RETURN_IF_ERROR(BroadcastTogether(a, b));
    return TryBinary(op, a, b);
  });
}

Tensor Tensor::Where(const Tensor& if_true, const Tensor& if_false) const {
  // The sum has both arms' errors and their common shape.
  return Then(if_true + if_false, [&](UOp condition, UOp sum) -> absl::StatusOr<UOp> {
    UOPD_RETURN_IF_ERROR(BroadcastTogether(condition, sum));
    UOPD_ASSIGN_OR_RETURN(const UOp a, TryBroadcastTo(*if_true.node_, sum.shape()));
    UOPD_ASSIGN_OR_RETURN(const UOp b, TryBroadcastTo(*if_false.node_, sum.shape()));
    return TryWhere(condition, a, b);
  });
}

Tensor Tensor::Sum(const Ints& axes, bool keep_axes) const {
  const Tensor sum = Cast(AccumulatorOf(dtype())).Reduce(Op::kAdd, axes, keep_axes);
  return dtype().is_float() ? sum.Cast(dtype()) : sum;
}

Tensor Tensor::Mean(const Ints& axes, bool keep_axes) const {
  const Tensor x = AsFloat();
  Tensor sum = x.Cast(AccumulatorOf(x.dtype())).Sum(axes, keep_axes);
  if (!sum.status().ok()) return sum;
  const Ints sizes = shape();
  double count = 1;
  for (const int64_t axis : axes.empty() ? AllAxes(*node_) : axes) {
    count *= static_cast<double>(sizes[axis < 0 ? axis + sizes.size() : axis]);
  }
  return (sum / count).Cast(x.dtype());
}

Tensor Tensor::Max(const Ints& axes, bool keep_axes) const {
  return Reduce(Op::kMax, axes, keep_axes);
}

Tensor Tensor::Min(const Ints& axes, bool keep_axes) const {
  const Op reverse = dtype().is_float() ? Op::kNeg : Op::kNot;
  return Apply(reverse).Max(axes, keep_axes).Apply(reverse);
}

Tensor Tensor::Softmax(int64_t axis) const {
  const Tensor weights = (AsFloat() - Max({axis}, true)).Exp();
  return weights / weights.Sum({axis}, true);
}

Tensor Tensor::MatMul(const Tensor& other) const {
  return Then(other, [&](const UOp& a, const UOp& b) -> absl::StatusOr<UOp> {
    Ints left = ShapeOf(a);
    const Tensor columns = b.shape().size() > 1 ? other.Transpose() : other;
    Ints right = columns.shape();
    if (left.empty() || right.empty() || left.back() != right.back()) {
      return absl::InvalidArgumentError(absl::StrCat("MatMul: shapes (", absl::StrJoin(left, ", "),
                                                     ") and (", absl::StrJoin(ShapeOf(b), ", "),
                                                     ") don't fit"));
    }
    if (left.size() > 1 && right.size() > 1) {
      left.insert(left.end() - 1, 1);
      right.insert(right.end() - 2, 1);
    }
    const DType result = *LeastUpperDType({dtype(), other.dtype()});
    const DType wide = result.is_float() ? AccumulatorOf(result) : result;
    const Tensor terms = Cast(wide).Reshape(left) * columns.Cast(wide).Reshape(right);
    return terms.Reduce(Op::kAdd, {-1}, false).Cast(result).node_;
  });
}

Tensor Tensor::Realize() const {
  return Then([&](const UOp& x) { return ComputeLeaf(*session_, x); }).Reshape(shape());
}

absl::StatusOr<std::string> Tensor::ToBytes() const {
  UOPD_RETURN_IF_ERROR(status());
  UOPD_ASSIGN_OR_RETURN(const UOp leaf, ComputeLeaf(*session_, *node_));
  return DownloadLeaf(leaf);
}

Tensor Tensor::Then(absl::FunctionRef<absl::StatusOr<UOp>(const UOp&)> make) const {
  return node_.ok() ? Tensor(session_, make(*node_)) : *this;
}

Tensor Tensor::Then(const Tensor& other,
                    absl::FunctionRef<absl::StatusOr<UOp>(UOp, UOp)> make) const {
  return Then([&](const UOp& x) -> absl::StatusOr<UOp> {
    UOPD_RETURN_IF_ERROR(other.status());
    if (other.session_ == session_) return make(x, *other.node_);
    return absl::InvalidArgumentError("the tensors belong to different sessions");
  });
}

Tensor Tensor::Like(const Scalar& number) const {
  DType type = number.kind() == Scalar::Kind::kFloat ? AsFloat().dtype() : dtype();
  if (type.is_bool() && number.kind() != Scalar::Kind::kBool) type = dtypes::kInt32;
  return node_.ok() ? Full(session_, {}, number, type) : *this;
}

Tensor Tensor::AsFloat() const { return dtype().is_float() ? *this : Cast(dtypes::kFloat32); }

Tensor Tensor::Reduce(Op op, const Ints& axes, bool keep_axes) const {
  return Then([&](const UOp& x) -> absl::StatusOr<UOp> {
    UOPD_ASSIGN_OR_RETURN(const Ints reduced, NormalizeAxes(x, axes.empty() ? AllAxes(x) : axes));
    UOPD_ASSIGN_OR_RETURN(UOp result, TryReduceAxis(op, x, reduced));
    if (keep_axes) return result;
    UOps kept;
    for (const int64_t axis : AllAxes(x)) {
      if (std::ranges::count(reduced, axis) == 0) kept.push_back(x.shape()[axis]);
    }
    return TryReshape(result, kept);
  });
}

absl::Status Tensor::CheckType(DType wanted) const {
  if (!node_.ok() || dtype() == wanted) return status();
  return absl::InvalidArgumentError(
      absl::StrCat("the tensor holds ", dtype().ToString(), ", not ", wanted.ToString()));
}

}  // namespace uopd::client
