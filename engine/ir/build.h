#ifndef UOPD_ENGINE_IR_BUILD_H_
#define UOPD_ENGINE_IR_BUILD_H_

// Unchecked constructors, for passes whose operands are already valid. They fold nothing.
// engine/ir/checked.h has the forms that validate and promote.

// IWYU pragma: begin_exports
#include "engine/ir/build_kernel.h"
#include "engine/ir/build_tensor.h"
#include "engine/ir/build_value.h"
// IWYU pragma: end_exports

#endif  // UOPD_ENGINE_IR_BUILD_H_
