// A warpgroup's asynchronous matrix products. Each warp computes its own 16 rows, as late as it
// may: when it waits for their group. Until then their shared memory cannot be written, and the
// registers of their sums hold NaNs.

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/cuda/ptx/float_format.h"
#include "tests/cuda/ptx/instruction.h"
#include "tests/cuda/ptx/wgmma_layout.h"

namespace uopd::emulator {
namespace {

using Calls = absl::Span<Call* const>;

constexpr int kWarpRows = 16;
constexpr int kDepth = 16;
constexpr uint32_t kUnfinished = 0x7fdead00;  // A NaN.

// A warp's sums, while products that add to them are under way.
struct Sums {
  std::vector<void*> registers;  // By row and column, as are the values.
  std::vector<float> values;
  int products = 0;
};

// Some lines of a factor in shared memory: rows of A, or columns of B.
struct Factor {
  uint64_t descriptor = 0;
  bool is_transposed = false;
  int first_line = 0;
  int lines = 0;

  // Calls `visit(address, line, term)` for the first element of each 16 contiguous bytes.
  template <typename Visit>
  void ForPieces(Visit visit) const {
    for (int line = 0; line < lines; line += is_transposed ? 8 : 1) {
      for (int term = 0; term < kDepth; term += is_transposed ? 1 : 8)
        visit(WgmmaElementAddress(descriptor, is_transposed, first_line + line, term), line, term);
    }
  }
};

struct Product {
  std::shared_ptr<Sums> sums;
  FloatFormat format;
  Factor a;  // Has no lines if A is in registers.
  Factor b;
  std::vector<float> a_values;  // By line and term.
  bool adds = false;
  float sign = 1;
};

// A warp's state, which its first thread keeps.
struct Products {
  std::vector<Product> uncommitted;
  std::deque<std::vector<Product>> groups;
  std::map<void*, std::shared_ptr<Sums>> sums;  // By their first register.
  bool is_fenced = false;  // Since the start, and since any sums last returned to registers.
};

Products& ProductsOf(Calls calls) { return calls[0]->thread().state.Get<Products>(); }

// Moves the sums out of their registers, unless an earlier product has.
std::shared_ptr<Sums> TakeSums(Calls calls, int columns) {
  Products& products = ProductsOf(calls);
  std::vector<void*> registers(size_t{kWarpRows} * columns);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < columns / 2; ++i) {
      const auto [row, column] = WgmmaFragmentPlace(lane, i);
      registers[row * columns + column] = calls[lane]->Place(0, i);
    }
  }
  std::shared_ptr<Sums>& sums = products.sums[registers[0]];
  if (sums == nullptr || sums->registers != registers) {
    if (!products.is_fenced) Fault(kLaunchFailed, "a missing fence: wgmma takes new registers");
    sums = std::make_shared<Sums>(Sums{registers, std::vector<float>(registers.size())});
    for (size_t i = 0; i < registers.size(); ++i) {
      if (std::memcmp(registers[i], &kUnfinished, 4) == 0)
        Fault(kLaunchFailed, "a missing wait: wgmma's sums overlap those of another shape");
      std::memcpy(&sums->values[i], registers[i], 4);
      std::memcpy(registers[i], &kUnfinished, 4);
    }
  }
  ++sums->products;
  return sums;
}

// The operands are: sums, A, B, whether to add, the signs of A and B, whether A is transposed
// unless it is in registers, and whether B is.
void Start(Calls calls, int columns, FloatFormat format) {
  const Call& call = *calls[0];
  const bool has_registers = call.element_count(1) == 4;
  if (call.element_count(0) != columns / 2 || call.operand_count() != (has_registers ? 7 : 8))
    Fault(kIllegalInstruction, "wgmma has the wrong number of operands");
  for (int operand = has_registers ? 2 : 1; operand < call.operand_count(); ++operand) {
    if (std::ranges::any_of(calls,
                            [&](Call* each) { return each->Get(operand) != call.Get(operand); }))
      Fault(kIllegalInstruction, "a warp's threads disagree on operand ", operand, " of wgmma");
    if (operand <= 2 && (call.Get(operand) >> 49 & 7) != 0)
      Fault(kIllegalInstruction, "the emulator lacks a descriptor's base offset");
  }
  Product product = {.sums = TakeSums(calls, columns),
                     .format = format,
                     .b = {call.Get(2), call.Get(call.operand_count() - 1) != 0, 0, columns},
                     .adds = call.Get(3) != 0,
                     .sign = static_cast<float>(static_cast<int32_t>(call.Get(4) * call.Get(5)))};
  if (has_registers) {
    product.a_values.resize(size_t{kWarpRows} * kDepth);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      for (int i = 0; i < 8; ++i) {
        const auto [row, term] = WgmmaFragmentPlace(lane, i);
        product.a_values[row * kDepth + term] =
            format.Decode(calls[lane]->Get(1, i / 2) >> i % 2 * 16);
      }
    }
  } else {
    const int first_row = WgmmaFragmentPlace(call.thread().index % 128, 0).row;
    product.a = {call.Get(1), call.Get(6) != 0, first_row, kWarpRows};
  }
  for (const Factor& factor : {product.a, product.b}) {
    factor.ForPieces([&](uint64_t address, int /*line*/, int /*term*/) {
      call.shared().StartRead(call.thread().clock, address, 16);
    });
  }
  ProductsOf(calls).uncommitted.push_back(std::move(product));
}

// By line and term.
std::vector<float> FinishReading(const Call& call, const Factor& factor, FloatFormat format) {
  std::vector<float> values(size_t{kDepth} * factor.lines);
  factor.ForPieces([&](uint64_t address, int line, int term) {
    uint16_t piece[8];
    std::memcpy(piece, call.shared().FinishRead(call.thread().clock, address, 16), 16);
    for (int i = 0; i < 8; ++i)
      values[line * kDepth + term + i * (factor.is_transposed ? kDepth : 1)] =
          format.Decode(piece[i]);
  });
  return values;
}

// The manual leaves the order and the rounding of the sum open.
void Finish(Calls calls, const Product& product) {
  const std::vector<float> a =
      product.a.lines > 0 ? FinishReading(*calls[0], product.a, product.format) : product.a_values;
  const std::vector<float> b = FinishReading(*calls[0], product.b, product.format);
  Sums& sums = *product.sums;
  float* value = sums.values.data();
  for (size_t row = 0; row < a.size(); row += kDepth) {
    for (size_t column = 0; column < b.size(); column += kDepth, ++value) {
      double sum = product.adds ? *value : 0;
      for (int k = 0; k < kDepth; ++k) sum += double{product.sign} * a[row + k] * b[column + k];
      *value = static_cast<float>(sum);
    }
  }
  if (--sums.products > 0) return;
  for (size_t i = 0; i < sums.registers.size(); ++i) {
    if (std::memcmp(sums.registers[i], &kUnfinished, 4) != 0)
      Fault(kLaunchFailed, "a missing wait: a register changed while wgmma was adding to it");
    std::memcpy(sums.registers[i], &sums.values[i], 4);
  }
  ProductsOf(calls).sums.erase(sums.registers[0]);
  ProductsOf(calls).is_fenced = false;
}

template <void (*kWork)(Calls)>
Action ByWarps(const Groups& /*groups*/) {
  return [](Call& call) { call.Together("wgmma", kWarpSize, kWork); };
}

void Fence(Calls calls) { ProductsOf(calls).is_fenced = true; }

void Commit(Calls calls) {
  Products& products = ProductsOf(calls);
  products.groups.push_back(std::exchange(products.uncommitted, {}));
}

void Wait(Calls calls) {
  auto& groups = ProductsOf(calls).groups;
  for (; groups.size() > calls[0]->Get(0); groups.pop_front()) {
    for (const Product& product : groups.front()) Finish(calls, product);
  }
}

const Definition kMultiply(
    R"(wgmma\.mma_async\.sync\.aligned\.m64n([0-9]+)k16\.f32\.(b?f16)\.(\2))", {nullptr, 90, true},
    [](const Groups& groups) -> Action {
      const int columns = std::stoi(groups[1]);
      if (columns == 0 || columns % 8 != 0 || columns > 256)
        Fault(kIllegalInstruction, "wgmma cannot have ", columns, " columns");
      return [columns, format = FloatFormat::Named(groups[2])](Call& call) {
        call.Together("wgmma", kWarpSize, [&](Calls calls) { Start(calls, columns, format); });
      };
    });
const Definition kFence(R"(wgmma\.fence\.sync\.aligned)", {"", 90, true}, ByWarps<Fence>);
const Definition kCommit(R"(wgmma\.commit_group\.sync\.aligned)", {"", 90, true}, ByWarps<Commit>);
const Definition kWait(R"(wgmma\.wait_group\.sync\.aligned)", {"1", 90, true}, ByWarps<Wait>);

}  // namespace
}  // namespace uopd::emulator
