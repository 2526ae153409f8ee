#ifndef UOPD_HOST_PRIVATE_FOLDER_H_
#define UOPD_HOST_PRIVATE_FOLDER_H_

#include <string>

#include "absl/status/status.h"

namespace uopd {

struct FolderRules {
  // Whether to refuse a folder that another user could replace, by renaming it or a parent.
  bool check_parents = true;
};

// Prepares a folder for code that will be run. Creates what is missing of the path, with mode 700.
// FAILED_PRECONDITION, naming the file and the cure, if a user other than this one and root owns
// or can write the folder or what it holds. A folder that cannot be created is left for its first
// write to report.
absl::Status MakePrivateFolder(const std::string& path, FolderRules rules = {});

}  // namespace uopd

#endif  // UOPD_HOST_PRIVATE_FOLDER_H_
