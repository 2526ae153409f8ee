#include "client/cli/selftest_graphs.h"

#include <functional>
#include <numeric>
#include <utility>

#include "engine/ir/build.h"

namespace uopd::cli {
namespace {

using dtypes::kFloat32;
using dtypes::kInt32;

UOp Sum(const UOp& x, Ints axes) { return ReduceAxis(Op::kAdd, x, std::move(axes)); }

class Builder {
 public:
  UOp Input(const Ints& shape, DType type = kFloat32) {
    const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    const UOp parameter = Param(static_cast<int32_t>(parameters_.size()), type, size);
    parameters_.push_back(parameter.dtype());
    return Reshape(parameter, shape);
  }

  // Ends one graph and starts the next.
  void Output(std::string name, const UOp& value, double flops = 0) {
    Ints shape;
    for (const UOp& dimension : value.shape()) shape.push_back(dimension.vmax());
    UOp sink = Sink({Assign(Input(shape), value)});
    graphs_.push_back({std::move(name), std::move(sink), std::exchange(parameters_, {}), flops});
  }

  void Product(std::string name, int64_t m, int64_t n, int64_t k, DType type) {
    const UOp a = Expand(Input({m, 1, k}, type), {m, n, k});
    const UOp b = Expand(Permute(Input({1, k, n}, type), {0, 2, 1}), {m, n, k});
    Output(std::move(name), Sum(Cast(a * b, kFloat32), {2}), 2 * static_cast<double>(m * n * k));
  }

  std::vector<SelftestGraph> Finish() && { return std::move(graphs_); }

 private:
  std::vector<DType> parameters_;
  std::vector<SelftestGraph> graphs_;
};

// The `size` elements that end at each position of the last axis of [rows, length], with zeros
// before the start: [rows, length, size].
UOp Windows(const UOp& x, int64_t rows, int64_t length, int64_t size) {
  const int64_t padded = length + size - 1;
  const UOp row = Reshape(Pad(x, {0, size - 1}, {rows, padded}), {rows, 1, padded});
  const UOp repeated = Reshape(Expand(row, {rows, size + 1, padded}), {rows, (size + 1) * padded});
  const UOp skewed =
      Reshape(Shrink(repeated, {0, 0}, {rows, size * (padded + 1)}), {rows, size, padded + 1});
  return Permute(Shrink(skewed, {0, 0, 0}, {rows, size, length}), {0, 2, 1});
}

constexpr int64_t kClasses = 32;

// Whether each of `n` indices, of which some are too large, equals each class, repeated `n` times:
// [n, kClasses, n].
UOp OneHot(Builder& b, int64_t n) {
  const UOp high = b.Input({n, 1, 1}, kInt32);
  return Eq(Expand(high * 4 + b.Input({n, 1, 1}, kInt32), {n, kClasses, n}),
            Expand(Reshape(Iota(kClasses, kInt32), {1, kClasses, 1}), {n, kClasses, n}));
}

}  // namespace

std::vector<SelftestGraph> SelftestGraphs(int64_t side) {
  const int64_t n = side;
  const UOp zero = Const(kFloat32, 0);
  Builder b;
  const UOp x = b.Input({n, n});
  b.Output("elementwise", Alu(Op::kExp2, {x}) * b.Input({n, n}) + 1);
  b.Output("elementwise, odd size", b.Input({n * n - 3}) * 2);
  b.Output("transpose", Permute(b.Input({n, n}), {1, 0}));
  b.Output("transpose, odd sizes", Permute(b.Input({n - 3, n - 1}), {1, 0}));
  b.Output("row sums", Sum(b.Input({n, n}), {1}));
  b.Output("column sums", Sum(b.Input({n, n}), {0}));
  b.Output("column maxima, odd sizes", ReduceAxis(Op::kMax, b.Input({n + 3, n - 1}), {0}));
  b.Output("total", Sum(b.Input({n * n - 3}), {0}));

  const UOp logits = b.Input({n, n});
  const UOp powers = Alu(Op::kExp, {logits - Expand(ReduceAxis(Op::kMax, logits, {1}), {n, n})});
  b.Output("softmax", Fdiv(powers, Expand(Sum(powers, {1}), {n, n})));
  b.Output("cumulative sum", Sum(Windows(b.Input({n, n}), n, n, n), {2}));

  const UOp picks = OneHot(b, n);
  b.Output("gather",
           Sum(Where(picks, Expand(b.Input({1, kClasses, n}), {n, kClasses, n}), zero), {1}));
  const UOp places = OneHot(b, n);
  b.Output("scatter-add",
           Sum(Where(places, Expand(b.Input({n, 1, n}), {n, kClasses, n}), zero), {0}));

  b.Product("matmul", n, n, n, kFloat32);
  b.Product("matmul, odd sizes", n - 3, n / 2 + 1, n + 5, kFloat32);
  b.Product("matmul, long and thin", 16, 16, 32 * n, kFloat32);
  b.Product("matmul, float16", n, n, n, dtypes::kFloat16);
  b.Product("matmul, bfloat16", n, n, n, dtypes::kBFloat16);
  b.Product("matmul, bfloat16, odd sizes", n - 3, n / 2 + 1, n + 6, dtypes::kBFloat16);

  constexpr int64_t kChannels = 32;
  const int64_t length = n * n / kChannels;
  const Dims terms = {kChannels, kChannels, length, 3};
  const UOp windows = Windows(b.Input({kChannels, length}), kChannels, length, 3);
  const UOp weights = Expand(b.Input({kChannels, kChannels, 1, 3}), terms);
  b.Output("convolution",
           Sum(Expand(Reshape(windows, {1, kChannels, length, 3}), terms) * weights, {1, 3}),
           static_cast<double>(6 * kChannels * kChannels * length));
  return std::move(b).Finish();
}

}  // namespace uopd::cli
