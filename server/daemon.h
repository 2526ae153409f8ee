#ifndef UOPD_SERVER_DAEMON_H_
#define UOPD_SERVER_DAEMON_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "cache/shared_tier.h"
#include "host/private_folder.h"
#include "server/auth/authenticator.h"
#include "server/compile/compiler_pool.h"
#include "server/compile/program_source.h"
#include "server/dispatch/dispatcher.h"
#include "server/listen_address.h"
#include "server/rpc/listener.h"

namespace uopd {

struct DaemonOptions {
  ListenAddress listen;
  std::optional<ListenAddress> metrics_listen;
  std::optional<ListenAddress> health_listen;
  std::string address_file;
  Listener::Options listener;
  std::string token_file;
  OtherUsers other_users = OtherUsers::kNothing;
  bool public_status_page = false;

  std::string cache_dir;
  FolderRules cache_dir_rules;
  int64_t cache_bytes = 0;
  int64_t memory_cache_bytes = 0;
  std::optional<SharedTier::Options> shared_cache;

  CompilerPool::Options compilers;
  ProgramSource::Options programs;
  Dispatcher::Options dispatcher;

  bool tune_when_idle = false;
  absl::Duration idle_timeout;  // Zero for none.
  absl::Duration drain_timeout;
};

// Serves until a signal or the idle timeout, then drains. An error means that it never served:
// ALREADY_EXISTS if another process has the address or the cache folder. Needs HoldSignals.
absl::Status RunDaemon(const DaemonOptions& options);

}  // namespace uopd

#endif  // UOPD_SERVER_DAEMON_H_
