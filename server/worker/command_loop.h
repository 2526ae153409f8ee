#ifndef UOPD_SERVER_WORKER_COMMAND_LOOP_H_
#define UOPD_SERVER_WORKER_COMMAND_LOOP_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "cache/lru_map.h"
#include "engine/runtime/device.h"
#include "engine/runtime/run_sizes.h"
#include "server/worker/buffer_table.h"
#include "server/worker/direct_server.h"
#include "server/worker/trial_process.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

// Serves one stream from the daemon and the direct runs of its sessions, and owns their buffers.
//
// Programs run one at a time, in order of arrival, since each uses the whole device; other commands
// are answered meanwhile. The thread that reads a program runs it, so no hand-over lies between a
// request and its result: two threads take turns at reading the stream, and each direct caller has
// a thread of its own.
class CommandLoop {
 public:
  // One reader and one writer at a time. Each returns false once the stream has ended.
  struct Stream {
    std::function<bool(v1::WorkerCommand&)> read;
    std::function<bool(const v1::WorkerMessage&)> write;
    // Called when the device has failed, or has a hung program that it cannot interrupt.
    std::function<void()> end_process;
  };

  CommandLoop(Device& device, TrialProcess& trials, DirectServer& direct, uint64_t memory_limit,
              const v1::WorkerCommand::Welcome& welcome, Stream stream);

  // Returns when the stream has ended and no program runs.
  void Serve();

  // Takes no more programs, and returns when those it has are done.
  void Drain();

 private:
  using Clock = std::chrono::steady_clock;
  using Result = v1::WorkerMessage::Result;

  struct LoadedProgram {
    std::shared_ptr<const Executable> executable;
    std::shared_ptr<const ArenaPacker> packer;  // Refers to the executable's program.
  };

  // Who waits for a run: the daemon's call, or else a direct caller.
  struct Requester {
    uint64_t call = 0;
    uint64_t session = 0;
    std::shared_ptr<const DirectCaller> direct;
  };

  struct Run {
    Requester requester;
    std::string key;
    std::shared_ptr<const Executable> executable;
    BufferTable::Arguments arguments;
    std::vector<int64_t> variables;
    absl::Duration timeout;
  };

  struct Running {
    Requester requester;
    std::shared_ptr<const Executable> executable;
    absl::Duration timeout;
    Clock::time_point start;
    std::optional<Clock::time_point> abandoned;
    std::string interrupted_because;
  };

  void ReadAndRun();
  // True if this thread is now to run the queue.
  bool Handle(const v1::WorkerCommand& command);
  // NOT_FOUND if the program is not loaded and `program` is empty.
  absl::StatusOr<Run> Prepare(Requester requester, const v1::ExecuteRequest& request,
                              const std::string& program, absl::Duration timeout);
  absl::Status Enqueue(Run run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(queue_mutex_);
  // Runs the daemon's programs, each in its turn, until the queue has none.
  void RunQueue();
  void RunDirectly(const std::shared_ptr<const DirectCaller>& caller,
                   const DirectServer::Session& session, const v1::ExecuteRequest& request);
  // Runs the queue's first program and answers. Releases the lock meanwhile.
  void RunFirst() ABSL_EXCLUSIVE_LOCKS_REQUIRED(queue_mutex_);
  bool IsIdle() const { return !is_device_taken_ && queue_.empty(); }
  absl::Status StartTrial(const v1::WorkerCommand& command);
  void AwaitEndOfTrial();
  // Drops the daemon's runs that match, and marks the running one if it does.
  void Abandon(const std::function<bool(uint64_t call, uint64_t session)>& matches);

  void Answer(const Requester& requester, const absl::Status& status, Result result = {});
  void CountDirectRun(const std::string& key, v1::ExecuteResponse& response);
  void Send(v1::WorkerMessage& message);
  void BeatAndWatch();
  void EndHungProgram();

  Device& device_;
  const absl::Duration heartbeat_;
  const Stream stream_;
  LruMap<LoadedProgram> programs_;

  absl::Mutex read_mutex_;
  absl::Mutex write_mutex_;
  absl::Mutex buffers_mutex_;
  BufferTable buffers_;

  DirectServer& direct_;
  absl::Mutex reports_mutex_;
  // The direct runs that the daemon has yet to hear of, by their programs' keys.
  absl::flat_hash_map<std::string, v1::ReportRunsRequest> reports_;

  absl::Mutex queue_mutex_;
  std::deque<Run> queue_;
  std::optional<Running> running_;
  bool is_device_taken_ = false;  // From a run's start until it is answered.
  bool has_runner_ = false;       // Whether a thread is in RunQueue.
  std::optional<Clock::time_point> last_run_ended_;
  bool draining_ = false;

  std::atomic<bool> stream_ended_ = false;
  absl::Notification served_;

  TrialProcess& trials_;
  std::atomic<bool> trial_interrupted_;
  std::thread trial_thread_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_COMMAND_LOOP_H_
