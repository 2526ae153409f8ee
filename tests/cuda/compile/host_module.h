#ifndef UOPD_TESTS_CUDA_COMPILE_HOST_MODULE_H_
#define UOPD_TESTS_CUDA_COMPILE_HOST_MODULE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tests/cuda/compile/abi.h"

namespace uopd::emulator {

// CUDA source that clang has compiled for the host, and that is loaded into this process.
//
// The shared objects are kept in the folder CUDA_EMULATOR_CACHE, under a hash of all that went into
// them. In a process that has AddressSanitizer they are compiled with it. Otherwise they report
// each access to machine/access_checks.cc.
class HostModule {
 public:
  // `sm` is such as 90. An error holds the compiler's messages.
  static absl::StatusOr<std::shared_ptr<HostModule>> Load(absl::string_view source, int sm);

  explicit HostModule(void* library) : library_(library) {}
  HostModule(const HostModule&) = delete;
  HostModule& operator=(const HostModule&) = delete;
  ~HostModule();

  // Null if there is no such __global__ function.
  const Entry* Find(const std::string& name) const;

 private:
  void* const library_;
};

// The file and the lines of the calls that return to these addresses, of those within a module.
std::string SourceLines(void* const* return_addresses, int count);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_COMPILE_HOST_MODULE_H_
