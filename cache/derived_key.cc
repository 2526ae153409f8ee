#include "cache/derived_key.h"

#include <glog/logging.h>
#include <openssl/evp.h>

#include "absl/strings/str_cat.h"

namespace uopd {

Key Sha256(absl::string_view bytes) {
  static const EVP_MD* const sha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  Key key;
  CHECK(EVP_Digest(bytes.data(), bytes.size(), key.digest.data(), nullptr, sha256, nullptr));
  return key;
}

Key DerivedKey(absl::string_view purpose, const Key& base, absl::string_view qualifier) {
  return Sha256(absl::StrCat(purpose, absl::string_view("", 1), base.bytes(), qualifier));
}

}  // namespace uopd
