#include "engine/runtime/cpu/arena_pool.h"

#include <tuple>
#include <utility>

#include "engine/program/status_macros.h"

namespace uopd {
namespace {

std::unique_ptr<Pages> Empty(std::atomic<Pages*>& slot) {
  if (slot.load(std::memory_order_relaxed) == nullptr) return nullptr;
  return std::unique_ptr<Pages>(slot.exchange(nullptr));
}

}  // namespace

ArenaPool::~ArenaPool() {
  for (std::atomic<Pages*>& slot : idle_) Empty(slot);
}

absl::StatusOr<std::unique_ptr<Pages>> ArenaPool::Take(int64_t bytes) {
  for (std::atomic<Pages*>& slot : idle_) {
    std::unique_ptr<Pages> arena = Empty(slot);
    if (arena == nullptr) continue;
    if (arena->size() >= bytes) return arena;
    break;  // This arena is too small: free it, and map a larger one.
  }
  UOPD_ASSIGN_OR_RETURN(Pages pages, Pages::Map(bytes));
  return std::make_unique<Pages>(std::move(pages));
}

void ArenaPool::Return(std::unique_ptr<Pages> arena) {
  for (std::atomic<Pages*>& slot : idle_) {
    Pages* empty = nullptr;
    if (slot.compare_exchange_strong(empty, arena.get())) {
      std::ignore = arena.release();
      return;
    }
  }
}

void ArenaPool::Discard(int64_t bytes) {
  for (std::atomic<Pages*>& slot : idle_) {
    std::unique_ptr<Pages> arena = Empty(slot);
    if (arena != nullptr && arena->size() != bytes) Return(std::move(arena));
  }
}

}  // namespace uopd
