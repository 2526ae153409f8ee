#ifndef UOPD_SERVER_RPC_SCREENING_H_
#define UOPD_SERVER_RPC_SCREENING_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "server/auth/authenticator.h"
#include "server/process/tls_files.h"

// Checking a call's credentials from its headers, before gRPC reads its request.

namespace grpc {
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace uopd {

// An error ends the call. Runs on gRPC's I/O threads, so it must not wait.
using CredentialCheck = std::function<absl::Status(const Authenticator::Credentials&)>;

// gRPC credentials, for TLS if `tls` has a key, that pass every call but the health check through
// `screen`. `is_own_user` describes all the connections that use them.
std::shared_ptr<grpc::ServerCredentials> ScreeningCredentials(const TlsIdentity& tls,
                                                              const std::string& tls_client_ca,
                                                              bool is_own_user,
                                                              CredentialCheck screen);

// What `screen` was shown of a call. Valid as long as the call is.
Authenticator::Credentials CredentialsOf(const grpc::ServerContext& context);

// Equal for calls in flight on one connection, and only for those. A peer's address would not do:
// all peers on a Unix socket have the same.
uintptr_t ConnectionOf(const grpc::ServerContext& context);

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_SCREENING_H_
