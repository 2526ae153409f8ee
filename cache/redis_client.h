#ifndef UOPD_CACHE_REDIS_CLIENT_H_
#define UOPD_CACHE_REDIS_CLIENT_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/redis_connection.h"

namespace uopd {

// A small pool of connections that follows the primary through restarts and failovers. The process
// must ignore SIGPIPE. Thread-safe.
class RedisClient {
 public:
  using Task = absl::FunctionRef<absl::Status(RedisConnection&)>;

  explicit RedisClient(RedisOptions options);

  // Lends `task` a connection, and returns its status. If the connection proves stale, the task
  // runs a second time on a new one. UNAVAILABLE if no server of the URL leads to a primary.
  absl::Status Run(Task task);

 private:
  absl::StatusOr<std::unique_ptr<RedisConnection>> Connect();
  absl::Status RunAndReconnect(std::unique_ptr<RedisConnection>& connection, Task task);

  const RedisOptions options_;
  std::atomic<size_t> first_server_ = 0;  // Of the URL's, the last that led to a primary.

  absl::Mutex mutex_;
  std::vector<std::unique_ptr<RedisConnection>> idle_;  // A null one is yet to be made.
};

}  // namespace uopd

#endif  // UOPD_CACHE_REDIS_CLIENT_H_
