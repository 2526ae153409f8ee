#ifndef UOPD_SERVER_PROCESS_SECRET_FILE_H_
#define UOPD_SERVER_PROCESS_SECRET_FILE_H_

#include <string>

#include "absl/status/statusor.h"

// Reading tokens, passwords and keys. Errors name the file and never quote it.

namespace uopd {

// The text, less a byte order mark, carriage returns and surrounding white space. An error if
// nothing is left. An empty path gives an empty string, here and below.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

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

#endif  // UOPD_SERVER_PROCESS_SECRET_FILE_H_
