#ifndef UOPD_SERVER_PROCESS_TLS_FILES_H_
#define UOPD_SERVER_PROCESS_TLS_FILES_H_

#include <string>

#include "absl/status/statusor.h"

// Reading certificates and keys, by the rules of host/secret_file.h.

namespace uopd {

// PEM text that has been found to start with a certificate.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);

struct TlsIdentity {
  std::string certificates;
  std::string key;
};

// Checks that both or neither are given, and that the key is the first certificate's.
absl::StatusOr<TlsIdentity> ReadTlsIdentity(const std::string& certificate_path,
                                            const std::string& key_path);

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_TLS_FILES_H_
