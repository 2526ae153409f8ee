#ifndef UOPD_ENGINE_SYMBOLIC_INDEX_RULES_H_
#define UOPD_ENGINE_SYMBOLIC_INDEX_RULES_H_

#include "engine/pattern/pattern_matcher.h"

namespace uopd {

// The rules that put Index arithmetic in its normal form (see engine/ir/linear.h), and remove the
// divisions and comparisons that bounds decide. With 0 <= j < 4:
//
//   (4 * i + j) / 4 + (4 * i + j) % 4   ->   i + j
//   4 * i + j < 8                       ->   i < 2
//
// Each expects simplified operands and gives a simplified result, so one rewrite per node is
// enough. The result equals the original for all values within bounds, wrap-around included.
const PatternMatcher& IndexRules();

// The part of IndexRules that is about Div and Mod.
PatternMatcher DivisionRules();

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_INDEX_RULES_H_
