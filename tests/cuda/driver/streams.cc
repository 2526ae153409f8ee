#include "tests/cuda/driver/streams.h"

#include <chrono>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "tests/cuda/driver/script.h"

namespace uopd::emulator {
namespace {

using Clock = std::chrono::steady_clock;

enum CaptureMode { kGlobal, kThreadLocal, kRelaxed };

struct Task;
using Tasks = std::vector<std::shared_ptr<Task>>;

struct Task {
  Context* context;
  Work work;    // Empty for an event, and for a wait for one.
  Tasks after;  // Those that it depends on, and that may not have run.
  std::optional<Clock::time_point> finished;
};

struct Graph {
  Context* context;
  std::vector<Work> work;
};

struct Capture {
  CaptureMode mode;
  std::thread::id thread;
  std::vector<Work> work;
  bool is_invalid = false;
};

struct Stream {
  Context* context;
  bool is_blocking = false;  // It and the legacy stream wait for each other.
  bool is_legacy = false;
  std::shared_ptr<Task> last;
  std::optional<Capture> capture;
};

struct Event {
  Context* context;
  bool has_timing;
  bool is_captured = false;
  std::shared_ptr<Task> task;
};

auto& streams = *new Handles<Stream>("stream");
auto& events = *new Handles<Event>("event");
auto& graphs = *new Handles<Graph>("graph");
auto& executable_graphs = *new Handles<Graph>("executable graph");
auto& legacy_streams = *new std::map<const Context*, std::shared_ptr<Stream>>;
auto& work_of_destroyed_streams = *new std::map<const Context*, Tasks>;
bool spoils_next_capture = false;
thread_local CaptureMode thread_mode = kGlobal;

Result Run(const std::shared_ptr<Task>& wanted) {
  if (wanted == nullptr) return kSuccess;
  for (Tasks stack = {wanted}; !stack.empty();) {
    Task& task = *stack.back();
    if (!task.after.empty()) {
      if (task.after.back() != nullptr) stack.push_back(task.after.back());
      task.after.pop_back();
      continue;
    }
    const Work work = std::exchange(task.work, nullptr);
    if (work && task.context->fault == kSuccess) task.context->fault = work();
    if (!task.finished) task.finished = DeviceTime();
    stack.pop_back();
  }
  return wanted->context->fault;
}

Result Invalidate(Capture& capture, Result result, const char* call) {
  capture.is_invalid = true;
  return Refuse(result, call, " is not allowed while a stream is being captured");
}

Result FindStream(Context& context, void* handle, std::shared_ptr<Stream>& stream) {
  constexpr uintptr_t kLegacyHandle = 1;
  if (reinterpret_cast<uintptr_t>(handle) > kLegacyHandle)
    return streams.Find(context, handle, stream);
  std::shared_ptr<Stream>& legacy = legacy_streams[&context];
  if (legacy == nullptr) legacy = std::make_shared<Stream>(Stream{&context, true, true});
  stream = legacy;
  return kSuccess;
}

Result Append(Stream& stream, Work work, Tasks after = {}) {
  after.push_back(stream.last);
  if (stream.is_legacy) {
    for (const auto& [handle, other] : streams.all()) {
      if (other->context != stream.context || !other->is_blocking) continue;
      if (other->capture) return Invalidate(*other->capture, kCaptureImplicit, "the legacy stream");
      after.push_back(other->last);
    }
  } else if (stream.is_blocking && legacy_streams[stream.context] != nullptr) {
    after.push_back(legacy_streams[stream.context]->last);
  }
  stream.last = std::make_shared<Task>(Task{stream.context, std::move(work), std::move(after)});
  return kSuccess;
}

Result OnStream(void* handle, absl::FunctionRef<Result(Stream&)> body) {
  return InContext([&](Context& context) {
    std::shared_ptr<Stream> stream;
    UOPD_RETURN_IF_FAILED(FindStream(context, handle, stream));
    return body(*stream);
  });
}

Result FindRecordedEvent(void* handle, std::shared_ptr<Event>& event) {
  UOPD_RETURN_IF_FAILED(events.Find(handle, event));
  if (!event->is_captured) return kSuccess;
  return Refuse(kCapturedEvent, "the event was last recorded in a capture");
}

}  // namespace

Result Enqueue(Context& context, void* handle, Work work) {
  std::shared_ptr<Stream> stream;
  UOPD_RETURN_IF_FAILED(FindStream(context, handle, stream));
  if (!stream->capture) return Append(*stream, std::move(work));
  if (stream->capture->is_invalid) return kCaptureInvalidated;
  stream->capture->work.push_back(std::move(work));
  return kSuccess;
}

Result Synchronize(Context& context, void* handle) {
  UOPD_RETURN_IF_FAILED(ForbidInCapture(context, handle, "synchronizing"));
  std::shared_ptr<Stream> stream;
  UOPD_RETURN_IF_FAILED(FindStream(context, handle, stream));
  if (stream->is_legacy) UOPD_RETURN_IF_FAILED(Append(*stream, nullptr));
  return Run(stream->last);
}

Result RunEverything(Context& context) {
  for (const auto& [handle, stream] : streams.all()) {
    if (stream->context == &context) Run(stream->last);
  }
  if (legacy_streams[&context] != nullptr) Run(legacy_streams[&context]->last);
  for (const auto& task : std::exchange(work_of_destroyed_streams[&context], {})) Run(task);
  return context.fault;
}

Result ForbidInCapture(Context& context, void* handle, const char* call) {
  std::shared_ptr<Stream> stream;
  UOPD_RETURN_IF_FAILED(FindStream(context, handle, stream));
  return stream->capture ? Invalidate(*stream->capture, kCaptureUnsupported, call) : kSuccess;
}

Result ForbidUnsafeCall(const char* call) {
  if (thread_mode == kRelaxed) return kSuccess;
  for (const auto& [handle, stream] : streams.all()) {
    if (!stream->capture) continue;
    Capture& capture = *stream->capture;
    if (capture.thread == std::this_thread::get_id()
            ? capture.mode != kRelaxed
            : capture.mode == kGlobal && thread_mode == kGlobal) {
      return Invalidate(capture, kCaptureUnsupported, call);
    }
  }
  return kSuccess;
}

void DestroyStreamsOf(Context& context) {
  RunEverything(context);
  streams.RemoveAllOf(context);
  events.RemoveAllOf(context);
  graphs.RemoveAllOf(context);
  executable_graphs.RemoveAllOf(context);
  legacy_streams.erase(&context);
}

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

Result cuCtxSynchronize() {
  return InContext([](Context& context) {
    for (const auto& [handle, stream] : streams.all()) {
      if (stream->context == &context && stream->capture)
        return Invalidate(*stream->capture, kCaptureUnsupported, "cuCtxSynchronize");
    }
    return RunEverything(context);
  });
}

Result cuStreamCreate(void** handle, unsigned flags) {
  return InContext([&](Context& context) {
    if (flags > 1) return Refuse(kInvalidValue, "a stream cannot have the flags ", flags);
    *handle = streams.Add(std::make_shared<Stream>(Stream{&context, flags == 0}));
    return kSuccess;
  });
}

Result cuStreamDestroy_v2(void* handle) {
  return OnStream(handle, [&](Stream& stream) {
    work_of_destroyed_streams[stream.context].push_back(stream.last);
    return streams.Remove(handle);
  });
}

Result cuStreamSynchronize(void* handle) {
  return InContext([&](Context& context) {
    UOPD_RETURN_IF_FAILED(ForbidUnsafeCall("cuStreamSynchronize"));
    return Synchronize(context, handle);
  });
}

Result cuStreamWaitEvent(void* stream_handle, void* event_handle, unsigned /*flags*/) {
  return OnStream(stream_handle, [&](Stream& stream) {
    std::shared_ptr<Event> event;
    UOPD_RETURN_IF_FAILED(events.Find(event_handle, event));
    if (stream.capture || event->is_captured)
      return Refuse(kNotSupported, "the emulator lacks captures that span streams");
    return Append(stream, nullptr, {event->task});
  });
}

Result cuEventCreate(void** handle, unsigned flags) {
  return InContext([&](Context& context) {
    constexpr unsigned kDisableTiming = 2;
    *handle = events.Add(std::make_shared<Event>(Event{&context, (flags & kDisableTiming) == 0}));
    return kSuccess;
  });
}

Result cuEventDestroy_v2(void* handle) {
  return InContext([&](Context&) { return events.Remove(handle); });
}

Result cuEventRecord(void* event_handle, void* stream_handle) {
  return OnStream(stream_handle, [&](Stream& stream) {
    std::shared_ptr<Event> event;
    UOPD_RETURN_IF_FAILED(events.Find(*stream.context, event_handle, event));
    event->is_captured = stream.capture.has_value();
    if (event->is_captured) return kSuccess;
    UOPD_RETURN_IF_FAILED(Append(stream, nullptr));
    event->task = stream.last;
    return kSuccess;
  });
}

Result cuEventSynchronize(void* handle) {
  return InContext([&](Context&) {
    std::shared_ptr<Event> event;
    UOPD_RETURN_IF_FAILED(ForbidUnsafeCall("waiting for an event"));
    UOPD_RETURN_IF_FAILED(FindRecordedEvent(handle, event));
    return Run(event->task);
  });
}

// A query that finds work left says so, and then runs it, so that polling ends.
Result cuEventQuery(void* handle) {
  return InContext([&](Context&) {
    std::shared_ptr<Event> event;
    UOPD_RETURN_IF_FAILED(FindRecordedEvent(handle, event));
    const bool is_ready = event->task == nullptr || event->task->finished;
    UOPD_RETURN_IF_FAILED(cuEventSynchronize(handle));
    return is_ready ? kSuccess : kNotReady;
  });
}

Result cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  return InContext([&](Context&) {
    std::vector<Clock::time_point> times;
    for (void* handle : {start, end}) {
      std::shared_ptr<Event> event;
      UOPD_RETURN_IF_FAILED(FindRecordedEvent(handle, event));
      if (event->task == nullptr || !event->has_timing)
        return Refuse(kInvalidHandle, "the event was not recorded, or has no timing");
      if (!event->task->finished) return kNotReady;
      times.push_back(*event->task->finished);
    }
    *milliseconds = std::chrono::duration<float, std::milli>(times[1] - times[0]).count();
    return kSuccess;
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  if (*mode < kGlobal || *mode > kRelaxed) return Refuse(kInvalidValue, "no capture mode ", *mode);
  *mode = std::exchange(thread_mode, static_cast<CaptureMode>(*mode));
  return kSuccess;
}

Result cuStreamIsCapturing(void* handle, int* status) {
  return OnStream(handle, [&](Stream& stream) {
    *status = !stream.capture ? 0 : stream.capture->is_invalid ? 2 : 1;
    return kSuccess;
  });
}

Result cuStreamBeginCapture_v2(void* handle, int mode) {
  return OnStream(handle, [&](Stream& stream) {
    if (mode < kGlobal || mode > kRelaxed) return Refuse(kInvalidValue, "no capture mode ", mode);
    if (stream.is_legacy)
      return Refuse(kCaptureUnsupported, "the legacy stream cannot be captured");
    if (stream.capture) return Refuse(kIllegalState, "the stream is already being captured");
    stream.capture = {static_cast<CaptureMode>(mode), std::this_thread::get_id()};
    stream.capture->is_invalid = std::exchange(spoils_next_capture, false);
    return kSuccess;
  });
}

// For tests: as if another thread synchronized the context during the next capture.
Result emulator_spoil_next_capture() {
  return InDriver([] {
    spoils_next_capture = true;
    return kSuccess;
  });
}

Result cuStreamEndCapture(void* handle, void** graph) {
  return OnStream(handle, [&](Stream& stream) {
    *graph = nullptr;
    if (!stream.capture) return Refuse(kIllegalState, "the stream is not being captured");
    if (stream.capture->mode != kRelaxed && stream.capture->thread != std::this_thread::get_id())
      return Refuse(kCaptureWrongThread, "another thread began the capture");
    Capture capture = *std::exchange(stream.capture, std::nullopt);
    if (capture.is_invalid) return kCaptureInvalidated;
    *graph = graphs.Add(std::make_shared<Graph>(Graph{stream.context, std::move(capture.work)}));
    return kSuccess;
  });
}

Result cuGraphDestroy(void* handle) {
  return InContext([&](Context&) { return graphs.Remove(handle); });
}

Result cuGraphInstantiateWithFlags(void** executable, void* handle, uint64_t /*flags*/) {
  return InContext([&](Context& context) {
    std::shared_ptr<Graph> graph;
    UOPD_RETURN_IF_FAILED(graphs.Find(context, handle, graph));
    *executable = executable_graphs.Add(graph);
    return kSuccess;
  });
}

Result cuGraphExecDestroy(void* handle) {
  return InContext([&](Context&) { return executable_graphs.Remove(handle); });
}

Result cuGraphLaunch(void* handle, void* stream) {
  return InContext([&](Context& context) {
    std::shared_ptr<Graph> graph;
    UOPD_RETURN_IF_FAILED(executable_graphs.Find(context, handle, graph));
    UOPD_RETURN_IF_FAILED(ForbidInCapture(context, stream, "cuGraphLaunch"));
    return Enqueue(context, stream, [graph] {
      for (const Work& work : graph->work) UOPD_RETURN_IF_FAILED(work());
      return kSuccess;
    });
  });
}

}  // extern "C"
}  // namespace uopd::emulator
