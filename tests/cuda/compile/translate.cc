#include "tests/cuda/compile/translate.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace uopd::emulator {
namespace {

using absl::StrAppend;
using absl::string_view;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

class Translator {
 public:
  explicit Translator(string_view source) : source_(source), rest_(source) {}

  absl::StatusOr<std::string> Run() && {
    while (!rest_.empty()) {
      const string_view token = Next();
      if (token == "asm" || token == "__asm__") {
        if (!Asm()) return Unsupported("this form of asm statement");
      } else if (token == "__shared__") {
        if (!Shared()) return Unsupported("shared memory other than an extern array");
      } else if (token == "struct") {
        Struct();
      } else {
        if (token == "__global__") Translator(*this, rest_).AddEntry(entries_);
        StrAppend(&out_, token);
      }
    }
    return absl::StrCat(out_, "\n", entries_);
  }

 private:
  Translator(const Translator& outer, string_view rest) : source_(outer.source_), rest_(rest) {}

  absl::Status Unsupported(string_view what) const {
    const auto line = 1 + std::count(source_.data(), rest_.data(), '\n');
    return absl::UnimplementedError(absl::StrCat("line ", line, ": the emulator lacks ", what));
  }

  // Takes a word, a literal, a comment or one other character.
  string_view Next() {
    if (rest_.empty()) return rest_;
    size_t size = 1;
    if (IsWordCharacter(rest_[0])) {
      while (size < rest_.size() && IsWordCharacter(rest_[size])) ++size;
    } else if (rest_[0] == '"' || rest_[0] == '\'') {
      while (size < rest_.size() && rest_[size] != rest_[0]) size += rest_[size] == '\\' ? 2 : 1;
      ++size;
    } else if (absl::StartsWith(rest_, "//")) {
      size = rest_.find('\n');
    } else if (absl::StartsWith(rest_, "/*")) {
      size = std::min(rest_.find("*/"), rest_.size()) + 2;
    }
    const string_view token = rest_.substr(0, size);
    rest_.remove_prefix(token.size());
    return token;
  }

  // The next token that means something. What comes before it is copied.
  string_view NextSignificant() {
    for (;;) {
      const string_view token = Next();
      const bool is_comment = token.size() > 1 && token[0] == '/';
      if (token.empty() || !(is_comment || token == "\\" || absl::ascii_isspace(token[0])))
        return token;
      StrAppend(&out_, token);
    }
  }

  // Takes the text up to the parenthesis that closes an open one, and that parenthesis.
  string_view Parenthesized() {
    const char* start = rest_.data();
    for (int depth = 1; depth > 0 && !rest_.empty();) {
      const string_view token = Next();
      depth += token == "(" ? 1 : token == ")" ? -1 : 0;
    }
    return {start, static_cast<size_t>(rest_.data() - start)};
  }

  bool Asm() {
    string_view token = NextSignificant();
    if (token == "volatile" || token == "__volatile__") token = NextSignificant();
    if (token != "(") return false;
    out_ += "emulator_asm(";
    for (token = Next(); token != ":" && token != ")"; token = Next()) {
      if (token.empty()) return false;
      StrAppend(&out_, token, token == "(" ? Parenthesized() : "");
    }
    const size_t end_of_text = out_.size();
    std::string constraints;
    // The sections after the text are the outputs, the inputs and the clobbers.
    for (int section = 0; token != ")"; token = NextSignificant()) {
      section += token == ":" ? 1 : 0;
      if (token == ":" || token == ",") continue;
      if (token.size() < 3 || token[0] != '"') return false;
      if (section == 3) continue;
      const char mode = section == 1 ? token[1] : ' ';
      const string_view letter = token.substr(token.size() - 2, 1);
      if (!absl::StrContains("hrlfdn", letter) || NextSignificant() != "(") return false;
      if (section == 1 ? mode != '=' && mode != '+' : token.size() != 3) return false;
      StrAppend(&constraints, string_view(&mode, 1), letter);
      StrAppend(&out_, ", uopd::emulator::", section == 1 ? "Output<'" : "Input<'", letter, "'>(",
                Parenthesized());
    }
    out_.insert(end_of_text, absl::StrCat(", \"", constraints, "\""));
    out_ += ")";
    return true;
  }

  bool Shared() {
    const string_view declaration = rest_.substr(0, rest_.find(';'));
    if (!absl::EndsWith(declaration, "[]")) return false;
    StrAppend(&out_, declaration, R"( __asm__("emulator_shared"))");
    rest_.remove_prefix(declaration.size());
    return true;
  }

  // UndefinedBehaviorSanitizer checks the alignment of a struct's copy only if that is not trivial.
  void Struct() {
    out_ += "struct";
    const string_view next = absl::StripLeadingAsciiWhitespace(rest_);
    if (!absl::StartsWith(next, "alignas") && !absl::StartsWith(next, "__align__")) return;
    for (int depth = 0; !rest_.empty();) {
      const string_view token = Next();
      depth += token == "{" ? 1 : token == "}" ? -1 : 0;
      const bool is_end = depth == 0 && token == "}";
      if (is_end) out_ += "[[no_unique_address]] uopd::emulator::NotTrivial emulator_copies; ";
      StrAppend(&out_, token);
      if (is_end) return;
    }
  }

  // Reads on from a __global__ to the function's name.
  void AddEntry(std::string& entries) {
    string_view bounds = ")";
    string_view name;
    for (string_view token = NextSignificant(); !token.empty(); token = NextSignificant()) {
      if (token != "(") {
        name = token;
      } else if (name == "__launch_bounds__") {
        bounds = Parenthesized();
      } else {
        break;
      }
    }
    StrAppend(&entries, R"(extern "C" __attribute__((visibility("default"))) )",
              "const uopd::emulator::Entry emulator_entry_", name, " = uopd::emulator::Signature<",
              name, ">::Describe(", bounds, ";\n");
  }

  const string_view source_;
  string_view rest_;
  std::string out_;
  std::string entries_;
};

}  // namespace

absl::StatusOr<std::string> TranslateForHost(string_view source) {
  return Translator(source).Run();
}

}  // namespace uopd::emulator
