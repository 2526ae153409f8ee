#ifndef UOPD_SERVER_WORKER_TRIAL_H_
#define UOPD_SERVER_WORKER_TRIAL_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/runtime/device.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

// Times and checks a candidate against a reference, in this process. It keeps the last reference's
// buffers and results, since a search tries many candidates against one.
class TrialBench {
 public:
  // `on_progress` is called after each run and each piece that is copied.
  explicit TrialBench(
      Device& device, std::function<void()> on_progress = [] {})
      : device_(device), on_progress_(std::move(on_progress)) {}

  // An error means that the reference could not run; the candidate's faults are in the result.
  absl::StatusOr<v1::TrialResult> Run(const v1::Trial& trial);

 private:
  struct Case {
    std::vector<std::string> noise;  // For each buffer.
    std::vector<int64_t> variables;
    // The pieces that the reference changes, by buffer and offset.
    std::map<std::pair<size_t, int64_t>, std::string> changes;
  };
  struct Timing {
    double subject = 0;
    double others = 0;
  };
  using PieceVisitor =
      absl::FunctionRef<absl::Status(size_t buffer, int64_t offset, const std::string& piece)>;

  absl::Status Prepare(const v1::Trial& trial);
  absl::Status Fill(const Case& inputs) const;
  // Runs on the inputs, and reads every buffer back.
  absl::Status Apply(const Executable& program, const Case& inputs, PieceVisitor visit) const;
  absl::Status RecordChanges();
  absl::Status Check(const Executable& candidate) const;
  absl::StatusOr<Timing> Time(const Executable& program, const v1::Trial& trial) const;
  absl::StatusOr<v1::TrialResult> Try(const v1::Trial& trial) const;

  Device& device_;
  const std::function<void()> on_progress_;
  std::string reference_bytes_;
  uint32_t integer_bound_ = 0;
  std::unique_ptr<Executable> reference_;
  std::vector<std::unique_ptr<Allocation>> buffers_;
  std::vector<Region> regions_;
  std::vector<Case> cases_;  // The last is the one that is timed.
  bool changes_recorded_ = false;
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_TRIAL_H_
