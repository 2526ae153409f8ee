#ifndef UOPD_ENGINE_RUNTIME_CPU_PAGES_H_
#define UOPD_ENGINE_RUNTIME_CPU_PAGES_H_

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace uopd {

// Zeroed memory straight from the kernel, which costs nothing until it is touched. Large mappings
// ask for huge pages.
class Pages {
 public:
  Pages() = default;
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  // RESOURCE_EXHAUSTED if the kernel refuses.
  static absl::StatusOr<Pages> Map(int64_t bytes);

  char* data() const { return data_; }
  int64_t size() const { return size_; }  // As given to Map.

  // After either, the pages cannot be written.
  absl::Status MakeReadOnly() const;
  absl::Status MakeExecutable() const;

 private:
  absl::Status Protect(int protection) const;

  char* data_ = nullptr;
  int64_t size_ = 0;
  void* mapping_ = nullptr;
  int64_t mapping_size_ = 0;
};

inline constexpr int64_t kCacheLineBytes = 64;

constexpr int64_t RoundUpToCacheLine(int64_t bytes) {
  return (bytes + kCacheLineBytes - 1) & -kCacheLineBytes;
}

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_PAGES_H_
