// Parses the text of an asm statement when a kernel first reaches it, and runs it.

#include <cstdarg>
#include <cstdlib>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

using absl::string_view;

constexpr int kMostRegisters = 320;

struct Step {
  int guard = -1;  // A predicate's register.
  bool is_guard_negated = false;
  std::string target;  // Of a bra, which has no action.
  std::vector<Operand> operands;
  Action action;
};

// The registers are the statement's operands, and then those that it declares.
struct Statement {
  int operand_count = 0;
  std::vector<int> declared_bytes;
  std::vector<Step> steps;
  std::map<std::string, size_t> labels;
};

class Parser {
 public:
  Parser(const char* text, int operand_count) : text_(text) {
    statement_.operand_count = operand_count;
    for (int i = 0; i < operand_count; ++i) registers_[absl::StrCat("%", i)] = i;
  }

  Statement Run() && {
    for (string_view line : absl::StrSplit(text_, ';')) {
      line.remove_prefix(std::min(line.find_first_not_of("{} \t\n"), line.size()));
      if (!line.empty()) Line(line);
    }
    for (const Step& step : statement_.steps) {
      if (!step.action && !statement_.labels.contains(step.target)) Invalid(step.target);
    }
    if (registers_.size() > kMostRegisters) Invalid("so many registers");
    return std::move(statement_);
  }

 private:
  [[noreturn]] void Invalid(string_view part) const {
    Fault(kIllegalInstruction, "cannot read \"", part, "\" in asm(\"", text_, "\")");
  }

  static std::string TakeWord(string_view& line) {
    const string_view word = line.substr(0, line.find_first_of(" \t\n"));
    line = absl::StripAsciiWhitespace(line.substr(word.size()));
    return std::string(word);
  }

  void Line(string_view line) {
    std::string word = TakeWord(line);
    if (absl::EndsWith(word, ":")) {
      statement_.labels[word.substr(0, word.size() - 1)] = statement_.steps.size();
      if (line.empty() || line == "}") return;
      word = TakeWord(line);
    }
    if (word == ".reg") return Declare(line);
    Step& step = statement_.steps.emplace_back();
    if (string_view guard = word; absl::ConsumePrefix(&guard, "@")) {
      step.is_guard_negated = absl::ConsumePrefix(&guard, "!");
      step.guard = RegisterNamed(guard);
      word = TakeWord(line);
    }
    if (word == "bra" || word == "bra.uni") {
      step.target = std::string(line);
    } else {
      step.operands = Operands(line);
      step.action = Decode(word, step.operands);
    }
  }

  void Declare(string_view line) {
    const std::string type = TakeWord(line);
    const int bytes = absl::EndsWith(type, "64") ? 8 : absl::EndsWith(type, "16") ? 2 : 4;
    for (const string_view name : absl::StrSplit(line, ',')) {
      registers_[std::string(absl::StripAsciiWhitespace(name))] =
          statement_.operand_count + static_cast<int>(statement_.declared_bytes.size());
      statement_.declared_bytes.push_back(bytes);
    }
  }

  std::vector<Operand> Operands(string_view line) const {
    std::vector<Operand> operands;
    int depth = 0;
    for (const string_view piece : absl::StrSplit(line, absl::ByAnyChar(",|"), absl::SkipEmpty())) {
      if (depth == 0) operands.emplace_back();
      std::string term;
      for (const char c : piece) {
        if (c == '{' || c == '[') {
          ++depth;
        } else if (c == '}' || c == ']') {
          --depth;
        } else if (!absl::ascii_isspace(c)) {
          term += c;
        }
      }
      operands.back().push_back(ReadTerm(term));
    }
    if (depth != 0) Invalid(line);
    return operands;
  }

  Term ReadTerm(const std::string& text) const {
    Term term;
    if (text == "_") return term;
    for (const string_view part : absl::StrSplit(text, '+')) {
      if (part.empty()) Invalid(text);
      if (part[0] != '-' && !absl::ascii_isdigit(part[0])) {
        term.register_index = RegisterNamed(part);
        continue;
      }
      // 0f3f800000 has the bits of a float.
      const std::string number = absl::StartsWith(part, "0f") || absl::StartsWith(part, "0F")
                                     ? absl::StrCat("0x", part.substr(2))
                                     : std::string(part);
      char* end = nullptr;
      term.constant += std::strtoull(number.c_str(), &end, 0);
      if (*end != '\0') Invalid(text);
    }
    return term;
  }

  int RegisterNamed(string_view name) const {
    const auto found = registers_.find(std::string(name));
    if (found == registers_.end()) Invalid(name);
    return found->second;
  }

  const char* const text_;
  Statement statement_;
  std::map<std::string, int> registers_;
};

// By the address that the statement's call returns to.
struct ParsedStatements {
  std::unordered_map<const void*, Statement> by_site;
};

void Run(const Statement& statement, Thread& thread, const Register* registers) {
  for (size_t next = 0; next < statement.steps.size();) {
    const Step& step = statement.steps[next++];
    if (step.guard >= 0 &&
        (*static_cast<const char*>(registers[step.guard].place) != 0) == step.is_guard_negated) {
      continue;
    }
    if (step.action) {
      Call call(thread, step.operands, registers);
      step.action(call);
    } else {
      next = statement.labels.at(step.target);
    }
  }
}

}  // namespace

extern "C" void emulator_asm(const char* text, const char* constraints, ...) {
  Thread& thread = RunningThread();
  auto& parsed = thread.block->grid.module_state->Get<ParsedStatements>().by_site;
  const void* site = __builtin_return_address(0);
  auto found = parsed.find(site);
  if (found == parsed.end()) {
    const int count = static_cast<int>(string_view(constraints).size() / 2);
    found = parsed.emplace(site, Parser(text, count).Run()).first;
  }
  const Statement& statement = found->second;

  Register registers[kMostRegisters];
  uint64_t values[kMostRegisters];
  int count = 0;
  va_list arguments;
  va_start(arguments, constraints);
  for (const char* constraint = constraints; *constraint != '\0'; constraint += 2, ++count) {
    const char type = constraint[1];
    const int bytes = type == 'h' ? 2 : type == 'r' || type == 'f' ? 4 : 8;
    if (constraint[0] == ' ') {
      values[count] = va_arg(arguments, unsigned long long);
      registers[count] = {&values[count], bytes};
    } else {
      registers[count] = {va_arg(arguments, void*), bytes};
    }
  }
  va_end(arguments);
  for (const int bytes : statement.declared_bytes) {
    values[count] = ~uint64_t{0};
    registers[count] = {&values[count], bytes};
    ++count;
  }
  Run(statement, thread, registers);
}

}  // namespace uopd::emulator
