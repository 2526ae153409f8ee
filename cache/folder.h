#ifndef UOPD_CACHE_FOLDER_H_
#define UOPD_CACHE_FOLDER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace uopd {

// A cache folder, held by this process alone. The database is its subfolder "format-N". The format
// is in a name and the lock is on the folder itself, so neither can be damaged or needs free space.
class CacheFolder {
 public:
  // Creates the folder if need be. ALREADY_EXISTS if another process holds it, FAILED_PRECONDITION
  // if it has a newer format, and another error if it is not writable.
  static absl::StatusOr<std::unique_ptr<CacheFolder>> Open(const std::string& path);

  CacheFolder(const CacheFolder&) = delete;
  CacheFolder& operator=(const CacheFolder&) = delete;
  ~CacheFolder();

  std::string DatabasePath() const;
  int64_t DatabaseBytes() const;
  int64_t FreeBytes() const;

  // Renames the database, and returns its new path.
  absl::StatusOr<std::string> SetDatabaseAside() const;

 private:
  explicit CacheFolder(std::string path);

  const std::string path_;
  int lock_ = -1;
};

}  // namespace uopd

#endif  // UOPD_CACHE_FOLDER_H_
