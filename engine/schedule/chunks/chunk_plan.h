#ifndef UOPD_ENGINE_SCHEDULE_CHUNKS_CHUNK_PLAN_H_
#define UOPD_ENGINE_SCHEDULE_CHUNKS_CHUNK_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// How a product, and the nests that follow from it, divide into chunks of its rows.
class ChunkPlan {
 public:
  // `nests` are in order, and have one store each. The first is the product, and `rows` are some of
  // its ranges. None if a nest neither keeps nor reduces the rows, or if chunks would save little.
  static std::optional<ChunkPlan> Of(absl::Span<const Nest> nests, const UOps& rows,
                                     const Memory& memory);

  // Nests that make the same states in so many chunks. The last ones gather each small result
  // whole, and are dead unless something reads it. None if a chunk may need another's results.
  std::optional<std::vector<Nest>> Unroll(int64_t chunks, Workspace& work) const;

 private:
  struct Member {
    Nest nest;
    UOps rows;                  // The outermost first. Only that one may be symbolic.
    UOps others;                // The rest of the nest's own ranges, likewise.
    bool reduces_rows = false;  // Its result is complete only after the last chunk.
    bool is_wide = false;       // Its rows are about as long as the product's.
    bool follows_reduction = false;
    bool feeds_product = false;
    int readers = 0;  // Among the members.
    bool feeds_elementwise = false;

    int64_t row_size() const { return MaxExtent(others); }
  };
  class Unroller;

  bool Add(const Nest& nest, UOps rows, const Memory& memory);
  UOps RowsOf(const Nest& nest) const;

  std::vector<Member> members_;
  absl::flat_hash_map<UOp, size_t> producers_;  // By state.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_CHUNKS_CHUNK_PLAN_H_
