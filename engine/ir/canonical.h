#ifndef UOPD_ENGINE_IR_CANONICAL_H_
#define UOPD_ENGINE_IR_CANONICAL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"

namespace uopd {

// A graph with everything that cannot affect its code moved out of it.
struct CanonicalGraph {
  // The parameter that a Buffer became.
  struct Buffer {
    int32_t slot = 0;
    int64_t id = 0;  // Its Unique's number.
  };

  struct Variable {
    std::string name;
    int64_t min = 0;
    int64_t max = 0;
    std::optional<int64_t> value;  // From a Bind.
  };

  UOp graph;
  std::vector<Buffer> buffers;      // By ascending slot.
  std::vector<Variable> variables;  // One for each slot; an unused one has bounds 0 to 0.
};

// Buffers become Params and variables get slots, in order of first use, after the highest slot
// that the graph already has. Binds, names and tags go. Scratch slots, Range ids and alias groups
// are renumbered in order of first use, and so are the device ordinals that no Param has. A Call's
// or a Kernel's body keeps its own Param slots; variables belong to the whole graph.
//
// `root` is verified. INVALID_ARGUMENT if two uses of one Buffer or variable disagree.
absl::StatusOr<CanonicalGraph> Canonicalize(const UOp& root);

// The devices that a Device node of a canonical graph names.
Ints DeviceNumbers(const UOp& device);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_CANONICAL_H_
