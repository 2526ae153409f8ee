#ifndef UOPD_SERVER_WORKER_TRIAL_H_
#define UOPD_SERVER_WORKER_TRIAL_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/runtime/device.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

// Checks and times a candidate against a reference, in this process. It keeps the last reference's
// inputs and results, since a search tries many candidates against one.
class TrialBench {
 public:
  explicit TrialBench(Device& device) : device_(device) {}

  // An error means that the reference could not run; the candidate's faults are in the result.
  absl::StatusOr<v1::TrialResult> Run(const v1::Trial& trial);

 private:
  using Contents = std::vector<std::string>;  // Of each parameter.

  struct Case {
    Contents before;
    Contents after;
  };

  absl::Status Prepare(const std::string& reference);
  absl::StatusOr<Contents> Apply(const Executable& program, const Contents& before) const;
  absl::Status Check(const Executable& candidate) const;
  absl::StatusOr<double> Time(const Executable& program) const;

  Device& device_;
  std::string reference_bytes_;
  std::unique_ptr<Executable> reference_;
  std::vector<std::unique_ptr<Allocation>> buffers_;
  std::vector<Region> regions_;
  std::vector<int64_t> variables_;
  std::vector<Case> cases_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_TRIAL_H_
