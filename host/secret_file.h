#ifndef UOPD_HOST_SECRET_FILE_H_
#define UOPD_HOST_SECRET_FILE_H_

#include <string>

#include "absl/status/statusor.h"

// Reading tokens, passwords and keys. Errors name the file and never quote it, and an empty path
// gives an empty string. The Python client's credentials.py has the same rules.

namespace uopd {

// The text, as DecodeText gives it, less surrounding white space. An error if nothing is left.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

// The same, for a file that must hold one word of ASCII.
absl::StatusOr<std::string> ReadTokenFile(const std::string& path);

}  // namespace uopd

#endif  // UOPD_HOST_SECRET_FILE_H_
