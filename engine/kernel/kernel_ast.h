#ifndef UOPD_ENGINE_KERNEL_KERNEL_AST_H_
#define UOPD_ENGINE_KERNEL_KERNEL_AST_H_

#include <string>

#include "engine/kernel/nest.h"

namespace uopd {

// A scheduled kernel as one graph, which is what gets a key. Each nest is a Group of Stores inside
// an End of its ranges. Several nests are a Group inside an End of their row, a Global range. The
// root is a Sink, whose tag holds the nests' hints or marks a hand-written kernel or one with
// blocks.

UOp ToAst(const FusedKernel& kernel);
FusedKernel FromAst(const UOp& ast);

// What the Sink's tag says, for the key.
std::string AstAnnotation(const UOp& ast);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_KERNEL_AST_H_
