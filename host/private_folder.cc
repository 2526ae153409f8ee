#include "host/private_folder.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "host/users.h"

namespace uopd {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // The kernel's limit.

bool OthersCanWrite(const fs::path& path, const struct stat& info) {
  if (S_ISLNK(info.st_mode)) return false;
  if ((info.st_mode & S_IWOTH) != 0) return true;
  // With an access control list, the group's bits bound what the listed users may do.
  return (info.st_mode & S_IWGRP) != 0 &&
         (!IsOwnPrivateGroup(info.st_gid) ||
          getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0);
}

absl::Status CheckOwner(const fs::path& path, const struct stat& info) {
  if (info.st_uid == geteuid() || info.st_uid == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(path.string(), " belongs to the user ", UserName(info.st_uid)));
}

absl::Status CheckMode(const fs::path& path, const struct stat& info) {
  if (!OthersCanWrite(path, info)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("other users can write to ", path.string(), " (chmod go-w stops them)"));
}

// Checks each folder and symbolic link that resolving the absolute `path` passes through.
absl::Status CheckWayTo(const fs::path& path, int& links_left) {
  fs::path reached;
  for (const fs::path& part : path) {
    reached /= part;
    struct stat info = {};
    if (lstat(reached.c_str(), &info) != 0) break;
    // In a container without root, root's folders have an unmapped owner.
    if (!IsUnmappedUser(info.st_uid)) UOPD_RETURN_IF_ERROR(CheckOwner(reached, info));
    // In a sticky folder, such as /tmp, nobody can rename another user's entry.
    if ((info.st_mode & S_ISVTX) == 0) UOPD_RETURN_IF_ERROR(CheckMode(reached, info));
    if (S_ISLNK(info.st_mode) && links_left-- > 0) {
      std::error_code error;
      const fs::path target = reached.parent_path() / fs::read_symlink(reached, error);
      UOPD_RETURN_IF_ERROR(CheckWayTo(target, links_left));
    }
  }
  return absl::OkStatus();
}

// Checks `path`, and what it holds down to `depth` levels. Modes matter only if `is_reachable`:
// if other users can pass through the folders above.
absl::Status CheckTree(const fs::path& path, int depth, bool is_reachable) {
  struct stat info = {};
  if (lstat(path.c_str(), &info) != 0) return absl::OkStatus();
  UOPD_RETURN_IF_ERROR(CheckOwner(path, info));
  if (S_ISLNK(info.st_mode)) {
    std::error_code error;
    return CheckTree(fs::canonical(path, error), depth, true);
  }
  if (is_reachable) UOPD_RETURN_IF_ERROR(CheckMode(path, info));
  if (depth == 0) return absl::OkStatus();
  const bool is_passable = is_reachable && (info.st_mode & (S_IXGRP | S_IXOTH)) != 0;
  std::error_code error;
  for (fs::directory_iterator it(path, error), end; it != end; it.increment(error)) {
    UOPD_RETURN_IF_ERROR(CheckTree(it->path(), depth - 1, is_passable));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MakePrivateFolder(const std::string& path, FolderRules rules) {
  std::error_code error;
  const fs::path folder = fs::absolute(path, error);
  fs::path made;
  for (const fs::path& part : folder) mkdir((made /= part).c_str(), S_IRWXU);

  absl::Status status = CheckTree(folder, /*depth=*/2, /*is_reachable=*/true);
  int links_left = kMaxLinks;
  if (status.ok() && rules.check_parents) status = CheckWayTo(folder, links_left);
  if (status.ok()) return status;
  return absl::FailedPreconditionError(
      absl::StrCat("the cache folder ", path,
                   " holds code that gets run, so it must be yours alone, but ", status.message()));
}

}  // namespace uopd
