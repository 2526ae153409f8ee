#ifndef UOPD_CACHE_ARCHIVE_H_
#define UOPD_CACHE_ARCHIVE_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cache/entry.h"

namespace uopd {

// An archive is a header, any number of records, and a trailer.
std::string ArchiveHeader();
std::string ArchiveRecord(const Entry& entry);
std::string ArchiveTrailer();

// Reads an archive that arrives in pieces, holding one entry at a time.
class ArchiveReader {
 public:
  // Calls `visit` on each entry that `piece` completes. INVALID_ARGUMENT for damage, and
  // FAILED_PRECONDITION for a newer format.
  absl::Status Feed(absl::string_view piece, absl::FunctionRef<absl::Status(Entry)> visit);

  // INVALID_ARGUMENT unless the whole archive has been fed.
  absl::Status Finish() const;

 private:
  enum class Expecting : uint8_t { kHeader, kRecord, kNothing };

  Expecting expecting_ = Expecting::kHeader;
  std::string pending_;
  int64_t entries_ = 0;
};

}  // namespace uopd

#endif  // UOPD_CACHE_ARCHIVE_H_
