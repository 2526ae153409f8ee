#include "cache/archive.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr absl::string_view kMagic = "uopd-cache\n";

absl::Status NotAnArchive() { return absl::InvalidArgumentError("not a uopd cache archive"); }

absl::Status ConsumeHeader(absl::string_view& bytes) {
  if (!absl::ConsumePrefix(&bytes, kMagic)) return NotAnArchive();
  const auto format = ConsumeInteger<uint32_t>(bytes);
  if (format == kCacheFormat) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the archive has format ", format, ", and this version reads ", kCacheFormat));
}

}  // namespace

std::string ArchiveHeader() {
  std::string header(kMagic);
  AppendInteger(kCacheFormat, header);
  return header;
}

std::string ArchiveRecord(const Entry& entry) {
  const std::string sealed = SealEntry(entry.kind, entry.key, entry.payload);
  std::string record;
  AppendInteger(static_cast<uint32_t>(sealed.size()), record);
  return record + sealed;
}

std::string ArchiveTrailer() {
  std::string empty_record;
  AppendInteger(uint32_t{0}, empty_record);
  return empty_record;
}

absl::Status ArchiveReader::Feed(absl::string_view piece,
                                 absl::FunctionRef<absl::Status(Entry)> visit) {
  absl::StrAppend(&pending_, piece);
  absl::string_view rest = pending_;
  if (expecting_ == Expecting::kHeader && rest.size() >= kMagic.size() + sizeof kCacheFormat) {
    UOPD_RETURN_IF_ERROR(ConsumeHeader(rest));
    expecting_ = Expecting::kRecord;
  }
  while (expecting_ == Expecting::kRecord && rest.size() >= sizeof(uint32_t)) {
    absl::string_view record = rest;
    const auto size = ConsumeInteger<uint32_t>(record);
    if (record.size() < size) break;
    rest = record.substr(size);
    if (size == 0) {
      expecting_ = Expecting::kNothing;
      break;
    }
    absl::StatusOr<Entry> entry = UnsealEntry(record.substr(0, size));
    if (!entry.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("the archive is damaged after ", entries_,
                                                     " entries: ", entry.status().message()));
    }
    UOPD_RETURN_IF_ERROR(visit(*std::move(entry)));
    ++entries_;
  }
  if (expecting_ == Expecting::kNothing && !rest.empty()) {
    return absl::InvalidArgumentError("the archive has bytes after its end");
  }
  pending_.erase(0, pending_.size() - rest.size());
  return absl::OkStatus();
}

absl::Status ArchiveReader::Finish() const {
  if (expecting_ == Expecting::kNothing) return absl::OkStatus();
  if (expecting_ == Expecting::kHeader) return NotAnArchive();
  return absl::InvalidArgumentError(
      absl::StrCat("the archive is cut short after ", entries_, " entries"));
}

}  // namespace uopd
