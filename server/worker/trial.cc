#include "server/worker/trial.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "server/worker/trial_inputs.h"

namespace uopd {
namespace {

// A kernel that works in place may shrink its values with each run, and subnormals are slow. So
// runs are few, and small buffers, which get the most, are filled anew for each trial.
constexpr size_t kMostPairs = 200;
constexpr int64_t kRefilledBytes = 16 << 20;

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Whether to stop timing a candidate early. It was the faster in `won` of the pairs of runs so far,
// whose time ratios are `ratios`, out of `planned` pairs.
bool IsLost(const std::vector<double>& ratios, size_t won, size_t planned) {
  constexpr double kFarBehind = 1.08;
  return 2 * (ratios.size() - won) > std::max(planned, ratios.size()) ||
         (2 * ratios.size() >= planned - 1 && std::ranges::min(ratios) > kFarBehind);
}

// Attention skips its masked tiles only while such flags, which report unusual inputs, are all 0.
// That is the path that jobs take, and random integers would seldom reach it.
bool MayBeFlag(const Parameter& parameter) {
  return parameter.dtype == "int32" && parameter.bytes == sizeof(int32_t);
}

}  // namespace

absl::Status TrialBench::Fill(const Case& inputs) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const absl::string_view noise = inputs.noise[i];
    for (int64_t offset = 0; offset < regions_[i].bytes; offset += std::ssize(noise)) {
      UOPD_RETURN_IF_ERROR(buffers_[i]->Write(offset, noise.substr(0, regions_[i].bytes - offset)));
      on_progress_();
    }
  }
  return absl::OkStatus();
}

absl::Status TrialBench::Apply(const Executable& program, const Case& inputs,
                               PieceVisitor visit) const {
  UOPD_RETURN_IF_ERROR(Fill(inputs));
  UOPD_RETURN_IF_ERROR(program.Run(regions_, inputs.variables));
  std::string piece;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    for (int64_t offset = 0; offset < regions_[i].bytes; offset += std::ssize(piece)) {
      piece.resize(std::min(std::ssize(inputs.noise[i]), regions_[i].bytes - offset));
      UOPD_RETURN_IF_ERROR(buffers_[i]->Read(offset, absl::MakeSpan(piece)));
      UOPD_RETURN_IF_ERROR(visit(i, offset, piece));
      on_progress_();
    }
  }
  return absl::OkStatus();
}

absl::Status TrialBench::Prepare(const v1::Trial& trial) {
  const std::string& reference = trial.reference();
  if (!reference_bytes_.empty() && reference == reference_bytes_ &&
      trial.integer_bound() == integer_bound_) {
    int64_t bytes = 0;
    for (const Region& region : regions_) bytes += region.bytes;
    return bytes <= kRefilledBytes ? Fill(cases_.back()) : absl::OkStatus();
  }
  reference_bytes_.clear();
  buffers_.clear();
  regions_.clear();
  cases_.clear();
  changes_recorded_ = false;
  UOPD_ASSIGN_OR_RETURN(const Program program, DeserializeProgram(reference));
  UOPD_ASSIGN_OR_RETURN(reference_, device_.Load(program));
  for (const Parameter& parameter : program.parameters) {
    UOPD_ASSIGN_OR_RETURN(buffers_.emplace_back(), device_.Allocate(parameter.bytes));
    regions_.push_back(buffers_.back()->region());
  }
  std::mt19937 random(std::random_device{}());
  const auto add_case = [&](Noise kind, bool at_most, bool clears_flags) {
    Case& added = cases_.emplace_back();
    for (const Parameter& parameter : program.parameters) {
      added.noise.push_back(MakeNoise(parameter, kind, trial.integer_bound(), random));
      if (clears_flags && MayBeFlag(parameter)) std::ranges::fill(added.noise.back(), '\0');
    }
    for (const auto& [min, max] : program.variables) {
      added.variables.push_back(at_most ? max : std::uniform_int_distribution(min, max)(random));
    }
  };
  if (!program.variables.empty())
    add_case(Noise::kCoarse, /*at_most=*/false, /*clears_flags=*/true);
  if (std::ranges::any_of(program.parameters, MayBeFlag))
    add_case(Noise::kCoarse, /*at_most=*/true, /*clears_flags=*/false);
  add_case(Noise::kCoarse, /*at_most=*/true, /*clears_flags=*/true);
  add_case(Noise::kPositive, /*at_most=*/true, /*clears_flags=*/true);
  UOPD_RETURN_IF_ERROR(Fill(cases_.back()));
  UOPD_RETURN_IF_ERROR(Time(*reference_, trial).status());
  reference_bytes_ = reference;
  integer_bound_ = trial.integer_bound();
  return absl::OkStatus();
}

absl::Status TrialBench::RecordChanges() {
  if (changes_recorded_) return absl::OkStatus();
  for (Case& each : cases_) {
    UOPD_RETURN_IF_ERROR(
        Apply(*reference_, each, [&](size_t buffer, int64_t offset, const std::string& piece) {
          if (!each.noise[buffer].starts_with(piece)) each.changes[{buffer, offset}] = piece;
          return absl::OkStatus();
        }));
  }
  changes_recorded_ = true;
  return absl::OkStatus();
}

absl::Status TrialBench::Check(const Executable& candidate) const {
  for (const Case& each : cases_) {
    UOPD_RETURN_IF_ERROR(
        Apply(candidate, each, [&](size_t buffer, int64_t offset, const std::string& piece) {
          const auto change = each.changes.find({buffer, offset});
          const bool changed = change != each.changes.end();
          if (!changed && each.noise[buffer].starts_with(piece)) return absl::OkStatus();
          const absl::Status verdict = CheckAgreement(
              reference_->program().parameters[buffer], offset,
              changed ? change->second : each.noise[buffer].substr(0, piece.size()), piece);
          if (verdict.ok()) return absl::OkStatus();
          return absl::DataLossError(absl::StrCat("in buffer ", buffer, ", ", verdict.message()));
        }));
  }
  return absl::OkStatus();
}

// Times one run by the device's own clock, which on a GPU leaves out the wait for the driver.
absl::StatusOr<TrialBench::Timing> TrialBench::Time(const Executable& program,
                                                    const v1::Trial& trial) const {
  std::vector<LaunchTime> launches;
  UOPD_RETURN_IF_ERROR(program.Run(regions_, cases_.back().variables, &launches));
  on_progress_();
  Timing timing = {.subject = 1e-9};
  for (size_t i = 0; i < launches.size(); ++i) {
    (i == trial.subject() ? timing.subject : timing.others) +=
        1e-9 * static_cast<double>(launches[i].nanoseconds);
  }
  return timing;
}

absl::StatusOr<v1::TrialResult> TrialBench::Try(const v1::Trial& trial) const {
  UOPD_ASSIGN_OR_RETURN(Program program, DeserializeProgram(trial.candidate()));
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> candidate,
                        device_.Load(std::move(program)));
  // Either way, the first run is not timed.
  UOPD_RETURN_IF_ERROR(trial.first_look() ? Time(*candidate, trial).status() : Check(*candidate));

  const Executable* const programs[] = {reference_.get(), candidate.get()};
  std::vector<double> references;
  std::vector<double> ratios;
  std::vector<double> delays;
  size_t won = 0;
  double spent = 0;
  const size_t fewest = std::max<size_t>(1, trial.fewest_pairs());
  for (size_t pair = 0; pair < fewest || (spent < trial.seconds() && pair < kMostPairs); ++pair) {
    Timing times[2];
    for (const size_t side : {pair % 2, 1 - pair % 2}) {  // They take turns at going first.
      UOPD_ASSIGN_OR_RETURN(times[side], Time(*programs[side], trial));
      spent += times[side].subject + times[side].others;
    }
    references.push_back(times[0].subject);
    ratios.push_back(times[1].subject / times[0].subject);
    delays.push_back(times[1].others - times[0].others);
    won += ratios.back() < 1;
    if (trial.first_look() && spent > trial.seconds() / 4 && IsLost(ratios, won, fewest)) break;
  }
  v1::TrialResult result;
  result.set_reference_seconds(Median(references));
  result.set_candidate_seconds(Median(references) * Median(ratios));
  result.set_share_won(static_cast<double>(won) / static_cast<double>(ratios.size()));
  result.set_pairs(ratios.size());
  result.set_delay_seconds(Median(delays));
  return result;
}

absl::StatusOr<v1::TrialResult> TrialBench::Run(const v1::Trial& trial) {
  UOPD_RETURN_IF_ERROR(Prepare(trial));
  if (!trial.first_look()) UOPD_RETURN_IF_ERROR(RecordChanges());
  absl::StatusOr<v1::TrialResult> result = Try(trial);
  if (result.ok()) return result;
  v1::TrialResult faulty;
  faulty.set_fault(std::string(result.status().message()));
  return faulty;
}

}  // namespace uopd
