#include "engine/runtime/cpu/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"

namespace uopd {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;

// From this size on, rounding up to a huge page is worth the memory: a packed operand that is
// physically contiguous spreads evenly over the cache's sets.
constexpr int64_t kHugePageThreshold = 256 << 10;

}  // namespace

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(mapping_, other.mapping_);
  std::swap(mapping_size_, other.mapping_size_);
  return *this;
}

Pages::~Pages() {
  if (mapping_ != nullptr) munmap(mapping_, mapping_size_);
}

absl::StatusOr<Pages> Pages::Map(int64_t bytes) {
  Pages pages;
  if (bytes == 0) return pages;
  const bool huge = bytes >= kHugePageThreshold;
  const uint64_t size = static_cast<uint64_t>(bytes) + (huge ? 2 * kHugePageBytes : 0);
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes, " bytes: ", std::system_category().message(errno)));
  }
  pages.mapping_ = mapping;
  pages.mapping_size_ = static_cast<int64_t>(size);
  pages.data_ = static_cast<char*>(mapping);
  pages.size_ = bytes;
  if (huge) {
    pages.data_ += -reinterpret_cast<uintptr_t>(mapping) % kHugePageBytes;
    // Failure is harmless, since small pages work too. They also waste less on a short tail.
    madvise(pages.data_, std::max(bytes - bytes % kHugePageBytes, kHugePageBytes), MADV_HUGEPAGE);
  }
  return pages;
}

absl::Status Pages::MakeReadOnly() const { return Protect(PROT_READ); }

absl::Status Pages::MakeExecutable() const {
  __builtin___clear_cache(data_, data_ + size_);
  return Protect(PROT_READ | PROT_EXEC);
}

absl::Status Pages::Protect(int protection) const {
  if (mapping_ == nullptr || mprotect(mapping_, mapping_size_, protection) == 0) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("cannot protect a program's memory: ", std::system_category().message(errno)));
}

}  // namespace uopd
