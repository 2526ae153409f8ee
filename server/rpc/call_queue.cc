#include "server/rpc/call_queue.h"

#include <grpcpp/completion_queue.h>
#include <grpcpp/server_builder.h>

namespace uopd {

// Were the queue "frequently polled", gRPC would leave every socket to its one thread.
CallQueue::CallQueue(grpc::ServerBuilder& builder)
    : queue_(builder.AddCompletionQueue(/*is_frequently_polled=*/false)) {}

CallQueue::~CallQueue() {
  AwaitContinuations();
  queue_->Shutdown();
  if (thread_.joinable()) thread_.join();
  AwaitContinuations();
}

void CallQueue::Start() {
  thread_ = std::thread([this] { Serve(); });
}

void CallQueue::Serve() {
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
    const absl::MutexLock lock(&mutex_);
    ++running_;
    std::thread([this, tag, ok] {
      (*static_cast<Continuation*>(tag))(ok);
      Discard(tag);
      const absl::MutexLock ending(&mutex_);
      --running_;
    }).detach();
  }
}

void CallQueue::AwaitContinuations() {
  const auto none_runs = [this] { return running_ == 0; };
  const absl::MutexLock lock(&mutex_, absl::Condition(&none_runs));
}

}  // namespace uopd
