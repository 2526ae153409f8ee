#include "engine/loops/linearize/kernel_writer.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"

namespace uopd {
namespace {

using Kind = Instruction::Kind;

size_t Hash(const Instruction& instruction, int version) {
  const bool is_leaf = instruction.node && instruction.operands.empty();
  return absl::HashOf(instruction.kind, instruction.op, instruction.dtype, instruction.operands,
                      instruction.immediate, version,
                      is_leaf ? instruction.node.content_hash() : 0);
}

const Arg& Payload(const Instruction& instruction) {
  static const Arg kNone;
  return instruction.node ? instruction.node.arg() : kNone;
}

bool Equal(const Instruction& a, const Instruction& b) {
  return a.kind == b.kind && a.op == b.op && a.dtype == b.dtype && a.operands == b.operands &&
         a.immediate == b.immediate && Payload(a) == Payload(b);
}

bool IsEffect(const Instruction& instruction) {
  switch (instruction.kind) {
    case Kind::kStore:
    case Kind::kCopy:
    case Kind::kBarrier:
    case Kind::kLoop:
    case Kind::kEndLoop:
    case Kind::kIf:
    case Kind::kEndIf:
      return true;
    default:
      return instruction.op == Op::kCustom;
  }
}

}  // namespace

KernelWriter::KernelWriter() : open_(1) {}

bool KernelWriter::IsVisible(ValueId value) const {
  const Place& place = places_[value];
  return place.depth <= depth() && open_[place.depth].serial == place.serial;
}

ValueId KernelWriter::Create(Instruction instruction, int at_depth, int version) {
  instructions_.push_back(std::move(instruction));
  places_.push_back({.depth = at_depth, .serial = open_[at_depth].serial, .version = version});
  return static_cast<ValueId>(instructions_.size()) - 1;
}

ValueId KernelWriter::Append(Instruction instruction) {
  return open_.back().body.emplace_back(Create(std::move(instruction), depth()));
}

ValueId KernelWriter::Share(Instruction instruction, int least_depth, int version) {
  auto& candidates = by_hash_[Hash(instruction, version)];
  for (const ValueId other : candidates) {
    if (IsVisible(other) && places_[other].version == version && Equal(at(other), instruction)) {
      return other;
    }
  }
  int target = least_depth;
  for (const ValueId operand : instruction.operands) {
    if (operand != kNoValue) target = std::max(target, DepthOf(operand));
  }
  // Hoisting an instruction out of an If gains nothing, unless it leaves a loop too.
  while (!instruction.operands.empty() && target < depth() && open_[target + 1].is_if) ++target;
  const ValueId value = Create(std::move(instruction), target, version);
  if (!candidates.empty() && !IsVisible(candidates.back())) candidates.pop_back();
  candidates.push_back(value);
  return open_[target].body.emplace_back(value);
}

void KernelWriter::Open(Instruction opener) {
  open_.push_back({.serial = ++regions_opened_, .is_if = opener.kind == Kind::kIf});
  open_.back().head.push_back(Create(std::move(opener), depth()));
}

ValueId KernelWriter::AddToLoopHead(Instruction instruction, int loop_depth) {
  return open_[loop_depth].head.emplace_back(Create(std::move(instruction), loop_depth));
}

void KernelWriter::Close(Instruction closer) {
  Append(std::move(closer));
  const Region region = std::move(open_.back());
  open_.pop_back();
  std::vector<ValueId>& parent = open_.back().body;
  parent.insert(parent.end(), region.head.begin(), region.head.end());
  parent.insert(parent.end(), region.body.begin(), region.body.end());
}

int KernelWriter::InnermostIf() const {
  int found = depth();
  while (found > 0 && !open_[found].is_if) --found;
  return found;
}

std::vector<Instruction> KernelWriter::Finish() && {
  const std::vector<ValueId>& order = open_[0].body;
  std::vector<bool> live(instructions_.size());
  std::vector<ValueId> pending;
  for (const ValueId value : order) {
    if (IsEffect(at(value))) pending.push_back(value);
  }
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (value == kNoValue || live[value]) continue;
    live[value] = true;
    pending.insert(pending.end(), at(value).operands.begin(), at(value).operands.end());
  }

  std::vector<ValueId> position(instructions_.size(), kNoValue);
  std::vector<Instruction> result;
  for (const ValueId value : order) {
    if (!live[value]) continue;
    position[value] = static_cast<ValueId>(result.size());
    result.push_back(std::move(at(value)));
  }
  for (Instruction& instruction : result) {
    for (ValueId& operand : instruction.operands) {
      if (operand != kNoValue) operand = position[operand];
    }
  }
  return result;
}

}  // namespace uopd
