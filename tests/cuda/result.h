#ifndef UOPD_TESTS_CUDA_RESULT_H_
#define UOPD_TESTS_CUDA_RESULT_H_

#include <string>

#include "absl/strings/str_cat.h"

// X(our name, the name in cuda.h, its value)
#define UOPD_EMULATOR_RESULTS(X)                                     \
  X(kSuccess, CUDA_SUCCESS, 0)                                       \
  X(kInvalidValue, CUDA_ERROR_INVALID_VALUE, 1)                      \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                       \
  X(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED, 3)                  \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                            \
  X(kInvalidDevice, CUDA_ERROR_INVALID_DEVICE, 101)                  \
  X(kInvalidImage, CUDA_ERROR_INVALID_IMAGE, 200)                    \
  X(kInvalidContext, CUDA_ERROR_INVALID_CONTEXT, 201)                \
  X(kNoBinaryForGpu, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)              \
  X(kUnsupportedPtx, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)        \
  X(kInvalidHandle, CUDA_ERROR_INVALID_HANDLE, 400)                  \
  X(kIllegalState, CUDA_ERROR_ILLEGAL_STATE, 401)                    \
  X(kNotFound, CUDA_ERROR_NOT_FOUND, 500)                            \
  X(kNotReady, CUDA_ERROR_NOT_READY, 600)                            \
  X(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                \
  X(kContextIsDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)       \
  X(kIllegalInstruction, CUDA_ERROR_ILLEGAL_INSTRUCTION, 715)        \
  X(kMisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS, 716)          \
  X(kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED, 719)                    \
  X(kNotSupported, CUDA_ERROR_NOT_SUPPORTED, 801)                    \
  X(kCaptureUnsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
  X(kCaptureInvalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) \
  X(kCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)       \
  X(kCapturedEvent, CUDA_ERROR_CAPTURED_EVENT, 907)                  \
  X(kCaptureWrongThread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908)

namespace uopd::emulator {

// A CUresult.
enum Result : int {
#define UOPD_DEFINE(ours, theirs, value) ours = (value),
  UOPD_EMULATOR_RESULTS(UOPD_DEFINE)
#undef UOPD_DEFINE
};

// Prints a line, and appends it to the file CUDA_EMULATOR_LOG. That makes `python -m tests.cuda`
// fail even if the program ignores the error.
void ReportViolation(const std::string& message);

// Reports that the caller broke a rule. Errors that a correct program meets, such as a lack of
// memory, are simply returned.
template <typename... Parts>
Result Refuse(Result result, const Parts&... parts) {
  ReportViolation(absl::StrCat(parts...));
  return result;
}

}  // namespace uopd::emulator

#define UOPD_RETURN_IF_FAILED(call)                                                           \
  do {                                                                                        \
    if (const ::uopd::emulator::Result failed = (call); failed != ::uopd::emulator::kSuccess) \
      return failed;                                                                          \
  } while (false)

#endif  // UOPD_TESTS_CUDA_RESULT_H_
