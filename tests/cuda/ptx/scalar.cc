// Instructions of one thread on its registers.

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>

#include "tests/cuda/ptx/float_format.h"
#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

constexpr uint32_t kCanonicalNan = 0x7fffffff;

int FirstArchitectureWith(const std::string& type) {
  return type == "f16" ? 0 : type == "bf16" || type == "tf32" ? 80 : 89;
}

const Definition kWiden(R"(cvt\.f32\.(f16|bf16))", {"1 1"}, [](const Groups& groups) -> Action {
  RequireArchitecture(FirstArchitectureWith(groups[1]), groups[0]);
  return [format = FloatFormat::Named(groups[1])](Call& call) {
    call.SetFloat(0, format.Decode(call.Get(1)));
  };
});

// The first source of a pair goes to the upper half.
Action Narrow(const Groups& groups) {
  const bool is_pair = !groups[4].empty();
  RequireArchitecture(std::max(FirstArchitectureWith(groups[3]), is_pair ? 80 : 0), groups[0]);
  const FloatFormat format = FloatFormat::Named(groups[3]);
  const FloatFormat::Rounding rounding = {groups[1] == "rna", !groups[2].empty()};
  return [=](Call& call) {
    const uint32_t first = format.Encode(call.GetFloat(1), rounding);
    call.Set(0, is_pair ? first << format.storage_bits | format.Encode(call.GetFloat(2), rounding)
                        : first);
  };
}

const Definition kNarrow(R"(cvt\.(rn)(\.satfinite)?\.(f16|bf16)()\.f32)", {"1 1"}, Narrow);
const Definition kNarrowToTf32(R"(cvt\.(rna)(\.satfinite)?\.(tf32)()\.f32)", {"1 1"}, Narrow);
const Definition kNarrowPair(R"(cvt\.(rn)(\.satfinite)?\.(f16|bf16)(x2)\.f32)", {"1 1 1"}, Narrow);
const Definition kNarrowBytes(R"(cvt\.(rn)(\.satfinite)\.(e4m3|e5m2)(x2)\.f32)", {"1 1 1"}, Narrow);

const Definition kExtreme(
    R"((max|min)(\.NaN)?\.f32)", {"1 1 1"}, [](const Groups& groups) -> Action {
      const bool keeps_nan = !groups[2].empty();
      if (keeps_nan) RequireArchitecture(80, groups[0]);
      return [=, is_max = groups[1] == "max"](Call& call) {
        const float a = call.GetFloat(1);
        const float b = call.GetFloat(2);
        if (keeps_nan ? std::isunordered(a, b) : std::isnan(a) && std::isnan(b))
          return call.Set(0, kCanonicalNan);
        const bool is_a_greater = a == b ? std::signbit(b) : a > b;  // +0 is greater than -0.
        call.SetFloat(0, std::isnan(b) || (!std::isnan(a) && is_a_greater == is_max) ? a : b);
      };
    });

// These are as exact as the host's functions, and the hardware's are less so.
const Definition kApproximate(R"((ex2|lg2|rcp|rsqrt|tanh)\.approx(\.ftz)?\.f32)", {"1 1"},
                              [](const Groups& groups) -> Action {
                                using Function = float (*)(float);
                                const std::string& name = groups[1];
                                const Function function =
                                    name == "ex2"    ? exp2f
                                    : name == "lg2"  ? log2f
                                    : name == "tanh" ? tanhf
                                    : name == "rcp"
                                        ? Function{[](float x) { return 1 / x; }}
                                        : Function{[](float x) { return 1 / sqrtf(x); }};
                                return [=, flushes = !groups[2].empty()](Call& call) {
                                  const auto flush = [&](float x) {
                                    return flushes && std::fpclassify(x) == FP_SUBNORMAL
                                               ? std::copysign(0.0F, x)
                                               : x;
                                  };
                                  call.SetFloat(0, flush(function(flush(call.GetFloat(1)))));
                                };
                              });

// Also packs and unpacks, with the first element lowest.
const Definition kMove(R"(mov\.[bsuf](16|32|64))", {"* *"}, [](const Groups& groups) -> Action {
  return [width = std::stoi(groups[1])](Call& call) {
    uint64_t bits = 0;
    for (int i = 0; i < call.element_count(1); ++i)
      bits |= call.Get(1, i) << (i * width / call.element_count(1));
    for (int i = 0; i < call.element_count(0); ++i)
      call.Set(0, bits >> (i * width / call.element_count(0)), i);
  };
});

const Definition kCompare(R"(setp\.(eq|ne)\.[bsu]32)", {"1 1 1"},
                          [](const Groups& groups) -> Action {
                            return [wants_equal = groups[1] == "eq"](Call& call) {
                              const bool is_equal =
                                  static_cast<uint32_t>(call.Get(1) - call.Get(2)) == 0;
                              call.Set(0, is_equal == wants_equal ? 1 : 0);
                            };
                          });

const Definition kSelect(R"(selp\.[bsuf](16|32|64))", {"1 1 1 1"}, [](const Groups&) -> Action {
  return [](Call& call) { call.Set(0, call.Get(call.Get(3) != 0 ? 1 : 2)); };
});

}  // namespace
}  // namespace uopd::emulator
