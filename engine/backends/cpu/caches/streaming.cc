#include "engine/backends/cpu/caches/streaming.h"

#include <algorithm>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/linear.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kLastCacheBytes = 32 << 20;
constexpr int64_t kNearCacheBytes = 2 << 20;
// Each partly written line holds one of a core's few write buffers.
constexpr size_t kMostStreams = 4;

bool IsLarger(const UOp& buffer, int64_t bytes) {
  return buffer.is(Op::kParam) && buffer.arg_as<ParamArg>().alias_group == 0 &&
         buffer.dtype().ptr_size() > bytes / buffer.dtype().bytes();
}

// Whether the iterations of `loop` make `store` write one whole line after another.
bool FillsLines(const UOp& store, const UOp& loop) {
  const DType type = StoreValue(store).dtype();
  const int64_t line = kLineBytes / BufferOf(store).dtype().bytes();
  if (!loop || type.is_bool() || type.bytes() % 16 != 0 || IndexGate(AccessIndex(store)) ||
      AddressOf(store).dtype().is_vector()) {
    return false;
  }
  Linear start(AddressOf(store));
  if (start.ScaleOf(loop) != type.lanes()) return false;
  start.Add(loop, -type.lanes());
  return start.constant() % line == 0 && std::ranges::all_of(start.terms(), [&](const auto& term) {
           return term.scale % line == 0;
         });
}

struct Survey {
  UOps stored;
  UOps unsuited;
  UOps expressions;

  void Visit(const std::vector<Statement>& body, const UOp& loop) {
    for (const Statement& statement : body) {
      const bool repeats = statement.kind == Statement::Kind::kLoop;
      Visit(statement.body, repeats ? statement.control : loop);
      if (statement.control)
        expressions.push_back(repeats ? RangeEnd(statement.control) : statement.control);
      for (const UOp& store : statement.stores) {
        expressions.push_back(store);
        if (!store.is(Op::kStore) || IsPrefetch(store)) continue;
        if (!IsLarger(BufferOf(store), kNearCacheBytes)) continue;
        UOps& buffers = FillsLines(store, loop) ? stored : unsuited;
        if (std::ranges::count(buffers, BufferOf(store)) == 0) buffers.push_back(BufferOf(store));
      }
    }
  }
};

void DropPrefetches(std::vector<Statement>& body, const UOps& buffers) {
  for (Statement& statement : body) {
    DropPrefetches(statement.body, buffers);
    std::erase_if(statement.stores, [&](const UOp& store) {
      return IsPrefetch(store) && std::ranges::count(buffers, BufferOf(store)) > 0;
    });
  }
  std::erase_if(body, [](const Statement& s) { return s.body.empty() && s.stores.empty(); });
}

}  // namespace

LoopNest StreamLargeOutputs(LoopNest nest, Steps& steps) {
  Survey survey;
  survey.Visit(nest.body, {});
  if (survey.stored.empty()) return nest;
  for (const UOp& buffer : survey.unsuited) std::erase(survey.stored, buffer);
  bool has_windows = false;
  for (const UOp& load : NodesOf(survey.expressions, Op::kLoad)) {
    // A loop over padded windows runs slower with streaming stores.
    const UOp gate = IndexGate(AccessIndex(load));
    has_windows |= gate && gate.dtype().is_vector();
    std::erase(survey.stored, BufferOf(load));
  }
  const auto is_cached = [](const UOp& buffer) { return !IsLarger(buffer, kLastCacheBytes); };
  const bool is_beyond_cache = !std::ranges::all_of(survey.stored, is_cached);
  if (is_beyond_cache) std::erase_if(survey.stored, is_cached);
  if (survey.stored.empty() || survey.stored.size() > kMostStreams) return nest;
  if (!steps.Switch(steps::kStreaming, is_beyond_cache && !has_windows)) return nest;
  nest.streamed = survey.stored;
  DropPrefetches(nest.body, nest.streamed);
  return nest;
}

}  // namespace uopd
