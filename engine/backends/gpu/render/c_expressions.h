#ifndef UOPD_ENGINE_BACKENDS_GPU_RENDER_C_EXPRESSIONS_H_
#define UOPD_ENGINE_BACKENDS_GPU_RENDER_C_EXPRESSIONS_H_

#include <string>
#include <vector>

#include "absl/types/span.h"
#include "engine/ir/dtype.h"
#include "engine/ir/op.h"
#include "engine/ir/scalar.h"

// Scalar C for the primitives of engine/loops/decompose/decompose.h, in the names of a dialect's
// prelude. Operands are names or literals. Results may be of a wider type, and wrap when assigned.

namespace uopd {

// The type of one lane. A float narrower than float32 is held as its bits.
std::string CType(DType type);
// The type of one element in memory, where a bool is a byte.
std::string CMemoryType(DType type);

std::string CLiteral(DType type, const Scalar& value);

// Empty if `op` is no primitive. `type` is that of the last operand. With `may_wrap` false, signed
// arithmetic is left signed, which compilers reason about better.
std::string CArithmetic(Op op, DType type, absl::Span<const std::string> operands, bool may_wrap);

std::string CCast(const std::string& x, DType from, DType to);

// The low and high 16 bits of a u32, as expressions that can be operands.
std::vector<std::string> CHalves(const std::string& word);
// The word of which these are the CHalves. Empty if there is none.
std::string CWordOfHalves(const std::string& low, const std::string& high);

// Every lane of the result, from every lane of the operand.
std::vector<std::string> CBitcast(absl::Span<const std::string> lanes, DType from, DType to);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RENDER_C_EXPRESSIONS_H_
