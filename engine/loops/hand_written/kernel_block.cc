#include "engine/loops/hand_written/kernel_block.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/loops/hand_written/kernel_scopes.h"

namespace uopd {

bool KernelBlock::Binds(const UOp& open_range) const {
  if (!counter) return false;
  const bool by_id = IsUnrolledAxis(origin) || IsUnrolledAxis(open_range);
  return by_id ? RangeId(origin) == RangeId(open_range) : origin == open_range;
}

absl::StatusOr<UOp> KernelBlock::CounterOf(const UOp& range) const {
  for (const KernelBlock* block = this; block != nullptr; block = block->parent) {
    if (!block->Binds(range)) continue;
    if (block->counter.vmax() <= range.vmax()) return block->counter;
    return absl::InvalidArgumentError(
        absl::StrCat("axis ", RangeId(range), " has different sizes"));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("axis ", RangeId(range), " is used outside its loop"));
}

const KernelBlock::Result& KernelBlock::Use(const UOp& node, int& epoch) {
  int* waiter = &epoch;
  for (KernelBlock* block = this;; block = block->parent) {
    if (const auto found = block->results.find(node.id()); found != block->results.end()) {
      *waiter = std::max(*waiter, found->second.epoch);
      return found->second;
    }
    waiter = &block->epoch_in_parent;
  }
}

int KernelBlock::AddEffect(Statement statement) {
  statements.emplace(++effects, std::move(statement));
  return effects;
}

std::vector<Statement> KernelBlock::TakeStatements() {
  std::vector<Statement> ordered;
  ordered.reserve(statements.size());
  for (auto& [epoch, statement] : statements) ordered.push_back(std::move(statement));
  statements.clear();
  return ordered;
}

int KernelBlock::Close() {
  results.clear();
  if (statements.empty()) return epoch_in_parent;
  Statement statement = {
      .kind = control.is(Op::kRange) ? Statement::Kind::kLoop : Statement::Kind::kIf,
      .control = control,
      .body = TakeStatements()};
  if (effects > 0) return parent->AddEffect(std::move(statement));
  parent->AddRead(std::move(statement), epoch_in_parent);
  return epoch_in_parent;
}

}  // namespace uopd
