#include "engine/pattern/graph_rewrite.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace {

class Rewriter {
 public:
  Rewriter(const RuleTable& rules, void* context, const RewriteOptions& options)
      : rules_(rules), context_(context), options_(options) {}

  absl::StatusOr<UOp> Run(const UOp& root) {
    constexpr int64_t kFiringsPerNode = 16;
    int64_t limit = options_.max_firings;
    bool has_counted_nodes = false;
    Enter(root);
    while (!stack_.empty()) {
      if (circle_) return Unsettled(absl::StrCat("go in a circle at ", Describe(circle_)));
      if (firings_ > limit) {
        if (has_counted_nodes) return Unsettled(absl::StrCat("fired ", firings_, " times"));
        limit += kFiringsPerNode * static_cast<int64_t>(NodeCount(root));
        has_counted_nodes = true;
      }
      Step();
    }
    return std::move(values_.back());
  }

 private:
  // A node in progress: it waits for the results of its sources, or for that of its replacement.
  struct Frame {
    UOp node;
    size_t next_source = 0;
    bool is_replaced = false;
    const RuleData* rule = nullptr;  // The rule that replaced the node, if any.
  };

  // Pushes `u`'s result on `values_` if it is known, and otherwise starts a frame that will.
  void Enter(const UOp& u) {
    const auto [known, is_new] = results_.try_emplace(u);
    if (!is_new) {
      if (!known->second) circle_ = u;
      values_.push_back(known->second);
    } else if (options_.gate && !options_.gate(u)) {
      known->second = u;
      values_.push_back(u);
    } else {
      stack_.push_back({u});
    }
  }

  void Step() {
    Frame& frame = stack_.back();
    if (frame.is_replaced) return Finish();
    const bool is_top_down = options_.order == RewriteOrder::kTopDown;
    if (is_top_down && frame.next_source == 0 && TryRules(frame)) return;
    const size_t count = frame.node.sources().size();
    if (frame.next_source < count) return Enter(frame.node.source(frame.next_source++));
    const UOp rebuilt = frame.node.WithSources(UOpSpan(values_).last(count));
    values_.resize(values_.size() - count);
    if (rebuilt != frame.node) {
      frame.is_replaced = true;
      return Enter(rebuilt);
    }
    if (!is_top_down && TryRules(frame)) return;
    values_.push_back(rebuilt);
    Finish();
  }

  bool TryRules(Frame& frame) {
    const RuleTable::Firing firing = rules_.Apply(frame.node, context_);
    if (!firing.result) return false;
    ++firings_;
    frame.is_replaced = true;
    frame.rule = firing.rule;
    Enter(firing.result);
    return true;
  }

  void Finish() {
    results_[stack_.back().node] = values_.back();
    stack_.pop_back();
  }

  // The error for a rewrite that does not terminate. It blames the rules whose results are still on
  // the stack.
  absl::Status Unsettled(absl::string_view symptom) const {
    constexpr int kMaxFramesRead = 256;
    std::set<std::string> names;
    int read = 0;
    for (auto frame = stack_.rbegin(); frame != stack_.rend() && read < kMaxFramesRead; ++frame) {
      if (const RuleData* rule = frame->rule) {
        names.insert(rule->Label());
        ++read;
      }
      if (frame->node == circle_) break;
    }
    return absl::InternalError(absl::StrCat("a rewrite does not settle: its rules ", symptom, ": ",
                                            absl::StrJoin(names, ", ")));
  }

  const RuleTable& rules_;
  void* const context_;
  const RewriteOptions& options_;
  UOpMap results_;  // Null while the node is on the stack.
  std::vector<Frame> stack_;
  UOps values_;
  int64_t firings_ = 0;
  UOp circle_;  // A node whose result depends on itself.
};

}  // namespace

absl::StatusOr<UOp> RewriteWithTable(const UOp& root, const RuleTable& rules, void* context,
                                     const RewriteOptions& options) {
  absl::StatusOr<UOp> result = Rewriter(rules, context, options).Run(root);
  if (!result.ok() || *result == root || root.raw_metadata() == nullptr) return result;
  return result->WithMetadata(*root.raw_metadata());
}

}  // namespace uopd
