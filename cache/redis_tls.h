#ifndef UOPD_CACHE_REDIS_TLS_H_
#define UOPD_CACHE_REDIS_TLS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/redis_address.h"

struct ssl_ctx_st;
struct valkeyContext;

namespace uopd {

// Starts TLS on connections to Redis. libvalkey's own TLS context checks no host name, so it would
// accept any certificate of a public authority. Thread-safe.
class RedisTls {
 public:
  struct Pem {
    std::string authorities;   // If empty, the system's.
    std::string certificates;  // The client's chain, if it shows one.
    std::string key;
  };

  static absl::StatusOr<std::shared_ptr<const RedisTls>> Create(const RedisAddress& address,
                                                                const Pem& pem);

  // Returns false, with the connection's error set, unless the server's certificate is valid for
  // the host that was dialled or for one in the URL. Sentinels and clusters often name their nodes
  // by addresses that no certificate has.
  bool Start(valkeyContext& connection) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
  std::vector<RedisAddress::Server> named_servers_;
};

}  // namespace uopd

#endif  // UOPD_CACHE_REDIS_TLS_H_
