#ifndef UOPD_ENGINE_PROGRAM_KEY_H_
#define UOPD_ENGINE_PROGRAM_KEY_H_

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd {

// The SHA-256 digest that names a program or a kernel.
struct Key {
  std::array<uint8_t, 32> digest = {};

  static absl::StatusOr<Key> FromBytes(absl::string_view bytes);
  static absl::StatusOr<Key> FromHex(absl::string_view hex);
  absl::string_view bytes() const {
    return {reinterpret_cast<const char*>(digest.data()), digest.size()};
  }
  std::string Hex() const;

  friend auto operator<=>(const Key&, const Key&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Key& key) {
    return H::combine(std::move(state), key.digest);
  }
};

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_KEY_H_
