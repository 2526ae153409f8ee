#ifndef UOPD_CACHE_REDIS_ADDRESS_H_
#define UOPD_CACHE_REDIS_ADDRESS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd {

// A parsed --shared_cache URL.
struct RedisAddress {
  enum class Topology {
    kStandalone,  // The primary is whichever of `servers` accepts writes.
    kSentinel,    // `servers` are Sentinels, which know the primary by `primary_name`.
    kCluster,     // `servers` are some nodes of a Redis Cluster.
  };

  struct Server {
    std::string host;
    int port = 0;

    bool operator==(const Server&) const = default;
  };

  Topology topology = Topology::kStandalone;
  bool has_tls = false;
  std::vector<Server> servers;  // At least one.
  std::string primary_name;
  std::string user;
  int database = 0;

  // Accepts these, where HOSTS is HOST[:PORT][,HOST[:PORT]...] and `rediss` asks for TLS:
  //   redis[s]://[USER@]HOSTS[/DATABASE]
  //   redis[s]+sentinel://[USER@]HOSTS/NAME[/DATABASE]
  //   redis[s]+cluster://[USER@]HOSTS
  // Errors never quote the URL, which might hold a password.
  static absl::StatusOr<RedisAddress> Parse(absl::string_view url);
};

}  // namespace uopd

#endif  // UOPD_CACHE_REDIS_ADDRESS_H_
