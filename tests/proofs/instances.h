#ifndef UOPD_TESTS_PROOFS_INSTANCES_H_
#define UOPD_TESTS_PROOFS_INSTANCES_H_

#include <cstdint>

#include "engine/ir/uop.h"
#include "engine/pattern/type_set.h"
#include "engine/pattern/upat.h"

namespace uopd::proofs {

// A random kernel-level expression that matches `pattern` and uses only `types`. Its wildcards are
// variables with random bounds, loads, constants and simplified Index expressions. Null if this
// seed gives none, as most do for a demanding pattern.
UOp DrawInstance(const UPat& pattern, TypeSet types, uint64_t seed);

}  // namespace uopd::proofs

#endif  // UOPD_TESTS_PROOFS_INSTANCES_H_
