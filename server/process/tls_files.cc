#include "server/process/tls_files.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "host/secret_file.h"

namespace uopd {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> ParsePem(const std::string& text, T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                  void (*release)(T*)) {
  const Owned<BIO> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free_all);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return {parse(input.get(), nullptr, no_password, nullptr), release};
}

absl::Status Unusable(const std::string& path, absl::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(path, " ", why));
}

}  // namespace

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  if (path.empty()) return "";
  UOPD_ASSIGN_OR_RETURN(std::string text, ReadSecretFile(path));
  text += '\n';
  if (!ParsePem(text, PEM_read_bio_X509, X509_free)) {
    return Unusable(path, "holds no certificate in PEM format");
  }
  return text;
}

absl::StatusOr<TlsIdentity> ReadTlsIdentity(const std::string& certificate_path,
                                            const std::string& key_path) {
  TlsIdentity identity;
  if (certificate_path.empty() != key_path.empty()) {
    return absl::InvalidArgumentError("--tls_cert and --tls_key must be given together");
  }
  if (key_path.empty()) return identity;
  UOPD_ASSIGN_OR_RETURN(identity.certificates, ReadCertificates(certificate_path));
  UOPD_ASSIGN_OR_RETURN(identity.key, ReadSecretFile(key_path));
  identity.key += '\n';
  const Owned<EVP_PKEY> key = ParsePem(identity.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) return Unusable(key_path, "holds no unencrypted private key in PEM format");
  const Owned<X509> certificate = ParsePem(identity.certificates, PEM_read_bio_X509, X509_free);
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return Unusable(key_path, "is not the key of " + certificate_path);
  }
  return identity;
}

}  // namespace uopd
