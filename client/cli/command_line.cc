#include "client/cli/command_line.h"

#include <getopt.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace uopd::cli {

absl::StatusOr<CommandLine> CommandLine::Parse(std::vector<std::string> words,
                                               const std::vector<Flag>& flags) {
  constexpr int kOperand = 1;
  constexpr int kFirstFlag = 256;
  std::vector<option> options;
  options.reserve(flags.size() + 1);
  for (const Flag& flag : flags) {
    options.push_back({flag.name, flag.value == nullptr ? no_argument : required_argument, nullptr,
                       kFirstFlag + static_cast<int>(options.size())});
  }
  options.push_back({});
  words.insert(words.begin(), "uop");
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());

  CommandLine line;
  const int argc = static_cast<int>(argv.size());
  for (optind = 1; optind < argc;) {
    const std::string word = argv[optind];
    const int found = getopt_long(argc, argv.data(), "-:", options.data(), nullptr);
    if (found == -1) break;
    if (found == kOperand) {
      line.operands_.emplace_back(optarg);
    } else if (found == ':') {
      return absl::InvalidArgumentError(absl::StrCat(word, " needs a value"));
    } else if (found < kFirstFlag) {
      const bool known = optopt >= kFirstFlag;
      return absl::InvalidArgumentError(
          absl::StrCat(word, known ? ": that flag takes no value" : " is not one of its flags"));
    } else {
      line.values_[flags[found - kFirstFlag].name].emplace_back(optarg == nullptr ? "" : optarg);
    }
  }
  line.operands_.insert(line.operands_.end(), words.begin() + optind, words.end());
  return line;
}

std::string CommandLine::Get(const std::string& flag, const std::string& otherwise) const {
  return Has(flag) ? values_.at(flag).back() : otherwise;
}

std::vector<std::string> CommandLine::GetAll(const std::string& flag) const {
  return Has(flag) ? values_.at(flag) : std::vector<std::string>();
}

absl::StatusOr<int> CommandLine::GetCount(const std::string& flag, int otherwise) const {
  if (!Has(flag)) return otherwise;
  if (int count = 0; absl::SimpleAtoi(Get(flag), &count) && count > 0) return count;
  return absl::InvalidArgumentError(
      absl::StrCat("--", flag, " is '", Get(flag), "', not a whole number above 0"));
}

}  // namespace uopd::cli
