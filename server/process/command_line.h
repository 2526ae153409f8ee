#ifndef UOPD_SERVER_PROCESS_COMMAND_LINE_H_
#define UOPD_SERVER_PROCESS_COMMAND_LINE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace uopd {

// A flag such as 512M, 1.5GiB or 4096. Every unit is a power of 1024.
struct ByteSize {
  int64_t bytes = 0;
};
bool AbslParseFlag(absl::string_view text, ByteSize* size, std::string* error);
std::string AbslUnparseFlag(ByteSize size);

// A flag such as 250ms, 10m or a bare number of seconds.
struct Period {
  absl::Duration duration;
};
bool AbslParseFlag(absl::string_view text, Period* period, std::string* error);
std::string AbslUnparseFlag(Period period);

inline constexpr int kExitBadFlags = 2;

// Sets the flags and starts logging to standard error. Exits with 0 after --help, which lists the
// flags that `main_file` defines, and with kExitBadFlags after a mistake.
void ParseCommandLine(int argc, char** argv, absl::string_view usage, absl::string_view main_file);

// Prints "PROGRAM: message" and exits.
[[noreturn]] void ExitWithError(int code, absl::string_view message);

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_COMMAND_LINE_H_
