#include "engine/schedule/chunks/chunk_products.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/ir/accessors.h"
#include "engine/kernel/families/contraction.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/chunks/chunk_plan.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/nests/order.h"

namespace uopd {
namespace {

// A product is wide if its rows are this many times longer than its sum. A network's hidden layers
// mostly are not.
constexpr int64_t kLeastWidening = 6;
// Each chunk has kernels of its own to compile.
constexpr int64_t kMostChunks = 8;
// Each takes a sweep over all nests, so this keeps the pass linear.
constexpr size_t kMostProducts = 8;

struct WideProduct {
  UOp state;
  UOps rows;  // The ranges that number them.
  int64_t chunks = 0;
};

std::optional<WideProduct> FindWideProduct(const Nest& nest, const SchedulePolicy& policy) {
  if (IsUnfusable(nest)) return std::nullopt;
  const UOp& store = nest.stores[0];
  const double bytes = Iterations(nest.ranges) * BufferOf(store).dtype().bytes();
  const auto least_bytes = static_cast<double>(policy.least_chunked_bytes);
  if (bytes < least_bytes) return std::nullopt;
  const std::optional<family::Factors> factors =
      family::FindFactors(ReductionOf(nest), nest.ranges);
  if (!factors || !factors->batch.empty()) return std::nullopt;
  const bool m_is_outer =
      StrideOf(AddressOf(store), factors->m[0]) > StrideOf(AddressOf(store), factors->n[0]);
  const UOps& rows = m_is_outer ? factors->m : factors->n;
  const double depth = Iterations(factors->k);
  if (Iterations(m_is_outer ? factors->n : factors->m) < kLeastWidening * depth) {
    return std::nullopt;
  }
  // Every chunk reads the other factor, and may update its gradient. One with fewer rows than the
  // sum has terms would be smaller than those.
  const double most =
      std::min({1.0 * kMostChunks, Iterations(rows) / depth, 4 * bytes / least_bytes});
  if (most < 2) return std::nullopt;
  return WideProduct{BufferOf(store), rows,
                     static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)))};
}

// The nests that must run within the chunks: the product, all that read it or an elementwise
// function of it, and those that lie between two of these. `nests` are in order.
std::vector<size_t> FindMembers(const std::vector<Nest>& nests, size_t product,
                                const Memory& memory) {
  using Classes = absl::flat_hash_set<int32_t>;
  const auto touch = [&](const UOps& states, const Classes& classes) {
    return std::ranges::any_of(
        states, [&](const UOp& state) { return classes.contains(memory.AliasClass(state)); });
  };
  const auto add = [&](const UOps& states, Classes& classes) {
    for (const UOp& state : states) classes.insert(memory.AliasClass(state));
  };
  Classes wide;
  Classes affected;
  std::vector<std::pair<size_t, bool>> later;  // Each with whether it is sure to be a member.
  for (size_t i = product; i < nests.size(); ++i) {
    const UOps reads = StatesRead(nests[i]);
    const UOps writes = StatesWritten(nests[i]);
    if (i != product && !touch(reads, affected) && !touch(writes, affected)) continue;
    const bool is_sure = i == product || touch(reads, wide);
    later.emplace_back(i, is_sure);
    add(writes, affected);
    const bool is_as_large = 2 * Iterations(nests[i].ranges) > Iterations(nests[product].ranges);
    if (i == product || (is_sure && is_as_large && !ReductionOf(nests[i]))) add(writes, wide);
  }
  Classes needed;
  std::vector<size_t> members;
  for (auto each = later.rbegin(); each != later.rend(); ++each) {
    const auto [i, is_sure] = *each;
    if (!is_sure && !touch(StatesWritten(nests[i]), needed)) continue;
    add(StatesRead(nests[i]), needed);
    members.push_back(i);
  }
  std::ranges::reverse(members);
  return members;
}

// Returns whether it changed the nests, which are in order.
bool TryChunks(const UOp& state, Workspace& work) {
  const auto producer = std::ranges::find_if(work.nests, [&](const Nest& nest) {
    return !nest.custom.value && BufferOf(nest.stores[0]) == state;
  });
  if (producer == work.nests.end()) return false;
  const std::optional<WideProduct> product = FindWideProduct(*producer, work.policy);
  if (!product) return false;
  const std::vector<size_t> members =
      FindMembers(work.nests, producer - work.nests.begin(), work.memory);
  std::vector<Nest> nests;
  nests.reserve(members.size());
  for (const size_t member : members) nests.push_back(work.nests[member]);
  const std::optional<ChunkPlan> plan = ChunkPlan::Of(nests, product->rows, work.memory);
  if (!plan) return false;
  // Where the members take slices of the rows, fewer chunks may line up though more do not.
  for (int64_t chunks = product->chunks; chunks > 1; chunks /= 2) {
    std::optional<std::vector<Nest>> chunked = plan->Unroll(chunks, work);
    if (!chunked) continue;
    for (const size_t member : members) work.nests[member].stores.clear();
    std::erase_if(work.nests,
                  [](const Nest& nest) { return nest.stores.empty() && !nest.custom.value; });
    std::ranges::move(*chunked, std::back_inserter(work.nests));
    return true;
  }
  return false;
}

}  // namespace

absl::Status ChunkProducts(Workspace& work) {
  if (work.policy.least_chunked_bytes == 0) return absl::OkStatus();
  std::multimap<int64_t, UOp, std::greater<>> by_size;
  for (const Nest& nest : work.nests) {
    if (const std::optional<WideProduct> product = FindWideProduct(nest, work.policy)) {
      by_size.emplace(product->state.dtype().ptr_size(), product->state);
    }
    if (by_size.size() > kMostProducts) by_size.erase(std::prev(by_size.end()));
  }
  bool is_in_order = false;
  for (const auto& [size, state] : by_size) {
    if (!is_in_order) UOPD_RETURN_IF_ERROR(OrderNests(work));
    is_in_order = !TryChunks(state, work);
  }
  return absl::OkStatus();
}

}  // namespace uopd
