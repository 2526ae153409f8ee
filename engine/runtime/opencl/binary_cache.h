#ifndef UOPD_ENGINE_RUNTIME_OPENCL_BINARY_CACHE_H_
#define UOPD_ENGINE_RUNTIME_OPENCL_BINARY_CACHE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"

namespace uopd {

// A folder of the binaries that an OpenCL driver built, one to a file. Processes may share the
// folder. A file that is damaged or cannot be written costs only a rebuild. The binaries that were
// used least recently are deleted to keep it near its size. Not thread-safe.
class BinaryCache {
 public:
  // An empty `folder` keeps nothing.
  explicit BinaryCache(std::string folder, int64_t most_bytes = int64_t{1} << 30)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  bool enabled() const { return !folder_.empty(); }

  // `recipe` is everything that decides the binary, and is compared in full.
  std::optional<std::string> Get(absl::string_view recipe) const;
  void Put(absl::string_view recipe, absl::string_view binary) const;

 private:
  std::string PathOf(absl::string_view recipe) const;
  void Trim() const;

  std::string folder_;
  int64_t most_bytes_;
  mutable int64_t bytes_until_trim_ = 0;  // Of this object's writes.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_OPENCL_BINARY_CACHE_H_
