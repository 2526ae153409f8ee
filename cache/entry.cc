#include "cache/entry.h"

#include <xxhash.h>

#include "absl/strings/str_cat.h"

namespace uopd {
namespace {

constexpr size_t kHeaderBytes = sizeof kCacheFormat + sizeof(EntryKind) + sizeof(Key);
constexpr size_t kChecksumBytes = sizeof(uint64_t);

uint64_t Checksum(absl::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

std::string SealEntry(EntryKind kind, const Key& key, absl::string_view payload) {
  std::string sealed;
  sealed.reserve(kHeaderBytes + payload.size() + kChecksumBytes);
  AppendInteger(kCacheFormat, sealed);
  AppendInteger(kind, sealed);
  absl::StrAppend(&sealed, key.bytes(), payload);
  AppendInteger(Checksum(sealed), sealed);
  return sealed;
}

absl::StatusOr<Entry> UnsealEntry(absl::string_view sealed) {
  if (sealed.size() < kHeaderBytes + kChecksumBytes) {
    return absl::DataLossError("the entry is cut short");
  }
  absl::string_view body = sealed.substr(0, sealed.size() - kChecksumBytes);
  absl::string_view checksum = sealed.substr(body.size());
  if (ConsumeInteger<uint64_t>(checksum) != Checksum(body)) {
    return absl::DataLossError("the entry does not match its checksum");
  }
  if (const auto format = ConsumeInteger<uint32_t>(body); format != kCacheFormat) {
    return absl::FailedPreconditionError(
        absl::StrCat("the entry has format ", format, ", and this version reads ", kCacheFormat));
  }
  const auto kind = ConsumeInteger<EntryKind>(body);
  if (kind < EntryKind::kProgram || kind > EntryKind::kTrace) {
    return absl::DataLossError("the entry is of an unknown kind");
  }
  return Entry{.kind = kind,
               .key = *Key::FromBytes(body.substr(0, sizeof(Key))),
               .payload = std::string(body.substr(sizeof(Key)))};
}

}  // namespace uopd
