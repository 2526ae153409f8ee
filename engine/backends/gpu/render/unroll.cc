#include "engine/backends/gpu/render/unroll.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "engine/ir/accessors.h"
#include "engine/loops/intrinsic.h"

namespace uopd {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kMostLoadedRegisters = 40;
constexpr int64_t kMostInstructions = 2048;
constexpr int64_t kLongestWhole = 16;
constexpr int64_t kLongestPart = 8;

struct Body {
  ValueId loop = kNoValue;
  int64_t instructions = 0;
  int64_t loaded_registers = 0;  // From the kernel's buffers.
  bool stays_rolled = false;     // It has a barrier, or a statement of custom code, of any size.
};

int64_t CountFor(const Body& body, const UOp& end) {
  if (body.stays_rolled) return 1;
  const int64_t most = std::min(kMostLoadedRegisters / std::max<int64_t>(body.loaded_registers, 1),
                                kMostInstructions / std::max<int64_t>(body.instructions, 1));
  if (ConstInt(end) && end.vmax() <= std::min(most, kLongestWhole)) return end.vmax();
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(most, 1, kLongestPart)));
}

}  // namespace

std::vector<int> UnrollCounts(const LinearKernel& kernel) {
  const std::vector<Instruction>& code = kernel.instructions;
  std::vector<int> counts(code.size(), 1);
  std::vector<Body> open(1);
  for (ValueId id = 0; id < std::ssize(code); ++id) {
    const Instruction& instruction = code[id];
    open.back().instructions += instruction.op != Op::kGep && instruction.kind != Kind::kCarry;
    open.back().stays_rolled |= instruction.kind == Kind::kBarrier ||
                                (instruction.op == Op::kCustom && !IntrinsicOf(instruction.node));
    if (instruction.kind == Kind::kLoad && IndexBuffer(instruction.node).is(Op::kParam)) {
      open.back().loaded_registers += instruction.dtype.lanes();
    } else if (instruction.kind == Kind::kLoop) {
      open.push_back({id});
    } else if (instruction.kind == Kind::kEndLoop) {
      const Body body = open.back();
      open.pop_back();
      const int64_t count = CountFor(body, RangeEnd(code[instruction.operands[0]].node));
      counts[body.loop] = static_cast<int>(count);
      open.back().instructions += count * body.instructions;
      open.back().loaded_registers += count * body.loaded_registers;
      open.back().stays_rolled |= body.stays_rolled;
    }
  }
  return counts;
}

}  // namespace uopd
