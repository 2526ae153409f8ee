#ifndef UOPD_ENGINE_IR_PRINT_H_
#define UOPD_ENGINE_IR_PRINT_H_

#include <cstddef>
#include <ostream>
#include <string>

#include "engine/ir/uop.h"

namespace uopd {

// One node without its sources, such as "Permute(1, 0) : float32 shape=[3, 2]".
std::string Describe(const UOp& u);

// One node per line, numbered in topological order. Tree shows a shared node once and refers back
// to it; TreeFull repeats it. Each stops after `max_lines`, and says so.
std::string Tree(const UOp& root, size_t max_lines = 10000);
std::string TreeFull(const UOp& root, size_t max_lines = 10000);

// An expression in infix form, such as "((L0 * 4) + R1)", cut short at about `max_length`.
std::string ToString(const UOp& u, size_t max_length = 2000);

// Such as "[3, n]".
std::string ShapeToString(UOpSpan shape);

std::string ArgToString(const Arg& arg);

std::ostream& operator<<(std::ostream& out, const UOp& u);
std::ostream& operator<<(std::ostream& out, const DType& dtype);
std::ostream& operator<<(std::ostream& out, const Scalar& value);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_PRINT_H_
