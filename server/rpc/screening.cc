#include "server/rpc/screening.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"
#include "server/rpc/health_service.h"

// This file uses gRPC's C interface, since the C++ one has metadata processors only for TLS.

namespace uopd {
namespace {

constexpr char kAuthorization[] = "authorization";
constexpr char kOwnUserProperty[] = "uopd_own_user";

absl::string_view View(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

absl::string_view Header(absl::Span<const grpc_metadata> headers, absl::string_view name) {
  for (const grpc_metadata& header : headers) {
    if (View(header.key) == name) return View(header.value);
  }
  return "";
}

absl::string_view Property(const grpc_auth_context* connection, const char* name) {
  grpc_auth_property_iterator it = grpc_auth_context_find_properties_by_name(connection, name);
  const grpc_auth_property* property = grpc_auth_property_iterator_next(&it);
  return property == nullptr ? "" : absl::string_view(property->value, property->value_length);
}

Authenticator::Credentials Describe(const grpc_auth_context* connection,
                                    absl::string_view authorization) {
  return {.authorization = authorization,
          .certificate_subject = Property(connection, GRPC_X509_SUBJECT_PROPERTY_NAME),
          .is_own_user = !Property(connection, kOwnUserProperty).empty()};
}

struct Processor {
  absl::Status Process(grpc_auth_context* connection, absl::Span<const grpc_metadata> headers) {
    if (is_own_user) {
      // The connection's first call marks it, before any handler can be reading its properties.
      const absl::MutexLock lock(&marking);
      if (Property(connection, kOwnUserProperty).empty()) {
        grpc_auth_context_add_cstring_property(connection, kOwnUserProperty, "1");
      }
    }
    if (Header(headers, ":path") == HealthService::kCheck) return absl::OkStatus();
    return screen(Describe(connection, Header(headers, kAuthorization)));
  }

  const bool is_own_user;
  const CredentialCheck screen;
  absl::Mutex marking;
};

void RunProcessor(void* processor, grpc_auth_context* connection, const grpc_metadata* headers,
                  size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  const absl::Status status =
      static_cast<Processor*>(processor)->Process(connection, {headers, count});
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
       std::string(status.message()).c_str());
}

grpc_server_credentials* NewCredentials(const TlsIdentity& tls, const std::string& client_ca) {
  if (tls.key.empty()) return grpc_insecure_server_credentials_create();
  grpc_ssl_pem_key_cert_pair identity = {tls.key.c_str(), tls.certificates.c_str()};
  return grpc_ssl_server_credentials_create_ex(
      client_ca.empty() ? nullptr : client_ca.c_str(), &identity, 1,
      client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                        : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
      nullptr);
}

class ProcessedCredentials final : public grpc::ServerCredentials {
 public:
  ProcessedCredentials(const TlsIdentity& tls, const std::string& client_ca, bool is_own_user,
                       CredentialCheck screen)
      : credentials_(NewCredentials(tls, client_ca), grpc_server_credentials_release) {
    grpc_server_credentials_set_auth_metadata_processor(
        credentials_.get(),
        {.process = RunProcessor,
         .destroy = [](void* processor) { delete static_cast<Processor*>(processor); },
         .state = new Processor{is_own_user, std::move(screen)}});
  }

 private:
  // Nothing calls this: the processor is fixed.
  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), credentials_.get());
  }

  const std::unique_ptr<grpc_server_credentials, void (*)(grpc_server_credentials*)> credentials_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> ScreeningCredentials(const TlsIdentity& tls,
                                                              const std::string& tls_client_ca,
                                                              bool is_own_user,
                                                              CredentialCheck screen) {
  return std::make_shared<ProcessedCredentials>(tls, tls_client_ca, is_own_user, std::move(screen));
}

Authenticator::Credentials CredentialsOf(const grpc::ServerContext& context) {
  absl::string_view authorization;
  const auto& headers = context.client_metadata();
  if (const auto found = headers.find(kAuthorization); found != headers.end()) {
    authorization = {found->second.data(), found->second.size()};
  }
  // The call holds a reference of its own.
  grpc_auth_context* connection =
      grpc_call_auth_context(const_cast<grpc::ServerContext&>(context).c_call());
  const Authenticator::Credentials credentials = Describe(connection, authorization);
  grpc_auth_context_release(connection);
  return credentials;
}

uintptr_t ConnectionOf(const grpc::ServerContext& context) {
  grpc_auth_context* connection =
      grpc_call_auth_context(const_cast<grpc::ServerContext&>(context).c_call());
  const auto identity = reinterpret_cast<uintptr_t>(connection);
  grpc_auth_context_release(connection);
  return identity;
}

}  // namespace uopd
