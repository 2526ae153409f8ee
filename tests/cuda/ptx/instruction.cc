#include "tests/cuda/ptx/instruction.h"

#include <regex.h>

#include <cstdlib>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/cuda/machine/collectives.h"

namespace uopd::emulator {
namespace {

struct Known {
  const char* pattern;
  Requirements requirements;
  Action (*decode)(const Groups&);
  regex_t* compiled = nullptr;  // On first use.
};

std::vector<Known>& AllKnown() {
  static auto* const known = new std::vector<Known>;
  return *known;
}

// Empty unless it matches.
Groups Match(Known& known, const std::string& opcode) {
  if (known.compiled == nullptr) {
    known.compiled = new regex_t;
    if (regcomp(known.compiled, absl::StrCat("^", known.pattern, "$").c_str(), REG_EXTENDED) != 0) {
      ReportViolation(absl::StrCat("not a regular expression: ", known.pattern));
      std::abort();
    }
  }
  std::vector<regmatch_t> matches(known.compiled->re_nsub + 1);
  Groups groups;
  if (regexec(known.compiled, opcode.c_str(), matches.size(), matches.data(), 0) != 0)
    return groups;
  for (const auto [start, end] : matches)
    groups.push_back(start < 0 ? "" : opcode.substr(start, end - start));
  return groups;
}

bool HasShape(const std::vector<Operand>& operands, absl::string_view shape) {
  const bool is_last_optional = absl::ConsumeSuffix(&shape, "?");
  std::vector<absl::string_view> counts = absl::StrSplit(shape, ' ', absl::SkipEmpty());
  if (is_last_optional && operands.size() < counts.size()) counts.pop_back();
  return std::ranges::equal(operands, counts, [](const Operand& operand, absl::string_view count) {
    return count == "*" || count == absl::StrCat(operand.size());
  });
}

}  // namespace

void Call::Together(const char* name, int threads,
                    absl::FunctionRef<void(absl::Span<Call* const>)> work) {
  Meet({.name = name, .site = &operands_, .size = threads}, this,
       [&](absl::Span<void* const> brought) {
         std::vector<Call*> calls(brought.size());
         for (size_t i = 0; i < calls.size(); ++i) calls[i] = static_cast<Call*>(brought[i]);
         work(calls);
       });
}

Definition::Definition(const char* pattern, Requirements requirements,
                       Action (*decode)(const Groups&)) {
  AllKnown().push_back({pattern, requirements, decode});
}

void RequireArchitecture(int sm, const std::string& opcode) {
  const int compiled_for = RunningThread().block->grid.sm;
  if (compiled_for < sm)
    Fault(kIllegalInstruction, opcode, " needs sm_", sm, ", and this is sm_", compiled_for);
}

Action Decode(const std::string& opcode, const std::vector<Operand>& operands) {
  for (Known& known : AllKnown()) {
    const Groups groups = Match(known, opcode);
    if (groups.empty()) continue;
    const auto [shape, sm, is_specific] = known.requirements;
    const Grid& grid = RunningThread().block->grid;
    RequireArchitecture(sm, opcode);
    if (is_specific && !(grid.is_specific && grid.sm == sm))
      Fault(kIllegalInstruction, opcode, " needs sm_", sm, "a");
    if (shape != nullptr && !HasShape(operands, shape))
      Fault(kIllegalInstruction, "the operands of ", opcode, " must have the sizes \"", shape,
            "\"");
    return known.decode(groups);
  }
  Fault(kIllegalInstruction, "tests/cuda/ptx does not define ", opcode);
}

}  // namespace uopd::emulator
