#ifndef UOPD_CACHE_ENTRY_H_
#define UOPD_CACHE_ENTRY_H_

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/program/key.h"

namespace uopd {

// The layout of folders, entries, archives and the shared tier. It does not change with the
// compiler: a new compiler has new keys, and the old entries age out.
inline constexpr uint32_t kCacheFormat = 1;

// The numbers are stored, and are the wire format's.
enum class EntryKind : uint8_t { kProgram = 1, kKernel = 2, kTuning = 3, kTrace = 4 };

struct Entry {
  EntryKind kind = EntryKind::kProgram;
  Key key;
  std::string payload;
};

// An entry as every tier stores it: format (4 bytes), kind (1), key (32), payload, and the XXH3 of
// all that (8).
std::string SealEntry(EntryKind kind, const Key& key, absl::string_view payload);

// DATA_LOSS if the bytes are damaged; FAILED_PRECONDITION if they are of another format.
absl::StatusOr<Entry> UnsealEntry(absl::string_view sealed);

static_assert(std::endian::native == std::endian::little, "stored integers are little-endian");

template <typename Integer>
void AppendInteger(Integer value, std::string& out) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// `bytes` must be long enough.
template <typename Integer>
Integer ConsumeInteger(absl::string_view& bytes) {
  Integer value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

}  // namespace uopd

#endif  // UOPD_CACHE_ENTRY_H_
