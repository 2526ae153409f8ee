#ifndef UOPD_CLIENT_CPP_CACHE_ADMIN_H_
#define UOPD_CLIENT_CPP_CACHE_ADMIN_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/file.h"
#include "uopd/v1/cache_admin.pb.h"

namespace uopd::client {

class Link;

// The cache of one daemon. Needs the admin role. No call is repeated. Thread-safe.
class CacheAdmin {
 public:
  // Of the first of the client's daemons that answers.
  static absl::StatusOr<CacheAdmin> Open(const Client& client);

  // Most recently used first.
  absl::StatusOr<std::vector<v1::CacheEntry>> List() const;
  absl::StatusOr<v1::ShowEntryResponse> Show(const std::string& key_prefix) const;
  absl::Status Export(const ChunkSink& archive) const;
  absl::StatusOr<v1::ImportResponse> Import(const ChunkSource& archive) const;
  absl::StatusOr<v1::PurgeResponse> Purge(const v1::PurgeRequest& request) const;
  absl::StatusOr<v1::VerifyResponse> Verify() const;

 private:
  explicit CacheAdmin(std::shared_ptr<const Link> link) : link_(std::move(link)) {}

  std::shared_ptr<const Link> link_;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_CACHE_ADMIN_H_
