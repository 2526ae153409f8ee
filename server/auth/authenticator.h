#ifndef UOPD_SERVER_AUTH_AUTHENTICATOR_H_
#define UOPD_SERVER_AUTH_AUTHENTICATOR_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"

namespace uopd {

// Bits. An admin is a client too; a worker is only a worker.
enum class Role : uint8_t { kClient = 1, kWorker = 2, kAdmin = 4 };

// What callers other than the daemon's own user may do, where no credentials are asked for.
enum class OtherUsers : uint8_t { kNothing, kClient, kEverything };

// Decides what a caller may do: by its token if there is a token file, else by its certificate if
// those are required, and otherwise by whether it is the daemon's own user. Thread-safe.
class Authenticator {
 public:
  struct Credentials {
    absl::string_view authorization;        // The metadata value: "Bearer TOKEN".
    absl::string_view certificate_subject;  // As RFC 2253 writes it. TLS has verified it.
    bool is_own_user = false;
  };

  Authenticator(std::string token_file, bool certificates_required, OtherUsers other_users)
      : token_file_(std::move(token_file)),
        certificates_required_(certificates_required),
        other_users_(other_users) {}

  // Reads the token file, if there is one: lines of "ROLE TOKEN", with # for comments. After an
  // error, which never quotes the file, the earlier tokens stay.
  absl::Status LoadTokens();

  // UNAUTHENTICATED or PERMISSION_DENIED.
  absl::Status Check(const Credentials& credentials, Role needed) const;
  // The same errors, unless the caller has some role.
  absl::Status CheckAnyRole(const Credentials& credentials) const {
    return RolesOf(credentials).status();
  }

  // Names a caller that has passed Check, alike on every daemon of a cluster: by its token and its
  // certificate's subject, or else as the daemon's own user. FAILED_PRECONDITION for other users,
  // who cannot be told apart.
  absl::StatusOr<std::string> IdentityOf(const Credentials& credentials) const;

 private:
  absl::StatusOr<uint8_t> RolesOf(const Credentials& credentials) const;

  const std::string token_file_;
  const bool certificates_required_;
  const OtherUsers other_users_;

  mutable absl::Mutex mutex_;
  // By the token's SHA-256, so that the time of a look-up says nothing about any token.
  absl::flat_hash_map<std::string, uint8_t> roles_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_AUTH_AUTHENTICATOR_H_
