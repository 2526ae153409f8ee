#include "cache/redis_tls.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <valkey/tls.h>
#include <valkey/valkey.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_cat.h"

namespace uopd {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> Reader(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree};
}

std::vector<Owned<X509>> Certificates(const std::string& pem) {
  const Owned<BIO> reader = Reader(pem);
  std::vector<Owned<X509>> certificates;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  ERR_clear_error();  // The end of the text is reported as one.
  return certificates;
}

bool TrustAuthorities(SSL_CTX* context, const std::string& pem) {
  if (pem.empty()) return SSL_CTX_set_default_verify_paths(context) == 1;
  return std::ranges::all_of(Certificates(pem), [&](const Owned<X509>& authority) {
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) == 1;
  });
}

bool UseIdentity(SSL_CTX* context, const RedisTls::Pem& pem) {
  const std::vector<Owned<X509>> chain = Certificates(pem.certificates);
  if (chain.empty() || SSL_CTX_use_certificate(context, chain[0].get()) != 1) return false;
  for (size_t i = 1; i < chain.size(); ++i) {
    if (SSL_CTX_add1_chain_cert(context, chain[i].get()) != 1) return false;
  }
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(Reader(pem.key).get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  return key != nullptr && SSL_CTX_use_PrivateKey(context, key.get()) == 1;
}

bool IsIpAddress(const char* host) {
  in6_addr parsed = {};
  return inet_pton(AF_INET, host, &parsed) == 1 || inet_pton(AF_INET6, host, &parsed) == 1;
}

bool IsValidFor(X509* certificate, const char* host) {
  return (IsIpAddress(host) ? X509_check_ip_asc(certificate, host, 0)
                            : X509_check_host(certificate, host, 0, 0, nullptr)) == 1;
}

bool Fail(valkeyContext& connection, const std::string& why) {
  connection.err = VALKEY_ERR_OTHER;
  std::snprintf(connection.errstr, sizeof(connection.errstr), "%s", why.c_str());
  return false;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const RedisTls>> RedisTls::Create(const RedisAddress& address,
                                                                 const Pem& pem) {
  auto tls = std::make_shared<RedisTls>();
  tls->named_servers_ = address.servers;
  tls->context_.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* context = tls->context_.get();
  if (context == nullptr || !TrustAuthorities(context, pem.authorities) ||
      (!pem.key.empty() && !UseIdentity(context, pem))) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot use the shared cache's certificates: ",
                     absl::NullSafeStringView(ERR_reason_error_string(ERR_get_error()))));
  }
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  return tls;
}

bool RedisTls::Start(valkeyContext& connection) const {
  if (connection.err != 0) return false;
  const char* host = connection.tcp.host;
  SSL* session = SSL_new(context_.get());
  if (session == nullptr) return Fail(connection, "out of memory");
  if (!IsIpAddress(host)) SSL_set_tlsext_host_name(session, host);
  // On success, the connection owns the session.
  if (valkeyInitiateTLS(&connection, session) != VALKEY_OK) {
    const int64_t verdict = SSL_get_verify_result(session);
    SSL_free(session);
    if (verdict == X509_V_OK) return false;
    return Fail(connection, absl::StrCat("its certificate is refused: ",
                                         X509_verify_cert_error_string(verdict)));
  }
  X509* certificate = SSL_get0_peer_certificate(session);
  const auto is_named = [&](const RedisAddress::Server& server) {
    return IsValidFor(certificate, server.host.c_str());
  };
  if (certificate != nullptr &&
      (IsValidFor(certificate, host) || std::ranges::any_of(named_servers_, is_named))) {
    return true;
  }
  return Fail(connection, absl::StrCat("its certificate is not valid for ", host));
}

}  // namespace uopd
