#ifndef UOPD_ENGINE_KERNEL_STREAMING_ONLINE_SOFTMAX_H_
#define UOPD_ENGINE_KERNEL_STREAMING_ONLINE_SOFTMAX_H_

#include <optional>

#include "absl/types/span.h"
#include "engine/kernel/streaming/streamed_chain.h"

namespace uopd {

// A sum of softmax weights, in a form that needs neither the row's final maximum nor its total:
//
//   sum(exp(x - max(x)) / total * y)   ->   sum(exp(x - running maximum) * y) * (1 / total)
//
// Whenever the maximum grows, the sum so far is multiplied by exp(previous - new).
struct OnlineSum {
  UOp term;
  UOp rescale;  // Of the placeholders for the maximum and its previous value.
  UOp scale;    // The finished sum's factor, of the finished statistics. Null for 1.
};

// `chain` is InlineStages' result. `unfinished` are those of its reductions that run in the same
// pass as the sum would, `maximum` among them. None unless `term` uses them only as a softmax does.
std::optional<OnlineSum> MakeOnline(const StreamedChain& chain, const UOp& term,
                                    const StreamedChain::RunningMaximum& maximum,
                                    absl::Span<const StreamedChain::Reduction> unfinished);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_STREAMING_ONLINE_SOFTMAX_H_
