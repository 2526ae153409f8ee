#ifndef UOPD_TESTS_REFERENCE_ATTENTION_LAYER_H_
#define UOPD_TESTS_REFERENCE_ATTENTION_LAYER_H_

#include <cstdint>
#include <functional>

#include "engine/ir/uop.h"
#include "tests/reference/example.h"

namespace uopd::reference {

// One layer's attention, spelled as PyTorch's op is lowered.
struct Layer {
  DType type = dtypes::kBFloat16;
  int64_t heads = 2;
  int64_t group = 1;
  int64_t queries = 256;
  int64_t keys = 256;
  int64_t depth = 64;
  bool interleaves_heads = false;  // Inputs are stored by position, and then by head.
  bool is_causal = true;
  bool has_gradients = true;
  bool has_values = true;  // Otherwise it can only be compiled.

  using Softmax = std::function<UOp(const UOp& scores)>;

  Example Build(const Softmax& softmax = {}) const;
};

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_ATTENTION_LAYER_H_
