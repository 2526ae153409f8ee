#ifndef UOPD_ENGINE_BACKENDS_CUDA_NVRTC_LIBRARY_H_
#define UOPD_ENGINE_BACKENDS_CUDA_NVRTC_LIBRARY_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

// Finds and loads the copies of NVRTC on this machine.

namespace uopd {

// One copy, which stays loaded. The functions are those of nvrtc.h, and return 0 for success.
struct NvrtcLibrary {
  int major = 0;
  int minor = 0;
  std::vector<int> compute_capabilities;  // That it compiles for.

  const char* (*error_string)(int result) = nullptr;
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names) = nullptr;
  int (*destroy)(void** program) = nullptr;
  int (*compile)(void* program, int option_count, const char* const* options) = nullptr;

  // A result of compiling: the functions that give its size and copy it.
  struct Output {
    int (*size)(void* program, size_t* size) = nullptr;
    int (*get)(void* program, char* bytes) = nullptr;
  };
  Output log;
  Output cubin;
  Output ptx;
};

// The first copy, in the order that nvrtc.h gives, that compiles for `compute_capability` and whose
// major version is at most `latest_major`. FAILED_PRECONDITION says what is wrong with those found.
absl::StatusOr<NvrtcLibrary> FindNvrtc(const std::string& first_folder, int compute_capability,
                                       int latest_major);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_NVRTC_LIBRARY_H_
