#include "server/rpc/call_queue.h"

#include <grpcpp/completion_queue.h>
#include <grpcpp/server_builder.h>

#include <utility>

namespace uopd {
namespace {

constexpr int kMaxThreads = 256;

}  // namespace

// Were the queue "frequently polled", gRPC would leave every socket to its one thread.
CallQueue::CallQueue(grpc::ServerBuilder& builder)
    : queue_(builder.AddCompletionQueue(/*is_frequently_polled=*/false)) {}

CallQueue::~CallQueue() {
  Drain();
  queue_->Shutdown();
  if (thread_.joinable()) thread_.join();
}

void* CallQueue::Then(Continuation continuation) {
  const absl::MutexLock lock(&mutex_);
  ++tags_;
  return new Continuation(std::move(continuation));
}

void CallQueue::Discard(void* tag) {
  delete static_cast<Continuation*>(tag);
  const absl::MutexLock lock(&mutex_);
  --tags_;
}

void CallQueue::Start() {
  thread_ = std::thread([this] { Serve(); });
}

void CallQueue::Serve() {
  const auto has_room = [this] { return running_ < kMaxThreads; };
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
    const absl::MutexLock lock(&mutex_, absl::Condition(&has_room));
    ++running_;
    std::thread([this, tag, ok] {
      (*static_cast<Continuation*>(tag))(ok);
      Discard(tag);
      const absl::MutexLock ending(&mutex_);
      --running_;
    }).detach();
  }
}

void CallQueue::Drain() {
  const auto is_drained = [this] { return tags_ == 0 && running_ == 0; };
  const absl::MutexLock lock(&mutex_, absl::Condition(&is_drained));
}

}  // namespace uopd
