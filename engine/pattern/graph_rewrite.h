#ifndef UOPD_ENGINE_PATTERN_GRAPH_REWRITE_H_
#define UOPD_ENGINE_PATTERN_GRAPH_REWRITE_H_

#include <cstdint>
#include <functional>
#include <type_traits>

#include "absl/status/statusor.h"
#include "engine/pattern/pattern_matcher.h"

namespace uopd {

enum class RewriteOrder : uint8_t {
  kBottomUp,  // Rules see a node after its sources have been rewritten.
  kTopDown,   // Rules see a node before its sources, and again if they then change.
};

struct RewriteOptions {
  RewriteOrder order = RewriteOrder::kBottomUp;
  // If given, a node that fails it stays as it is, with its sources.
  std::function<bool(const UOp&)> gate;
  // How many rules may fire, besides a few for each node of the graph.
  int64_t max_firings = 1 << 20;
};

absl::StatusOr<UOp> RewriteWithTable(const UOp& root, const RuleTable& rules, void* context,
                                     const RewriteOptions& options);

// Applies rules throughout a graph, and to their results, until none fires. Visits a shared node
// once and does not recurse. The root keeps its metadata. Returns INTERNAL, naming the rules that
// fired last, if they form a cycle or never stop.
inline absl::StatusOr<UOp> GraphRewrite(const UOp& root, const PatternMatcher& matcher,
                                        const RewriteOptions& options = {}) {
  NoContext none;
  return RewriteWithTable(root, matcher.table(), &none, options);
}

template <typename Context>
absl::StatusOr<UOp> GraphRewrite(const UOp& root, const ContextMatcher<Context>& matcher,
                                 Context& context, const RewriteOptions& options = {}) {
  return RewriteWithTable(root, matcher.table(),
                          const_cast<std::remove_const_t<Context>*>(&context), options);
}

}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_GRAPH_REWRITE_H_
