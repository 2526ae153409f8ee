#ifndef UOPD_CACHE_DERIVED_KEY_H_
#define UOPD_CACHE_DERIVED_KEY_H_

#include "absl/strings/string_view.h"
#include "engine/program/key.h"

namespace uopd {

Key Sha256(absl::string_view bytes);

// The key of something that belongs to `base`: the SHA-256 of purpose, 0, base and qualifier.
Key DerivedKey(absl::string_view purpose, const Key& base, absl::string_view qualifier);

}  // namespace uopd

#endif  // UOPD_CACHE_DERIVED_KEY_H_
