#include "engine/schedule/prefetch.h"

namespace uopd {
namespace {

// A shared node is queued once for each path to it, so the walk needs a limit.
constexpr size_t kMostNodes = 2048;
constexpr size_t kLineBytes = 64;

}  // namespace

void Prefetcher::Add(const Formula& formula) {
  __builtin_prefetch(formula.ranges.data());
  roots_.insert(roots_.end(), {formula.ranges, {&formula.target, 1}, {&formula.value, 1}});
}

void Prefetcher::Add(const Nest& nest) {
  for (const UOps* roots : {&nest.ranges, &nest.stores}) {
    __builtin_prefetch(roots->data());
    roots_.emplace_back(*roots);
  }
}

void Prefetcher::Add(const FusedKernel& kernel) {
  for (const Nest& nest : kernel.nests) Add(nest);
}

// A node with its sources, or with the start of its payload, spans up to three cache lines.
void Prefetcher::Push(const UOp& node) {
  if (queue_.size() == kMostNodes) return;
  const auto* start = static_cast<const char*>(node.id());
  __builtin_prefetch(start);
  __builtin_prefetch(start + kLineBytes);
  __builtin_prefetch(start + sizeof(ir_internal::Node) + 2 * sizeof(UOp));
  queue_.push_back(&node);
}

void Prefetcher::Run() {
  for (const UOpSpan roots : roots_) {
    for (const UOp& root : roots) Push(root);
  }
  for (size_t next = 0; next < queue_.size() && queue_.size() < kMostNodes; ++next) {
    const UOp& node = *queue_[next];
    if (node.is({Op::kRange, Op::kAlloc})) {
      __builtin_prefetch(&node.arg() + 1);  // The end of the payload says which kind it is.
      continue;
    }
    for (const UOp& source : node.sources()) Push(source);
  }
}

}  // namespace uopd
