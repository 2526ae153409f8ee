#include "server/worker/trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/float_format.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kFewestPairs = 3;
constexpr size_t kMostPairs = 2000;
// Noise repeats after this many elements: a prime, so that no stride meets the same values.
constexpr int64_t kNoisePeriod = 65'521;

DType TypeOf(const Parameter& parameter) {
  return DType(ScalarTypeFromName(parameter.dtype).value_or(ScalarType::kUInt8));
}

// Floats lie in [least, 1]. Integers are small, since they may be indices.
std::string Noise(const Parameter& parameter, double least, std::mt19937& random) {
  const DType type = TypeOf(parameter);
  std::string bytes;
  while (std::ssize(bytes) < std::min(parameter.bytes, kNoisePeriod * type.bytes())) {
    const uint64_t bits =
        type.is_float()
            ? EncodeFloat(
                  RoundToFloat(std::uniform_real_distribution(least, 1.0)(random), type.scalar()),
                  type.scalar())
            : random() % (type.is_bool() ? 2 : 8);
    bytes.append(reinterpret_cast<const char*>(&bits), type.bytes());
  }
  while (std::ssize(bytes) < parameter.bytes) bytes += bytes;
  bytes.resize(parameter.bytes);
  return bytes;
}

double FloatAt(const std::string& bytes, size_t offset, DType type) {
  if (type == dtypes::kFloat32) {
    float value = 0;
    std::memcpy(&value, &bytes[offset], sizeof value);
    return value;
  }
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[offset], type.bytes());
  return DecodeFloat(bits, type.scalar());
}

// Floats may differ as sums in another order do: in the lower half of their digits, counted from
// the buffer's typical size.
bool Agree(const std::string& expected, const std::string& found, DType type) {
  if (expected == found) return true;
  if (!type.is_float()) return false;
  double typical = 0;
  for (size_t i = 0; i < expected.size(); i += type.bytes()) {
    if (const double x = FloatAt(expected, i, type); std::isfinite(x)) typical += std::abs(x);
  }
  typical *= type.bytes() / static_cast<double>(expected.size());
  const double tolerance = std::ldexp(1, -1 - FormatOf(type.scalar()).mantissa_bits / 2);
  for (size_t i = 0; i < expected.size(); i += type.bytes()) {
    const double x = FloatAt(expected, i, type);
    const double y = FloatAt(found, i, type);
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (!std::isfinite(x) || !(std::abs(x - y) <= tolerance * (std::abs(x) + typical)))
      return false;
  }
  return true;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

absl::StatusOr<TrialBench::Contents> TrialBench::Apply(const Executable& program,
                                                       const Contents& before) const {
  for (size_t i = 0; i < buffers_.size(); ++i)
    UOPD_RETURN_IF_ERROR(buffers_[i]->Write(0, before[i]));
  UOPD_RETURN_IF_ERROR(program.Run(regions_, variables_));
  Contents after = before;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    UOPD_RETURN_IF_ERROR(buffers_[i]->Read(0, absl::MakeSpan(after[i])));
  }
  return after;
}

absl::Status TrialBench::Prepare(const std::string& reference) {
  if (reference_ != nullptr && reference == reference_bytes_) return absl::OkStatus();
  reference_bytes_.clear();
  buffers_.clear();
  regions_.clear();
  variables_.clear();
  cases_.clear();
  UOPD_ASSIGN_OR_RETURN(const Program program, DeserializeProgram(reference));
  UOPD_ASSIGN_OR_RETURN(reference_, device_.Load(program));
  for (const Parameter& parameter : program.parameters) {
    UOPD_ASSIGN_OR_RETURN(buffers_.emplace_back(), device_.Allocate(parameter.bytes));
    regions_.push_back(buffers_.back()->region());
  }
  for (const Variable& variable : program.variables) variables_.push_back(variable.max);
  // Signs make a lost term stand out in a sum; without them, roots and logarithms are not all NaN.
  std::mt19937 random(std::random_device{}());
  for (const double least : {-1.0, 0.125}) {
    Case& added = cases_.emplace_back();
    for (const Parameter& parameter : program.parameters) {
      added.before.push_back(Noise(parameter, least, random));
    }
    UOPD_ASSIGN_OR_RETURN(added.after, Apply(*reference_, added.before));
  }
  reference_bytes_ = reference;
  return absl::OkStatus();
}

absl::Status TrialBench::Check(const Executable& candidate) const {
  for (const auto& [before, expected] : cases_) {
    UOPD_ASSIGN_OR_RETURN(const Contents found, Apply(candidate, before));
    for (size_t i = 0; i < found.size(); ++i) {
      if (Agree(expected[i], found[i], TypeOf(reference_->program().parameters[i]))) continue;
      return absl::DataLossError(absl::StrCat("it left other values in buffer ", i));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<double> TrialBench::Time(const Executable& program) const {
  const auto start = std::chrono::steady_clock::now();
  UOPD_RETURN_IF_ERROR(program.Run(regions_, variables_));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

absl::StatusOr<v1::TrialResult> TrialBench::Run(const v1::Trial& trial) {
  UOPD_RETURN_IF_ERROR(Prepare(trial.reference()));
  UOPD_ASSIGN_OR_RETURN(Program program, DeserializeProgram(trial.candidate()));
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> candidate,
                        device_.Load(std::move(program)));
  v1::TrialResult result;
  if (const absl::Status verdict = Check(*candidate); !verdict.ok()) {
    result.set_fault(std::string(verdict.message()));
    return result;
  }
  const Executable* const programs[] = {reference_.get(), candidate.get()};
  std::vector<double> times[2];
  double won = 0;
  double spent = 0;
  const size_t fewest = std::max<size_t>(kFewestPairs, trial.fewest_pairs());
  for (size_t pair = 0; pair < fewest || (spent < trial.seconds() && pair < kMostPairs); ++pair) {
    for (const size_t side : {pair % 2, 1 - pair % 2}) {  // They take turns at going first.
      UOPD_ASSIGN_OR_RETURN(times[side].emplace_back(), Time(*programs[side]));
      spent += times[side].back();
    }
    won += times[1].back() < times[0].back();
  }
  result.set_reference_seconds(Median(times[0]));
  result.set_candidate_seconds(Median(times[1]));
  result.set_share_won(won / static_cast<double>(times[0].size()));
  return result;
}

}  // namespace uopd
