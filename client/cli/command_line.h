#ifndef UOPD_CLIENT_CLI_COMMAND_LINE_H_
#define UOPD_CLIENT_CLI_COMMAND_LINE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd::cli {

struct Flag {
  const char* name;
  const char* value;  // What its value is called in the help, or null for a switch.
  const char* help;
};

// What followed a command's name.
class CommandLine {
 public:
  // Flags may stand anywhere among the operands, as --name=value or --name value.
  static absl::StatusOr<CommandLine> Parse(std::vector<std::string> words,
                                           const std::vector<Flag>& flags);

  const std::vector<std::string>& operands() const { return operands_; }
  bool Has(const std::string& flag) const { return values_.contains(flag); }
  // The last value given.
  std::string Get(const std::string& flag, const std::string& otherwise = "") const;
  std::vector<std::string> GetAll(const std::string& flag) const;
  // A whole number above zero.
  absl::StatusOr<int> GetCount(const std::string& flag, int otherwise) const;

 private:
  std::vector<std::string> operands_;
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  static constexpr size_t kAny = SIZE_MAX;

  const char* name;      // One word or two.
  const char* operands;  // For the help.
  size_t min_operands;
  size_t max_operands;
  const char* summary;
  std::vector<Flag> flags;
  absl::Status (*run)(const CommandLine&);
};

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_COMMAND_LINE_H_
