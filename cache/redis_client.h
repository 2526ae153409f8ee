#ifndef UOPD_CACHE_REDIS_CLIENT_H_
#define UOPD_CACHE_REDIS_CLIENT_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

struct redisContext;

namespace uopd {

struct RedisAddress {
  std::string host;
  int port = 6379;
  std::string user;
  int database = 0;

  // redis://[USER@]HOST[:PORT][/DATABASE]. Errors never quote the URL, lest it hold a password.
  static absl::StatusOr<RedisAddress> Parse(absl::string_view url);
};

struct RedisReply {
  std::optional<std::string> text;  // Absent for nil and for arrays.
  std::vector<RedisReply> elements;
};

// Blocking commands over a small pool of connections. The process must ignore SIGPIPE. Thread-safe.
class RedisClient {
 public:
  RedisClient(RedisAddress address, std::string password, absl::Duration timeout);

  // UNAVAILABLE if the server is silent for the timeout or turns us away; FAILED_PRECONDITION if it
  // refuses this command. A command may be sent twice.
  absl::StatusOr<RedisReply> Command(absl::Span<const absl::string_view> words);

 private:
  using Connection = std::unique_ptr<redisContext, void (*)(redisContext*)>;

  absl::StatusOr<Connection> Connect() const;
  absl::StatusOr<RedisReply> SendAndReconnect(Connection& connection,
                                              absl::Span<const absl::string_view> words) const;

  const RedisAddress address_;
  const std::string password_;
  const absl::Duration timeout_;

  absl::Mutex mutex_;
  std::vector<Connection> idle_;  // A null one is a connection yet to be made.
};

}  // namespace uopd

#endif  // UOPD_CACHE_REDIS_CLIENT_H_
