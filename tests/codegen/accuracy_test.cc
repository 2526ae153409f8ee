// Sweeps each transcendental function over its whole domain against the C library's long double
// one, and prints the worst error. These are the figures of docs/numerics.md.

#include <algorithm>
#include <bit>
#include <cmath>
#include <iostream>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include "engine/ir/build.h"
#include "gtest/gtest.h"
#include "tests/codegen/test_kernel.h"
#include "tests/thorough.h"

namespace uopd {
namespace {

constexpr double kMostUlps = 4;

long double Reference(Op op, long double x, long double y) {
  switch (op) {
    case Op::kExp:
      return std::exp(x);
    case Op::kExp2:
      return std::exp2(x);
    case Op::kLog:
      return std::log(x);
    case Op::kLog2:
      return std::log2(x);
    case Op::kSin:
      return std::sin(x);
    case Op::kCos:
      return std::cos(x);
    case Op::kTan:
      return std::tan(x);
    case Op::kErf:
      return std::erf(x);
    default:
      return std::pow(x, y);
  }
}

template <typename T>
double UlpsBetween(T actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) == std::isnan(actual) ? 0 : Limits::infinity();
  }
  // An infinity counts as the value after the largest.
  const long double beyond = std::ldexp(1.0L, Limits::max_exponent);
  exact = std::clamp(exact, -beyond, beyond);
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::ldexp(std::abs(std::clamp<long double>(actual, -beyond, beyond) - exact),
                    Limits::digits - 1 - exponent);
}

// In turn: any bits at all, everyday sizes, the ends of the exponential's range, near 1, and near
// multiples of pi/2.
template <typename T>
T Argument(int64_t i, std::mt19937_64& random) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const double unit = std::uniform_real_distribution<double>(-1, 1)(random);
  switch (i % 5) {
    case 0:
      return std::bit_cast<T>(static_cast<Bits>(random()));
    case 1:
      return unit * 7;
    case 2:
      return unit * 1.25 * std::numeric_limits<T>::max_exponent;
    case 3:
      return 1 + std::ldexp(unit, -static_cast<int>(random() % 12));
    default:
      return std::round(std::ldexp(unit, random() % 24)) * std::numbers::pi_v<long double> / 2;
  }
}

template <typename T>
void Sweep(Op op, const Target& target) {
  const int64_t count = IsThorough() ? 1 << 22 : 1 << 14;
  std::mt19937_64 random(11);
  std::vector<T> x(count);
  std::vector<T> y(count);
  std::vector<T> result(count);
  for (int64_t i = 0; i < count; ++i) {
    x[i] = Argument<T>(i, random);
    // Powers that are spread over the range of results.
    if (op == Op::kPow) y[i] = Argument<T>(i / 5, random) / std::log2(std::abs(x[i]));
  }
  // The double that is nearest to a multiple of pi/2, and the float.
  x[0] = sizeof(T) == 8 ? 0x1.6ac5b262ca1ffp849 : 0x1.f37c8ap95;
  x[1] = std::numeric_limits<T>::max();

  const DType type = DTypeOf<T>();
  const int lanes = VectorBytes(target) / type.bytes();
  const UOp i = Range(count / lanes, 0);
  const auto place = [&](int slot) { return Index(Param(slot, type, count), {i * lanes}); };
  UOps operands = {Load(place(1), type.Vec(lanes))};
  if (op == Op::kPow) operands.push_back(Load(place(2), type.Vec(lanes)));
  ASSERT_EQ(CompileAndRun(Nest({For(i, {Do({Store(place(0), Alu(op, operands))})})}), target,
                          {RegionOf(result), RegionOf(x), RegionOf(y)}),
            absl::OkStatus());

  double worst = 0;
  int64_t where = 0;
  for (int64_t k = 0; k < count; ++k) {
    if (const double ulps = UlpsBetween(result[k], Reference(op, x[k], y[k])); ulps > worst) {
      worst = ulps;
      where = k;
    }
  }
  std::cout << target.name << " " << type.ToString() << " " << OpName(op) << " " << worst << "\n";
  EXPECT_LE(worst, kMostUlps) << std::hexfloat << "at " << x[where] << ", " << y[where];
}

using AccuracyTest = testing::TestWithParam<const char*>;

INSTANTIATE_TEST_SUITE_P(Targets, AccuracyTest,
                         testing::Values("x86-64", "x86-64-v3", "x86-64-v4", "aarch64"));

TEST_P(AccuracyTest, TranscendentalsAreWithinFourUlps) {
  const Target target = *ParseTarget(GetParam());
  if (!CanRun(target)) GTEST_SKIP() << "this machine cannot run " << target.name;
  for (const Op op : ops::kTranscendental.ToList()) {
    Sweep<float>(op, target);
    Sweep<double>(op, target);
  }
}

}  // namespace
}  // namespace uopd
