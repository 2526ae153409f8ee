#ifndef UOPD_CLIENT_CPP_TENSOR_H_
#define UOPD_CLIENT_CPP_TENSOR_H_

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/ir/build_value.h"
#include "engine/ir/uop.h"
#include "engine/program/status_macros.h"

namespace uopd::client {

class Session;

// An immutable, lazy array. Operations build a graph, which Realize has the daemon compile as one
// program. Shapes broadcast as in numpy, types promote, and axes may be negative. Thread-safe.
//
// An operation that fails gives a tensor that holds the error, as does every tensor made from it.
// So a formula is checked once, at its end:
//
//   absl::StatusOr<std::vector<float>> y = ((x.MatMul(w) + b).Relu() * 2).ToVector<float>();
class Tensor {
 public:
  // Each copies row-major elements into the session.
  template <typename T>
  static Tensor FromVector(std::shared_ptr<Session> session, const std::vector<T>& values,
                           const Ints& shape) {
    const std::vector<Stored<T>> stored(values.begin(), values.end());
    return FromBytes(std::move(session), DTypeOf<T>(),
                     {reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(T)},
                     shape);
  }
  static Tensor FromBytes(std::shared_ptr<Session> session, DType dtype, absl::string_view bytes,
                          const Ints& shape);

  static Tensor Full(std::shared_ptr<Session> session, const Ints& shape, const Scalar& value,
                     DType dtype = dtypes::kFloat32);
  // 0, 1, ..., length - 1.
  static Tensor Arange(std::shared_ptr<Session> session, int64_t length,
                       DType dtype = dtypes::kInt32);

  const absl::Status& status() const { return node_.status(); }
  // Empty and void after an error.
  Ints shape() const;
  DType dtype() const;

  // One size may be -1, for whatever is left.
  Tensor Reshape(Ints shape) const;
  Tensor Expand(const Ints& shape) const;
  Tensor Permute(const Ints& order) const;
  Tensor Transpose(int64_t first = -2, int64_t second = -1) const;
  // The elements of an axis from `begin` up to `end`.
  Tensor Slice(int64_t axis, int64_t begin, int64_t end) const;
  Tensor Cast(DType dtype) const;

  // Any elementwise op. A number takes the tensor's type, unless that would make it an integer
  // when it is a float.
  Tensor Apply(Op op) const;
  Tensor Apply(Op op, const Tensor& other) const;
  Tensor Apply(Op op, const Scalar& number) const { return Apply(op, Like(number)); }
  Tensor Exp() const { return AsFloat().Apply(Op::kExp); }
  Tensor Log() const { return AsFloat().Apply(Op::kLog); }
  Tensor Sqrt() const { return AsFloat().Apply(Op::kSqrt); }
  Tensor Relu() const { return Apply(Op::kMax, 0); }
  // This tensor is the condition.
  Tensor Where(const Tensor& if_true, const Tensor& if_false) const;

  // No axes means all of them. Sums of bools and integers are 64 bits wide.
  Tensor Sum(const Ints& axes = {}, bool keep_axes = false) const;
  Tensor Mean(const Ints& axes = {}, bool keep_axes = false) const;
  Tensor Max(const Ints& axes = {}, bool keep_axes = false) const;
  Tensor Min(const Ints& axes = {}, bool keep_axes = false) const;
  Tensor Softmax(int64_t axis = -1) const;

  // As numpy's matmul: of the last two axes, and a vector counts as a row or a column.
  Tensor MatMul(const Tensor& other) const;
  Tensor Dot(const Tensor& other) const { return MatMul(other); }

  // Runs the graph, and returns a tensor that holds the result in the session's memory.
  Tensor Realize() const;

  // Each realizes the tensor and copies it here. T must be its element type.
  absl::StatusOr<std::string> ToBytes() const;
  template <typename T>
  absl::StatusOr<std::vector<T>> ToVector() const {
    UOPD_RETURN_IF_ERROR(CheckType(DTypeOf<T>()));
    UOPD_ASSIGN_OR_RETURN(const std::string bytes, ToBytes());
    std::vector<Stored<T>> stored(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(stored.data()), bytes.size());
    return std::vector<T>(stored.begin(), stored.end());
  }

  // Division is always of floats.
#define UOPD_TENSOR_OPERATOR(symbol, op)                                                     \
  friend Tensor operator symbol(const Tensor& a, const Tensor& b) { return a.Apply(op, b); } \
  friend Tensor operator symbol(const Tensor& a, const Scalar& b) { return a.Apply(op, b); } \
  friend Tensor operator symbol(const Scalar& a, const Tensor& b) { return b.Like(a).Apply(op, b); }
  UOPD_TENSOR_OPERATOR(+, Op::kAdd)
  UOPD_TENSOR_OPERATOR(-, Op::kSub)
  UOPD_TENSOR_OPERATOR(*, Op::kMul)
  UOPD_TENSOR_OPERATOR(/, Op::kFdiv)
  UOPD_TENSOR_OPERATOR(<, Op::kCmplt)
  UOPD_TENSOR_OPERATOR(<=, Op::kCmple)
  UOPD_TENSOR_OPERATOR(>, Op::kCmpgt)
  UOPD_TENSOR_OPERATOR(>=, Op::kCmpge)
#undef UOPD_TENSOR_OPERATOR
  Tensor operator-() const { return Apply(Op::kNeg); }

 private:
  // std::vector<bool> packs its bits.
  template <typename T>
  using Stored = std::conditional_t<std::same_as<T, bool>, uint8_t, T>;

  Tensor(std::shared_ptr<Session> session, absl::StatusOr<UOp> node)
      : session_(std::move(session)), node_(std::move(node)) {}

  // Each gives the tensor of what `make` returns, or passes an operand's error on.
  Tensor Then(absl::FunctionRef<absl::StatusOr<UOp>(const UOp&)> make) const;
  Tensor Then(const Tensor& other, absl::FunctionRef<absl::StatusOr<UOp>(UOp, UOp)> make) const;

  Tensor Like(const Scalar& number) const;
  Tensor AsFloat() const;
  Tensor Reduce(Op op, const Ints& axes, bool keep_axes) const;
  absl::Status CheckType(DType wanted) const;

  std::shared_ptr<Session> session_;
  absl::StatusOr<UOp> node_;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_TENSOR_H_
