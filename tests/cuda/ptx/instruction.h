#ifndef UOPD_TESTS_CUDA_PTX_INSTRUCTION_H_
#define UOPD_TESTS_CUDA_PTX_INSTRUCTION_H_

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tests/cuda/machine/block.h"

// The PTX instructions that a kernel's asm statements may use. To add some, put a file in this
// folder with a Definition for each:
//
//   const Definition kNot(R"(not\.b(32|64))", {.operands = "1 1"}, [](const Groups&) -> Action {
//     return [](Call& call) { call.Set(0, ~call.Get(1)); };
//   });
//
// An asm statement may also have braces, .reg, labels, @predicates and bra.

namespace uopd::emulator {

// A C++ variable that is bound to an asm statement, or one that the statement declares.
struct Register {
  void* place;
  int bytes;
};

// A register plus a constant. Either may be missing, as both are in the sink, `_`.
struct Term {
  int register_index = -1;
  uint64_t constant = 0;
};

// One term, or those within braces or brackets: [%1, {%2, %3 + 8}] has three.
using Operand = std::vector<Term>;

// One thread's execution of one instruction. Operands and their elements count from 0.
class Call {
 public:
  Call(Thread& thread, const std::vector<Operand>& operands, const Register* registers)
      : thread_(thread), operands_(operands), registers_(registers) {}

  Thread& thread() const { return thread_; }
  SharedMemory& shared() const { return thread_.block->shared; }

  int operand_count() const { return static_cast<int>(operands_.size()); }
  int element_count(int operand) const { return static_cast<int>(operands_[operand].size()); }

  // A register's bits are extended with zeros.
  uint64_t Get(int operand, int element = 0) const {
    const Term& term = operands_[operand][element];
    if (term.register_index < 0) return term.constant;
    const auto [place, bytes] = registers_[term.register_index];
    return term.constant + (bytes == 4   ? Load<uint32_t>(place)
                            : bytes == 2 ? Load<uint16_t>(place)
                                         : Load<uint64_t>(place));
  }

  float GetFloat(int operand, int element = 0) const {
    return std::bit_cast<float>(static_cast<uint32_t>(Get(operand, element)));
  }

  void Set(int operand, uint64_t bits, int element = 0) const {
    const Term& term = operands_[operand][element];
    if (term.register_index < 0) return;
    const Register& target = registers_[term.register_index];
    std::memcpy(target.place, &bits, target.bytes);
  }

  void SetFloat(int operand, float value, int element = 0) const {
    Set(operand, std::bit_cast<uint32_t>(value), element);
  }

  // The kernel's variable behind an output, for a result that arrives after the statement.
  void* Place(int operand, int element = 0) const {
    return registers_[operands_[operand][element].register_index].place;
  }

  // For a .sync.aligned instruction. Waits until all 32 threads of the warp, or all 128 of the
  // warpgroup, are at this instruction. One of them then calls `work` with the calls of all.
  void Together(const char* name, int threads,
                absl::FunctionRef<void(absl::Span<Call* const>)> work);

 private:
  template <typename T>
  static uint64_t Load(const void* place) {
    T value;
    std::memcpy(&value, place, sizeof value);
    return value;
  }

  Thread& thread_;
  const std::vector<Operand>& operands_;
  const Register* registers_;
};

using Action = std::function<void(Call&)>;
// What the groups of a Definition's pattern matched, from 1. An absent group is empty.
using Groups = std::vector<std::string>;

struct Requirements {
  // The number of elements in each operand, such as "4 1". `*` is any number, and a last `?` makes
  // the last operand optional. Null accepts all.
  const char* operands = nullptr;
  int sm = 0;                // The first architecture that has the instruction.
  bool is_specific = false;  // Only that architecture has it, and only as in sm_90a.
};

// Defines the instructions whose whole opcode, with its qualifiers, matches a POSIX extended
// regular expression. `decode` runs once for each place in a kernel that has one, and may Fault.
struct Definition {
  Definition(const char* pattern, Requirements requirements, Action (*decode)(const Groups&));
};

// Faults if no Definition fits, or if the running kernel's architecture lacks the instruction.
Action Decode(const std::string& opcode, const std::vector<Operand>& operands);

// For a `decode` whose requirement depends on the qualifiers.
void RequireArchitecture(int sm, const std::string& opcode);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_PTX_INSTRUCTION_H_
