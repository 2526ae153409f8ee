#ifndef UOPD_ENGINE_BACKENDS_CPU_ATTENTION_LOCAL_MATRIX_H_
#define UOPD_ENGINE_BACKENDS_CPU_ATTENTION_LOCAL_MATRIX_H_

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/backends/cpu/contraction/register_tile.h"
#include "engine/backends/cpu/targets.h"
#include "engine/ir/build.h"
#include "engine/kernel/axis.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Consecutive values of one of a kernel's ranges.
struct Interval {
  UOp range;  // Null for one value that nothing depends on.
  UOp first = IndexConst(0);
  UOp count = IndexConst(1);

  int64_t most() const { return std::max<int64_t>(count.vmax(), 1); }
  LoopBindings At(const UOp& offset, const LoopBindings& bindings) const;
};

// A small matrix in a task's own memory, stored line by line. It has spare lines and positions, so
// that whole vectors and register tiles may run past its edges. What they find there is arbitrary.
struct LocalMatrix {
  UOp buffer;
  int64_t stride = 0;

  UOp At(const UOp& line, const UOp& position) const;
};

// Emits the statements that fill and multiply LocalMatrices.
class MatrixBuilder {
 public:
  // Returns the store of one element of a product, given its sum.
  using Finish = absl::FunctionRef<UOp(const UOp& line, const UOp& position, const UOp& sum)>;
  // Returns an Index.
  using Element = absl::FunctionRef<UOp(const UOp& line, const UOp& term)>;
  // Returns a store.
  using Point = absl::FunctionRef<UOp(const UOp& line, const UOp& position)>;

  MatrixBuilder(NestBuilder& builder, const CpuTarget& target)
      : builder_(builder), target_(target) {}

  LocalMatrix New(DType type, int64_t lines, int64_t positions);

  // Runs the store that `point` returns for each offset of the intervals, in vectors along
  // `positions`. Nothing past their ends is touched.
  void ForEach(const Interval& lines, const Interval& positions, Point point);

  // A new matrix of `value`, whose elements have at least 32 bits. It is read in the order of its
  // memory.
  LocalMatrix Pack(const UOp& value, const LoopBindings& bindings, const Interval& lines,
                   const Interval& positions);

  // A new matrix with the lines and positions of `matrix` exchanged.
  LocalMatrix Transposed(const LocalMatrix& matrix, const Interval& lines,
                         const Interval& positions);

  // For each line and position, finishes the sum over `terms` of a(line, term) * b[term, position].
  // Terms are added in order from zero, so an element's bits do not depend on its place.
  void Multiply(const Interval& lines, const Interval& positions, const Interval& terms, Element a,
                const LocalMatrix& b, Finish finish);

 private:
  int LanesOf(DType type) const { return target_.vector_bytes / type.bytes(); }
  RegisterTile TileFor(DType type, int64_t positions) const;

  NestBuilder& builder_;
  const CpuTarget& target_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_ATTENTION_LOCAL_MATRIX_H_
