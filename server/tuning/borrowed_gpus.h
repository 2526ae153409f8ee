#ifndef UOPD_SERVER_TUNING_BORROWED_GPUS_H_
#define UOPD_SERVER_TUNING_BORROWED_GPUS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/gave_up.h"
#include "engine/program/target_id.h"
#include "server/dispatch/dispatcher.h"
#include "server/dispatch/local_workers.h"
#include "server/process/child_process.h"

namespace uopd {

// A kind of GPU that a client has asked for programs for.
struct WantedGpu {
  TargetId target;
  std::string model;  // Empty if any will do.

  friend bool operator==(const WantedGpu&, const WantedGpu&) = default;
};

// Workers on this machine's GPUs, which run trials for as long as this object lives. They let a
// search serve jobs that run their programs in their own processes, and so have no worker.
class BorrowedGpus {
 public:
  BorrowedGpus(LocalWorkers& local_workers, Dispatcher& dispatcher)
      : local_workers_(local_workers), dispatcher_(dispatcher) {}
  BorrowedGpus(const BorrowedGpus&) = delete;
  BorrowedGpus& operator=(const BorrowedGpus&) = delete;
  // Returns once the workers have ended and the dispatcher has forgotten them.
  ~BorrowedGpus();

  // For each of `wanted` that no attached worker has, starts a worker on the first such GPU of
  // this machine, if it has one.
  void Borrow(std::vector<WantedGpu> wanted, GaveUp gave_up);

 private:
  std::optional<v1::Worker> Find(pid_t pid) const;
  // None if the process ends first, as it does when the machine lacks its device.
  std::optional<v1::Worker> AwaitAttachment(const ChildProcess& process, GaveUp gave_up) const;
  void EndLatest();

  LocalWorkers& local_workers_;
  Dispatcher& dispatcher_;
  std::vector<std::unique_ptr<ChildProcess>> processes_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_TUNING_BORROWED_GPUS_H_
