#ifndef UOPD_TESTS_REFERENCE_GRAPH_GENERATOR_H_
#define UOPD_TESTS_REFERENCE_GRAPH_GENERATOR_H_

#include <cstdint>
#include <vector>

#include "engine/ir/build.h"
#include "tests/reference/draws.h"
#include "tests/reference/example.h"

namespace uopd::reference {

// The state behind RandomExample. Each step takes a tensor and returns one made from it, or null if
// it does not apply to that tensor.
class GraphGenerator {
 public:
  explicit GraphGenerator(uint64_t seed);

  Example Generate() &&;

 private:
  // Parameters that share memory, and the last write to it.
  struct Mutable {
    UOps parameters;
    UOp last_write;
  };

  // random_graph.cc: the pool of tensors, inputs and outputs.
  UOp Step(const UOp& x);
  bool Fits(UOpSpan shape) const;
  int64_t Size();
  // A size that keeps `others` elements times it within the budget.
  int64_t SizeBeside(int64_t others);
  Ints Shape();
  DType Type();
  size_t Axis(const UOp& x) { return draws_.Below(x.shape().size()); }
  UOp Input(DType type, const Dims& shape);
  UOp Indices(const Dims& shape, int64_t classes);
  // A constant, a broadcast input or an earlier tensor, of this type and shape.
  UOp Operand(DType type, UOpSpan shape);
  void Output(const UOp& x);

  // random_steps.cc: single ops.
  UOp Unary(const UOp& x);
  UOp Binary(const UOp& x);
  UOp Select(const UOp& x);
  UOp Convert(const UOp& x);
  UOp Reinterpret(const UOp& x);
  UOp Refactor(const UOp& x);
  UOp Rearrange(const UOp& x);
  UOp Narrow(const UOp& x);
  UOp Widen(const UOp& x);
  UOp Join(const UOp& x);
  Hints Steps();
  UOp Mark(const UOp& x);
  UOp MakeSymbolic(const UOp& x);
  UOp Reduction(const UOp& x);
  UOp WritableView(UOp view);
  UOp Overwrite(const UOp& x);
  UOp Function(const UOp& x);

  // random_idioms.cc: what models are made of.
  UOp Normalization(const UOp& x);
  UOp Product(const UOp& x);
  UOp PaddedWindows(UOp x, size_t count, const UOp& fill);
  UOp Convolution(const UOp& x);
  UOp Pooling(const UOp& x);
  UOp Counting(int64_t length, DType type);
  UOp Gather(const UOp& x);
  UOp Scatter(const UOp& x);
  UOp RunningTotal(const UOp& x);
  UOp ArgMax(const UOp& x);

  Draws draws_;
  int64_t max_elements_;
  DType usual_type_;
  Example example_;
  UOps pool_;
  UOps effects_;
  std::vector<Mutable> mutables_;
};

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_GRAPH_GENERATOR_H_
