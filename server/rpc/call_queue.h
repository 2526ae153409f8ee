#ifndef UOPD_SERVER_RPC_CALL_QUEUE_H_
#define UOPD_SERVER_RPC_CALL_QUEUE_H_

#include <functional>
#include <memory>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace grpc {
class ServerBuilder;
class ServerCompletionQueue;
}  // namespace grpc

namespace uopd {

// A gRPC completion queue, for calls that are mostly idle and so should hold no thread. Each
// operation that completes runs its continuation on a new thread, which may block for a while.
// Past a limit on those threads, further continuations wait.
class CallQueue {
 public:
  using Continuation = std::function<void(bool ok)>;

  explicit CallQueue(grpc::ServerBuilder& builder);
  // The server must have been shut down.
  ~CallQueue();

  // A tag for one operation on the queue. It is freed when the operation completes.
  void* Then(Continuation continuation);
  // Frees a tag whose operation will never complete.
  void Discard(void* tag);

  // Waits until every operation has completed and its continuation has ended, as they do once the
  // server is shut down. Continuations use the server, so it must not be destroyed before.
  void Drain();

  // Once the server is built.
  void Start();
  grpc::ServerCompletionQueue* get() const { return queue_.get(); }

 private:
  void Serve();

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  absl::Mutex mutex_;
  int tags_ = 0;
  int running_ = 0;
  std::thread thread_;
};

// A service with methods that are served from a CallQueue.
class QueuedService {
 public:
  virtual ~QueuedService() = default;
  // Called once, when the server has started.
  virtual void AcceptCallsOn(CallQueue& queue) = 0;
};

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_CALL_QUEUE_H_
