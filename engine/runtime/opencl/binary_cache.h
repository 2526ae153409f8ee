#ifndef UOPD_ENGINE_RUNTIME_OPENCL_BINARY_CACHE_H_
#define UOPD_ENGINE_RUNTIME_OPENCL_BINARY_CACHE_H_

#include <optional>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"

namespace uopd {

// A folder of the binaries that an OpenCL driver built, one to a file. Processes may share the
// folder. A file that is damaged or cannot be written costs only a rebuild.
class BinaryCache {
 public:
  // An empty `folder` keeps nothing.
  explicit BinaryCache(std::string folder) : folder_(std::move(folder)) {}

  bool enabled() const { return !folder_.empty(); }

  // `recipe` is everything that decides the binary, and is compared in full.
  std::optional<std::string> Get(absl::string_view recipe) const;
  void Put(absl::string_view recipe, absl::string_view binary) const;

 private:
  std::string PathOf(absl::string_view recipe) const;

  std::string folder_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_OPENCL_BINARY_CACHE_H_
