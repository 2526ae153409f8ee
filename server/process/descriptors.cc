#include "server/process/descriptors.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"

namespace uopd {
namespace {

// The result also has the descriptor that listed the folder, which is closed by then.
std::vector<int> DescriptorsAbove(int last_kept) {
  std::vector<int> descriptors;
  std::error_code error;
  for (std::filesystem::directory_iterator it("/proc/self/fd", error), end; it != end;
       it.increment(error)) {
    int descriptor = 0;
    if (absl::SimpleAtoi(it->path().filename().string(), &descriptor) && descriptor > last_kept) {
      descriptors.push_back(descriptor);
    }
  }
  return descriptors;
}

}  // namespace

void CloseInheritedDescriptors(int last_kept) {
  for (const int descriptor : DescriptorsAbove(last_kept)) {
    if (fcntl(descriptor, F_GETFD) == 0) close(descriptor);
  }
}

void CloseDescriptorsOnExec(int last_kept) {
  for (const int descriptor : DescriptorsAbove(last_kept)) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
}

}  // namespace uopd
