#include "cache/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "cache/entry.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kDatabasePrefix = "format-";

absl::Status Unwritable(const std::string& path, int error) {
  return absl::PermissionDeniedError(absl::StrCat("cannot write to the cache folder ", path, ": ",
                                                  std::generic_category().message(error)));
}

absl::Status CheckFormat(const std::string& path) {
  std::error_code error;
  for (fs::directory_iterator it(path, error), end; it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    absl::string_view number = name;
    uint32_t format = 0;
    if (absl::ConsumePrefix(&number, kDatabasePrefix) && absl::SimpleAtoi(number, &format) &&
        format > kCacheFormat) {
      return absl::FailedPreconditionError(
          absl::StrCat("the cache folder ", path, " has format ", format,
                       ", from a newer uopd; this version reads format ", kCacheFormat));
    }
  }
  return absl::OkStatus();
}

}  // namespace

CacheFolder::CacheFolder(std::string path) : path_(std::move(path)) {}

CacheFolder::~CacheFolder() {
  if (lock_ >= 0) close(lock_);
}

absl::StatusOr<std::unique_ptr<CacheFolder>> CacheFolder::Open(const std::string& path) {
  std::unique_ptr<CacheFolder> folder(new CacheFolder(path));
  std::error_code error;
  // Clients run the code that is in here, so it is no one else's to change.
  if (fs::create_directories(path, error)) fs::permissions(path, fs::perms::owner_all, error);
  if (error) return Unwritable(path, error.value());

  folder->lock_ = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder->lock_ < 0) return Unwritable(path, errno);
  if (flock(folder->lock_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return absl::ErrnoToStatus(errno, absl::StrCat("cannot lock ", path));
    return absl::AlreadyExistsError(
        absl::StrCat("the cache folder ", path, " is locked: another uopd is using it"));
  }
  UOPD_RETURN_IF_ERROR(CheckFormat(path));

  const std::string database = folder->DatabasePath();
  if (access(path.c_str(), W_OK) != 0) return Unwritable(path, errno);
  fs::create_directory(database, error);
  if (error.value() == ENOSPC || error.value() == EDQUOT) return folder;
  if (error) return Unwritable(path, error.value());
  if (access(database.c_str(), W_OK) != 0) return Unwritable(database, errno);
  return folder;
}

std::string CacheFolder::DatabasePath() const {
  return absl::StrCat(path_, "/", kDatabasePrefix, kCacheFormat);
}

int64_t CacheFolder::DatabaseBytes() const {
  int64_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator it(DatabasePath(), error), end; it != end; it.increment(error)) {
    std::error_code removed_meanwhile;
    const auto size = static_cast<int64_t>(it->file_size(removed_meanwhile));
    if (!removed_meanwhile) bytes += size;
  }
  return bytes;
}

int64_t CacheFolder::FreeBytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(path_, error);
  return error ? 0 : static_cast<int64_t>(space.available);
}

absl::StatusOr<std::string> CacheFolder::SetDatabaseAside() const {
  std::string aside = absl::StrCat(
      path_, "/damaged-", absl::FormatTime("%Y%m%dT%H%M%E6SZ", absl::Now(), absl::UTCTimeZone()));
  if (rename(DatabasePath().c_str(), aside.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot rename ", DatabasePath()));
  }
  return aside;
}

}  // namespace uopd
