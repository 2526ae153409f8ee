#ifndef UOPD_SERVER_DISPATCH_WORKER_LINK_H_
#define UOPD_SERVER_DISPATCH_WORKER_LINK_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "cache/gave_up.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

// The daemon's end of one worker's stream: many calls in flight, matched to results by number. A
// call is sent at most once. Thread-safe.
class WorkerLink {
 public:
  using Result = v1::WorkerMessage::Result;

  static constexpr uint64_t kNoSession = 0;

  // Used until Close returns. `cancel` makes a blocked `write`, and the stream's reader, fail.
  struct Stream {
    std::function<bool(const v1::WorkerCommand&)> write;
    std::function<void()> cancel;
  };

  WorkerLink(uint64_t id, const v1::WorkerMessage::Hello& hello, Stream stream);

  void OpenSession(uint64_t session);
  // Nothing of the session follows this on the stream, so the worker can forget it.
  void CloseSession(uint64_t session);

  // The worker's own error if it has one; ABORTED if it is lost or the session is closed.
  absl::StatusOr<Result> Call(uint64_t session, v1::WorkerCommand& command, GaveUp gave_up);

  // For the stream's reader.
  void Receive(v1::WorkerMessage& message);
  // Counts one heartbeat period, and returns how many have passed since the last message.
  int CountSilence() { return ++silent_periods_; }

  // Ends the stream and fails every call. Only the first reason is kept.
  void Close(absl::string_view reason);
  // Only after Close.
  const absl::Status& loss() const { return loss_; }

  uint64_t id() const { return id_; }
  const std::string& direct_address() const { return direct_address_; }
  // Takes no lock.
  bool Serves(absl::string_view device) const {
    return device == device_ && !closed_.HasBeenNotified();
  }
  v1::Worker Describe() const;

 private:
  struct PendingCall {
    absl::Notification done;
    absl::StatusOr<Result> result;
  };

  bool Send(uint64_t session, const v1::WorkerCommand& command);

  const uint64_t id_;
  const std::string device_;
  const std::string direct_address_;
  const Stream stream_;
  std::atomic<int> silent_periods_ = 0;

  // Held while writing, which blocks if the worker stops reading. Taken before `mutex_`.
  absl::Mutex write_mutex_;

  mutable absl::Mutex mutex_;
  v1::Worker description_;
  absl::flat_hash_set<uint64_t> sessions_;
  absl::flat_hash_map<uint64_t, PendingCall*> calls_;
  uint64_t last_call_ = 0;
  absl::Status loss_;
  absl::Notification closed_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_DISPATCH_WORKER_LINK_H_
