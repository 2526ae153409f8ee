#include "engine/program/key.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace uopd {

absl::StatusOr<Key> Key::FromBytes(absl::string_view bytes) {
  Key key;
  if (bytes.size() != key.digest.size()) {
    return absl::InvalidArgumentError(absl::StrCat("a key has 32 bytes, not ", bytes.size()));
  }
  std::ranges::copy(bytes, key.digest.begin());
  return key;
}

absl::StatusOr<Key> Key::FromHex(absl::string_view hex) {
  if (hex.size() != 64 || !std::ranges::all_of(hex, absl::ascii_isxdigit)) {
    return absl::InvalidArgumentError("a key is 64 hexadecimal digits");
  }
  return FromBytes(absl::HexStringToBytes(hex));
}

std::string Key::Hex() const { return absl::BytesToHexString(bytes()); }

}  // namespace uopd
