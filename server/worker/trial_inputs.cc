#include "server/worker/trial_inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/ir/float_format.h"

namespace uopd {
namespace {

// Noise repeats after this many elements: a prime, so that no stride meets the same values.
constexpr int64_t kNoisePeriod = 65'521;
constexpr int64_t kPieceBytes = 1 << 20;

DType TypeOf(const Parameter& parameter) {
  return DType(ScalarTypeFromName(parameter.dtype).value_or(ScalarType::kUInt8));
}

uint64_t RandomBits(DType type, Noise kind, uint32_t integer_bound, std::mt19937& random) {
  if (type.is_bool()) return random() % 2;
  if (!type.is_float()) return random() % (integer_bound > 0 ? integer_bound : 8);
  const double value = kind == Noise::kCoarse
                           ? std::uniform_int_distribution(-16, 16)(random) / 16.0
                           : std::uniform_real_distribution(0.125, 1.0)(random);
  return EncodeFloat(RoundToFloat(value, type.scalar()), type.scalar());
}

uint64_t BitsAt(const std::string& bytes, size_t offset, DType type) {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[offset], type.bytes());
  return bits;
}

template <typename Read>
size_t FirstFloatThatDiffers(const std::string& expected, const std::string& found, DType type,
                             const Read& read) {
  const size_t step = type.bytes();
  double typical = 0;
  for (size_t i = 0; i < expected.size(); i += step) {
    if (const double x = read(expected, i); std::isfinite(x)) typical += std::abs(x);
  }
  typical *= type.bytes() / static_cast<double>(expected.size());
  const double tolerance = std::ldexp(1, -1 - FormatOf(type.scalar()).mantissa_bits / 2);
  for (size_t i = 0; i < expected.size(); i += step) {
    const double x = read(expected, i);
    const double y = read(found, i);
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (!std::isfinite(x) || !(std::abs(x - y) <= tolerance * (std::abs(x) + typical))) return i;
  }
  return expected.size();
}

}  // namespace

std::string MakeNoise(const Parameter& parameter, Noise kind, uint32_t integer_bound,
                      std::mt19937& random) {
  const DType type = TypeOf(parameter);
  std::string bytes;
  while (std::ssize(bytes) < std::min(parameter.bytes, kNoisePeriod * type.bytes())) {
    const uint64_t bits = RandomBits(type, kind, integer_bound, random);
    bytes.append(reinterpret_cast<const char*>(&bits), type.bytes());
  }
  while (std::ssize(bytes) < std::min(parameter.bytes, kPieceBytes / 2)) bytes += bytes;
  bytes.resize(std::min(parameter.bytes, std::ssize(bytes)));
  return bytes;
}

absl::Status CheckAgreement(const Parameter& parameter, int64_t offset, const std::string& expected,
                            const std::string& found) {
  if (expected == found) return absl::OkStatus();
  const DType type = TypeOf(parameter);
  const auto float32_at = [](const std::string& bytes, size_t at) {
    float value = 0;
    std::memcpy(&value, &bytes[at], sizeof value);
    return value;
  };
  const auto float_at = [&](const std::string& bytes, size_t at) {
    return DecodeFloat(BitsAt(bytes, at, type), type.scalar());
  };
  size_t at = std::ranges::mismatch(expected, found).in1 - expected.begin();
  if (type.is_float()) {
    at = type == dtypes::kFloat32 ? FirstFloatThatDiffers(expected, found, type, float32_at)
                                  : FirstFloatThatDiffers(expected, found, type, float_at);
  }
  if (at == expected.size()) return absl::OkStatus();
  at -= at % type.bytes();
  const auto text = [&](const std::string& bytes) {
    return type.is_float() ? absl::StrFormat("%.9g", float_at(bytes, at))
                           : absl::StrFormat("%#x", BitsAt(bytes, at, type));
  };
  return absl::DataLossError(absl::StrCat("element ", (offset + at) / type.bytes(), " is ",
                                          text(found), " and should be ", text(expected)));
}

}  // namespace uopd
