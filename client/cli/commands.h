#ifndef UOPD_CLIENT_CLI_COMMANDS_H_
#define UOPD_CLIENT_CLI_COMMANDS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "client/cli/command_line.h"
#include "client/cpp/client.h"

// What each command does. main.cc has their names and flags.

namespace uopd::cli {

// To the daemon that the flags name, or else the environment.
absl::StatusOr<client::Client> Connect(const CommandLine& line);

// Where the flags, or else the environment, say that programs run.
absl::StatusOr<std::unique_ptr<client::Session>> OpenSession(const CommandLine& line);

absl::Status Compile(const CommandLine& line);
absl::Status Run(const CommandLine& line);
absl::Status Selftest(const CommandLine& line);
absl::Status PrintSource(const CommandLine& line);
absl::Status Visualize(const CommandLine& line);

absl::Status ShowStats(const CommandLine& line);
absl::Status ListWorkers(const CommandLine& line);
absl::Status Ping(const CommandLine& line);

absl::Status Explain(const CommandLine& line);
absl::Status Tune(const CommandLine& line);

absl::Status ListCache(const CommandLine& line);
absl::Status ShowCacheEntry(const CommandLine& line);
absl::Status ExportCache(const CommandLine& line);
absl::Status ImportCache(const CommandLine& line);
absl::Status PurgeCache(const CommandLine& line);
absl::Status VerifyCache(const CommandLine& line);

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_COMMANDS_H_
