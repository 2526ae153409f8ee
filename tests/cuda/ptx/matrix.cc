// A warp's matrix instructions. In all of them a lane's group is lane / 4, and picks a row; its
// place in the group is lane % 4, and picks 32 bits of that row.

#include <algorithm>
#include <cstring>
#include <string>

#include "tests/cuda/ptx/float_format.h"
#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

using Calls = absl::Span<Call* const>;

void RequireElements(const Call& call, int operand, int count) {
  if (call.element_count(operand) != count)
    Fault(kIllegalInstruction, "operand ", operand, " must have ", count, " registers");
}

// Where, in an 8 x 8 matrix of 16-bit elements, one half of a lane's register belongs.
uint16_t& ElementOf(uint16_t (&matrix)[8][8], int lane, int half, bool is_transposed) {
  const int across = lane % 4 * 2 + half;
  return is_transposed ? matrix[across][lane / 4] : matrix[lane / 4][across];
}

// Lanes 8 m to 8 m + 7 give the addresses of the rows of matrix m.
void LoadMatrix(Calls calls, int m, bool is_transposed) {
  uint16_t matrix[8][8];
  for (int row = 0; row < 8; ++row) {
    const Call& owner = *calls[8 * m + row];
    CheckAligned(owner.Get(1), 16);
    std::memcpy(matrix[row], owner.shared().Read(owner.thread().clock, owner.Get(1), 16), 16);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const uint32_t high = ElementOf(matrix, lane, 1, is_transposed);
    calls[lane]->Set(0, high << 16 | ElementOf(matrix, lane, 0, is_transposed), m);
  }
}

void StoreMatrix(Calls calls, int m, bool is_transposed) {
  uint16_t matrix[8][8];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int half = 0; half < 2; ++half)
      ElementOf(matrix, lane, half, is_transposed) = calls[lane]->Get(1, m) >> 16 * half;
  }
  for (int row = 0; row < 8; ++row) {
    const Call& owner = *calls[8 * m + row];
    CheckAligned(owner.Get(0), 16);
    std::memcpy(owner.shared().Write(owner.thread().clock, owner.Get(0), 16), matrix[row], 16);
  }
}

Action MoveMatrices(const Groups& groups) {
  const bool loads = groups[1] == "ld";
  return [=, count = std::stoi(groups[2]), is_transposed = !groups[3].empty()](Call& call) {
    RequireElements(call, loads ? 0 : 1, count);
    call.Together(loads ? "ldmatrix" : "stmatrix", kWarpSize, [&](Calls calls) {
      for (int m = 0; m < count; ++m) (loads ? LoadMatrix : StoreMatrix)(calls, m, is_transposed);
    });
  };
}

const Definition kLoadMatrices(
    R"((ld)matrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared(::cta)?\.b16)", {"* 1", 75},
    MoveMatrices);
const Definition kStoreMatrices(
    R"((st)matrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared(::cta)?\.b16)", {"1 *", 90},
    MoveMatrices);

// D = A B + C for 16 x 8 x `depth`. The manual leaves the order and the rounding of the sum open.
void MultiplyAdd(Calls calls, int depth, FloatFormat a_format, FloatFormat b_format) {
  const int bits = a_format.storage_bits;
  const int packed = 32 / bits;
  float a[16][32];
  float b[8][32];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Call& call = *calls[lane];
    const int group = lane / 4;
    // A step takes 128 bits of each row: one register of B, and two of A.
    for (int step = 0; step < depth / (4 * packed); ++step) {
      for (int i = 0; i < packed; ++i) {
        const int k = (4 * step + lane % 4) * packed + i;
        a[group][k] = a_format.Decode(call.Get(1, 2 * step) >> i * bits);
        a[group + 8][k] = a_format.Decode(call.Get(1, 2 * step + 1) >> i * bits);
        b[group][k] = b_format.Decode(call.Get(2, step) >> i * bits);
      }
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    double sums[4];
    for (int i = 0; i < 4; ++i) sums[i] = calls[lane]->GetFloat(3, i);
    for (int k = 0; k < depth; ++k) {
      for (int i = 0; i < 4; ++i)
        sums[i] += double{a[lane / 4 + i / 2 * 8][k]} * b[lane % 4 * 2 + i % 2][k];
    }
    for (int i = 0; i < 4; ++i) calls[lane]->SetFloat(0, static_cast<float>(sums[i]), i);
  }
}

Action Mma(const Groups& groups) {
  const int depth = std::stoi(groups[1]);
  const FloatFormat a = FloatFormat::Named(groups[2]);
  const FloatFormat b = FloatFormat::Named(groups[3]);
  if (groups[2] != "f16" || depth != 8) RequireArchitecture(80, groups[0]);
  return [=](Call& call) {
    RequireElements(call, 1, depth * a.storage_bits / 64);
    RequireElements(call, 2, depth * a.storage_bits / 128);
    call.Together("mma", kWarpSize, [&](Calls calls) { MultiplyAdd(calls, depth, a, b); });
  };
}

const Definition kMmaOf16Bits(
    R"(mma\.sync\.aligned\.m16n8k(8|16)\.row\.col\.f32\.(b?f16)\.(\2)\.f32)", {"4 * * 4", 75}, Mma);
const Definition kMmaOfTf32(
    R"(mma\.sync\.aligned\.m16n8k(4|8)\.row\.col\.f32\.(tf32)\.(tf32)\.f32)", {"4 * * 4", 80}, Mma);
const Definition kMmaOf8Bits(
    R"(mma\.sync\.aligned\.m16n8k(16|32)\.row\.col\.f32\.(e4m3|e5m2)\.(e4m3|e5m2)\.f32)",
    {"4 * * 4", 89}, Mma);

}  // namespace
}  // namespace uopd::emulator
