#ifndef UOPD_TESTS_CUDA_DRIVER_STREAMS_H_
#define UOPD_TESTS_CUDA_DRIVER_STREAMS_H_

#include <functional>

#include "tests/cuda/driver/context.h"

// Streams, events and graphs. Work runs as late as it may: when the host waits for it, or for
// something that depends on it. So a missing dependency or synchronization gives a wrong result.

namespace uopd::emulator {

// What a kernel, a copy or a library call does on the device. An error is the context's from then
// on.
using Work = std::function<Result()>;

// Puts work on a stream of this context. If the stream is being captured the work goes into the
// graph instead, and runs at each of its launches. A null handle is the legacy default stream.
Result Enqueue(Context& context, void* handle, Work work);

// Runs a stream's work. An error if the stream is being captured.
Result Synchronize(Context& context, void* handle);
// Runs all of the context's work, as cuMemFree does.
Result RunEverything(Context& context);

// Refuses `call`, and invalidates the capture, if the stream is being captured.
Result ForbidInCapture(Context& context, void* handle, const char* call);
// The same for what cuStreamBeginCapture calls potentially unsafe, which a capture on any stream
// may forbid, depending on its mode and on the calling thread's.
Result ForbidUnsafeCall(const char* call);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_DRIVER_STREAMS_H_
