#ifndef UOPD_CACHE_REDIS_CONNECTION_H_
#define UOPD_CACHE_REDIS_CONNECTION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cache/redis_address.h"

struct valkeyClusterContext;
struct valkeyContext;

namespace uopd {

class RedisTls;

struct RedisOptions {
  RedisAddress address;
  std::string password;
  std::string sentinel_password;
  std::shared_ptr<const RedisTls> tls;  // Set if the address has TLS.
  absl::Duration timeout = absl::Seconds(1);
};

struct RedisReply {
  std::optional<std::string> text;  // Absent for nil and for arrays.
  std::vector<RedisReply> elements;
};

// A blocking connection to the primary, or to each primary of a cluster. Not thread-safe.
//
// FAILED_PRECONDITION means that the server refused one command. UNAVAILABLE means that the
// connection is of no more use: it broke, timed out, or leads to what is no longer a primary.
class RedisConnection {
 public:
  // Finds the primaries through one of the URL's servers, and probes them. `options` must outlive
  // the connection.
  static absl::StatusOr<std::unique_ptr<RedisConnection>> Open(const RedisOptions& options,
                                                               const RedisAddress::Server& server);

  // Runs a command that names exactly one key.
  absl::StatusOr<RedisReply> Command(absl::Span<const absl::string_view> words);

  // Runs `command KEY` for each key, pipelined, and returns the replies in order.
  absl::StatusOr<std::vector<RedisReply>> ForEachKey(absl::string_view command,
                                                     absl::Span<const std::string> keys);

  // The keys that match a glob pattern.
  absl::StatusOr<std::vector<std::string>> Scan(absl::string_view pattern);

  // UNAVAILABLE unless every primary answers, and writes are accepted. Changes nothing.
  absl::Status Probe();

 private:
  absl::StatusOr<std::vector<valkeyContext*>> Primaries();
  // Sends `command KEY` for all the keys before it reads a reply. It follows no redirection.
  absl::StatusOr<std::vector<absl::StatusOr<RedisReply>>> Pipeline(
      absl::string_view command, absl::Span<const std::string> keys);

  // Exactly one is set.
  std::shared_ptr<valkeyContext> server_;
  std::shared_ptr<valkeyClusterContext> cluster_;
};

}  // namespace uopd

#endif  // UOPD_CACHE_REDIS_CONNECTION_H_
