#include "server/process/command_line.h"

#include <glog/logging.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>
#include <utility>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"

namespace uopd {
namespace {

constexpr absl::string_view kUnits = "KMGT";

using Flags = std::map<std::string, absl::CommandLineFlag*>;

Flags FlagsOf(absl::string_view file) {
  Flags flags;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (absl::EndsWith(flag->Filename(), file)) flags.emplace(name, flag);
  }
  return flags;
}

void PrintHelp(absl::string_view usage, const Flags& flags) {
  std::cout << usage << "\n\n";
  for (const auto& [name, flag] : flags) {
    std::cout << "  --" << name << (flag->IsOfType<bool>() ? "" : "=" + flag->DefaultValue())
              << "\n      " << flag->Help() << "\n";
  }
}

}  // namespace

bool AbslParseFlag(absl::string_view text, ByteSize* size, std::string* error) {
  const std::string upper = absl::AsciiStrToUpper(text);
  absl::string_view number = upper;
  if (!absl::ConsumeSuffix(&number, "IB")) absl::ConsumeSuffix(&number, "B");
  if (absl::EndsWith(upper, "I")) number.remove_suffix(1);
  const size_t unit = number.empty() ? kUnits.npos : kUnits.find(number.back());
  if (unit != kUnits.npos) number.remove_suffix(1);
  double value = 0;
  const bool parsed = absl::SimpleAtod(number, &value);
  if (unit != kUnits.npos) value = std::ldexp(value, 10 * static_cast<int>(unit + 1));
  if (!parsed || !(value >= 0 && value <= 0x1p60)) {
    *error = "not a size such as 512M or 10G";
    return false;
  }
  size->bytes = static_cast<int64_t>(value);
  return true;
}

std::string AbslUnparseFlag(ByteSize size) {
  size_t unit = 0;
  for (; unit < kUnits.size() && size.bytes > 0 && size.bytes % 1024 == 0; ++unit) {
    size.bytes /= 1024;
  }
  return absl::StrCat(size.bytes, unit == 0 ? "" : kUnits.substr(unit - 1, 1));
}

bool AbslParseFlag(absl::string_view text, Period* period, std::string* error) {
  const bool parsed = absl::ParseDuration(text, &period->duration) ||
                      absl::ParseDuration(absl::StrCat(text, "s"), &period->duration);
  if (parsed && period->duration >= absl::ZeroDuration()) return true;
  *error = "not a time such as 500ms, 30s or 10m";
  return false;
}

std::string AbslUnparseFlag(Period period) { return absl::FormatDuration(period.duration); }

void ExitWithError(int code, absl::string_view message) {
  std::cerr << program_invocation_short_name << ": " << message << '\n';
  std::_Exit(code);
}

// Abseil's own parser exits with 1 after --help and after a mistake alike, and lets stray words by.
void ParseCommandLine(int argc, char** argv, absl::string_view usage, absl::string_view main_file) {
  const Flags flags = FlagsOf(main_file);
  for (int i = 1; i < argc; ++i) {
    absl::string_view word = argv[i];
    if (word == "--help" || word == "-h") {
      PrintHelp(usage, flags);
      std::cout.flush();
      std::_Exit(0);
    }
    if (!absl::ConsumePrefix(&word, "--")) {
      ExitWithError(kExitBadFlags, absl::StrCat("argument ", i, " is not a flag; see --help"));
    }
    const size_t equals = word.find('=');
    const std::string name = absl::StrReplaceAll(word.substr(0, equals), {{"-", "_"}});
    const auto found = flags.find(name);
    if (found == flags.end()) {
      ExitWithError(kExitBadFlags, absl::StrCat("unknown flag --", name, "; see --help"));
    }
    absl::string_view value = "true";
    if (equals != word.npos) {
      value = word.substr(equals + 1);
    } else if (!found->second->IsOfType<bool>()) {
      if (++i == argc) ExitWithError(kExitBadFlags, absl::StrCat("--", name, " needs a value"));
      value = argv[i];
    }
    if (std::string error; !found->second->ParseFrom(value, &error)) {
      ExitWithError(kExitBadFlags, error);
    }
  }
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  FLAGS_logtostderr = true;
  google::InitGoogleLogging(argv[0]);
}

}  // namespace uopd
