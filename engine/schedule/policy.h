#ifndef UOPD_ENGINE_SCHEDULE_POLICY_H_
#define UOPD_ENGINE_SCHEDULE_POLICY_H_

#include <cstdint>

namespace uopd {

// All that the scheduler knows of a target. Each back end gives its own values.
struct SchedulePolicy {
  // Sums of the bucket-sum family are left whole for an emitter that sorts their terms. Otherwise
  // they become scatters.
  bool keeps_bucket_sums = false;

  // A scatter of many terms, or with few independent points, sorts its terms by their targets, and
  // each target sums its own. Otherwise each point adds all its terms in order.
  bool sorts_scatters = false;

  // Long scans are cut into parts until there are about this many, for terms that lie along memory
  // and across it. 0 leaves them whole.
  int64_t scans_along_memory = 0;
  int64_t scans_across_memory = 0;

  // Whether vector accesses must be aligned. Each kernel then says how its buffers are
  // (kernel/buffer_alignment.h).
  bool aligns_vectors = false;

  // The most buffers that a scheduled kernel may take. 0 for any number.
  int64_t most_buffers = 0;

  // Large products and convolutions go to a vendor's library. Their operands are stored as plain
  // arrays, images with their channels last, and only the library's own epilogues are fused.
  bool calls_libraries = false;

  // The most bytes of one row's temporaries that a fused kernel may keep in its own memory.
  int64_t row_bytes = 0;

  // Attention's scores of at least this size are computed in blocks, and never stored whole. 0 for
  // a back end that has no emitter for the attention family.
  int64_t least_fused_scores_bytes = 0;

  // If not 0, that emitter streams along the scores' rows instead of holding them. Its blocks have
  // this many rows, and its kernels are those that kernel/streaming/streamed_chain.h can restate.
  int64_t streamed_block_rows = 0;

  // If not 0, that emitter can also add up StreamedChain's column sums, for factors whose elements
  // have at least this many bytes. All of attention's gradients then come from one kernel.
  int column_sums_from_bytes = 0;

  // A long reduction is split into parts of about this many terms, when its terms lie across
  // memory, as in a column's sum.
  int64_t terms_across_memory = 0;
  // The same for the sums of a matrix's rows, when there are enough of those to occupy the threads.
  int64_t terms_of_a_row = 0;

  // A wide matrix product of at least this size runs a chunk of rows at a time, if nothing needs it
  // whole. 0 for never.
  int64_t least_chunked_bytes = 0;

  // A contraction with few outputs is split along its sum until it has about `contraction_outputs`
  // partial results, but no part has fewer terms than `least_contraction_terms`.
  int64_t contraction_outputs = 0;
  int64_t least_contraction_terms = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_POLICY_H_
