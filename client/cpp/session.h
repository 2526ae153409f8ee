#ifndef UOPD_CLIENT_CPP_SESSION_H_
#define UOPD_CLIENT_CPP_SESSION_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "engine/program/key.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd::client {

// Memory where a session's programs run.
class Buffer {
 public:
  virtual ~Buffer() = default;

  virtual int64_t size() const = 0;

  // Copies from or to this process. OUT_OF_RANGE, with nothing copied, past the buffer's end.
  virtual absl::Status Write(int64_t offset, absl::string_view bytes) = 0;
  virtual absl::Status Read(int64_t offset, absl::Span<char> bytes) const = 0;
};

// `size` bytes of a buffer from `offset`; by default, all of it. Null suits an unused position.
struct Argument {
  static constexpr int64_t kToEnd = -1;

  Buffer* buffer = nullptr;
  int64_t offset = 0;
  int64_t size = kToEnd;
};

// One launch of a kernel.
struct LaunchProfile {
  size_t kernel = 0;  // Launches of one kernel have the same number.
  std::string name;
  double seconds = 0;
  int threads = 0;
  int64_t flops = 0;
  int64_t bytes_accessed = 0;
};

// A compiled program, ready to run in its session. Thread-safe.
class Function {
 public:
  virtual ~Function() = default;

  // The program's key, signature and origin; not its bytes.
  virtual const v1::CompileResponse& description() const = 0;

  // Runs the program and returns the seconds that took, without any time on the network.
  // INVALID_ARGUMENT, with nothing written, if the arguments don't fit the signature. A call to a
  // worker is never repeated: after UNAVAILABLE or ABORTED it may or may not have run.
  // Only local sessions can fill a `profile`.
  virtual absl::StatusOr<double> Run(absl::Span<const Argument> arguments,
                                     absl::Span<const int64_t> variables = {},
                                     std::vector<LaunchProfile>* profile = nullptr) const = 0;
};

// A place to hold buffers and run programs: this process, or one worker. Thread-safe. Buffers and
// functions work only within their own session, and keep it open.
//
// A local session needs the daemon only to compile, and so outlives a restart. A worker's session
// and its buffers end with the worker or the daemon.
class Session {
 public:
  virtual ~Session() = default;

  // Zeroed, and aligned to 64 bytes.
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t size) { return AllocateOn(0, size); }
  // On one of the session's devices, modulo how many it has.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> AllocateOn(uint32_t device, int64_t size) = 0;

  // A buffer that is the caller's own memory, which must outlive it. Only in a local session.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Borrow(void* data, int64_t size) = 0;

  virtual absl::StatusOr<std::unique_ptr<Function>> Compile(
      v1::Graph graph, const v1::CompileOptions& options = {}) = 0;

  // A program from the daemon's cache.
  virtual absl::StatusOr<std::unique_ptr<Function>> Fetch(const Key& key) = 0;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_SESSION_H_
