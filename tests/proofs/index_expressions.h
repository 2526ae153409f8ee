#ifndef UOPD_TESTS_PROOFS_INDEX_EXPRESSIONS_H_
#define UOPD_TESTS_PROOFS_INDEX_EXPRESSIONS_H_

#include <cstdint>

#include "engine/ir/uop.h"
#include "tests/reference/draws.h"

namespace uopd::proofs {

// Random Index expressions over a few Ranges and variables, which may be negative. For every fourth
// seed, some values are large enough to wrap.
class IndexExpressions {
 public:
  explicit IndexExpressions(uint64_t seed);

  UOp Expression(int depth);
  UOp Condition(int depth);
  int64_t Constant();

 private:
  int64_t Small();

  reference::Draws draws_;
  bool wraps_;
  UOps atoms_;
};

}  // namespace uopd::proofs

#endif  // UOPD_TESTS_PROOFS_INDEX_EXPRESSIONS_H_
