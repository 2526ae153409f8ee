#ifndef UOPD_TESTS_REFERENCE_EXAMPLE_H_
#define UOPD_TESTS_REFERENCE_EXAMPLE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/ir/uop.h"

namespace uopd::reference {

// A graph with the memory and the variables to run it on.
struct Example {
  struct Block {
    DType type;
    Scalars values;
    int32_t device = 0;
  };
  // Where a parameter lies, in elements.
  struct Placement {
    size_t block = 0;
    int64_t offset = 0;
    int64_t size = 0;
  };

  // Each returns a new Param or DefineVar. Values are converted to `type`.
  UOp Input(DType type, Scalars values, int32_t alias_group = 0, int32_t device = 0);
  UOp Output(DType type, int64_t size);
  // Another parameter in the memory of `param`, which has an alias group.
  UOp Overlapping(const UOp& param, int64_t offset, int64_t size);
  UOp Variable(int64_t min, int64_t max, int64_t value);

  // One line for each node, then the variables and the first values of each input.
  std::string ToString() const;

  UOp graph;
  std::vector<Block> blocks;
  std::vector<Placement> parameters;
  Ints variables;
  // Set if the graph stands for a large one. It draws the limits that scaled_down.h compiles with.
  std::optional<uint64_t> scaled_down;
};

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_EXAMPLE_H_
