// NVIDIA's cuDNN lists its algorithms only if the driver has these functions, but calls none of
// them to do so. They are weak, so that the emulated driver's own take their place.

#include "tests/cuda/result.h"

#pragma clang diagnostic ignored "-Wmissing-prototypes"
#define UOPD_UNSUPPORTED(name) \
  extern "C" [[gnu::weak]] int name() { return uopd::emulator::kNotSupported; }

UOPD_UNSUPPORTED(cuCtxGetLimit)
UOPD_UNSUPPORTED(cuCtxPopCurrent)
UOPD_UNSUPPORTED(cuCtxPushCurrent)
UOPD_UNSUPPORTED(cuGetErrorString)
UOPD_UNSUPPORTED(cuKernelGetAttribute)
UOPD_UNSUPPORTED(cuKernelGetFunction)
UOPD_UNSUPPORTED(cuKernelSetAttribute)
UOPD_UNSUPPORTED(cuLaunchCooperativeKernel)
UOPD_UNSUPPORTED(cuLaunchKernelEx)
UOPD_UNSUPPORTED(cuLibraryGetKernel)
UOPD_UNSUPPORTED(cuLibraryLoadData)
UOPD_UNSUPPORTED(cuLibraryLoadFromFile)
UOPD_UNSUPPORTED(cuLibraryUnload)
UOPD_UNSUPPORTED(cuLinkAddData)
UOPD_UNSUPPORTED(cuLinkComplete)
UOPD_UNSUPPORTED(cuLinkCreate)
UOPD_UNSUPPORTED(cuLinkDestroy)
UOPD_UNSUPPORTED(cuOccupancyMaxPotentialClusterSize)
UOPD_UNSUPPORTED(cuStreamGetCtx)
UOPD_UNSUPPORTED(cuTensorMapEncodeIm2col)
UOPD_UNSUPPORTED(cuTensorMapEncodeTiled)
