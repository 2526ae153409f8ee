#include "tests/kernels/emulated_bfloat16.h"

#include <algorithm>
#include <any>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/backend.h"
#include "engine/backends/backends.h"
#include "engine/backends/cpu/backend.h"
#include "engine/backends/cpu/llvm/emit_llvm.h"
#include "engine/backends/cpu/llvm/link_image.h"
#include "engine/backends/cpu/llvm/llvm_builder.h"
#include "engine/backends/cpu/llvm/machine_code.h"
#include "engine/loops/to_instructions.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

// The instructions, after Intel's Software Developer's Manual, volume 2.

void Require(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "emulated AMX: %s\n", fault);
  std::abort();
}

float Flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

// Adds the product of the low (0) or the high (1) halves of two pairs.
float AddProduct(float sum, uint32_t a, uint32_t b, int half) {
  const auto widened = [&](uint32_t pair) {
    return Flushed(std::bit_cast<float>(pair >> (16 * half) << 16));
  };
  return Flushed(std::fma(widened(a), widened(b), Flushed(sum)));
}

void Vdpbf16ps(float* sums, const uint32_t* a, const uint32_t* b) {
  for (int i = 0; i < 16; ++i)
    sums[i] = AddProduct(AddProduct(sums[i], a[i], b[i], 1), a[i], b[i], 0);
}

struct Tile {
  int rows = 0;  // 0 unless the tile is configured.
  int row_bytes = 0;
  uint32_t data[16][16] = {};
};

thread_local Tile tiles[8];

Tile& Configured(uint8_t number) {
  Require(number < 8 && tiles[number].rows > 0, "the tile is not configured");
  return tiles[number];
}

void Tilerelease() { std::ranges::fill(tiles, Tile()); }

void RequireReleased() {
  Require(std::ranges::count(tiles, 0, &Tile::rows) == 8, "a kernel has not released its tiles");
}

void Ldtilecfg(const uint8_t* bytes) {
  const auto are_zero = [&](int from, int to) {
    return std::count(bytes + from, bytes + to, 0) == to - from;
  };
  Require(bytes[0] == 1 && are_zero(1, 16) && are_zero(32, 48) && are_zero(56, 64),
          "the palette is not 1, or a reserved byte is set");
  for (int i = 0; i < 8; ++i) {
    tiles[i] = {.rows = bytes[48 + i], .row_bytes = bytes[16 + 2 * i] | bytes[17 + 2 * i] << 8};
    Require(tiles[i].rows <= 16 && tiles[i].row_bytes <= 64, "a tile is too large");
  }
}

void Tilezero(uint8_t number) { std::memset(Configured(number).data, 0, sizeof(Tile::data)); }

void Tileloadd(uint8_t number, const char* address, int64_t stride) {
  Tile& tile = Configured(number);
  for (int row = 0; row < tile.rows; ++row)
    std::memcpy(tile.data[row], address + row * stride, tile.row_bytes);
}

void Tilestored(uint8_t number, char* address, int64_t stride) {
  const Tile& tile = Configured(number);
  for (int row = 0; row < tile.rows; ++row)
    std::memcpy(address + row * stride, tile.data[row], tile.row_bytes);
}

void Tdpbf16ps(uint8_t sums, uint8_t left, uint8_t right) {
  Tile& c = Configured(sums);
  const Tile& a = Configured(left);
  const Tile& b = Configured(right);
  Require(sums != left && sums != right && left != right, "two operands are one tile");
  Require(c.rows == a.rows && c.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows,
          "the tiles' shapes do not agree");
  for (int i = 0; i < c.rows; ++i) {
    for (int j = 0; j < c.row_bytes / 4; ++j) {
      float halves[2] = {};
      for (int k = 0; k < b.rows; ++k) {
        for (const int half : {0, 1})
          halves[half] = AddProduct(halves[half], a.data[i][k], b.data[k][j], half);
      }
      const float earlier = Flushed(std::bit_cast<float>(c.data[i][j]));
      c.data[i][j] = std::bit_cast<uint32_t>(Flushed(earlier + Flushed(halves[0] + halves[1])));
    }
  }
}

template <typename Function>
int64_t AddressOfFunction(Function* function) {
  return reinterpret_cast<int64_t>(function);
}

void CallAt(const LlvmBuilder& llvm, int64_t address, std::vector<LLVMValueRef> arguments) {
  std::vector<LLVMTypeRef> types;
  for (LLVMValueRef& argument : arguments) {
    // The calling convention has the caller widen a byte.
    if (LLVMTypeOf(argument) == llvm.IntType(8))
      argument = llvm.Resize(argument, llvm.IntType(32), /*is_signed=*/false);
    types.push_back(LLVMTypeOf(argument));
  }
  LLVMBuildCall2(
      llvm.raw(),
      LLVMFunctionType(LLVMVoidTypeInContext(llvm.context()), types.data(), types.size(), 0),
      llvm.Convert(LLVMIntToPtr, llvm.Int(64, address), llvm.PointerType()), arguments.data(),
      arguments.size(), "");
}

// Vectors are passed by address, and a result replaces the first.
void ReplaceCalls(const LlvmBuilder& llvm, const char* intrinsic, int64_t definition) {
  LLVMValueRef declaration = LLVMGetNamedFunction(llvm.module(), intrinsic);
  if (declaration == nullptr) return;
  std::vector<LLVMValueRef> slots(LLVMCountParams(declaration));
  for (size_t i = 0; i < slots.size(); ++i) {
    LLVMTypeRef type = LLVMTypeOf(LLVMGetParam(declaration, i));
    if (LLVMGetTypeKind(type) == LLVMVectorTypeKind) slots[i] = llvm.StackSlot(type);
  }
  while (LLVMUseRef use = LLVMGetFirstUse(declaration)) {
    LLVMValueRef call = LLVMGetUser(use);
    LLVMPositionBuilderBefore(llvm.raw(), call);
    std::vector<LLVMValueRef> arguments = slots;
    for (size_t i = 0; i < slots.size(); ++i) {
      LLVMValueRef operand = LLVMGetOperand(call, i);
      if (slots[i] == nullptr) {
        arguments[i] = operand;
      } else {
        llvm.Store(llvm.Convert(LLVMBitCast, operand, LLVMTypeOf(call)), slots[i]);
      }
    }
    CallAt(llvm, definition, arguments);
    if (LLVMGetFirstUse(call) != nullptr)
      LLVMReplaceAllUsesWith(call, llvm.Load(LLVMTypeOf(call), slots[0]));
    LLVMInstructionEraseFromParent(call);
  }
}

class EmulatingBackend : public Backend {
 public:
  std::vector<Target> Targets() const override { return {}; }
  SchedulePolicy Policy(const Target& target) const override { return CpuBackend().Policy(target); }
  absl::Span<const Emitter* const> Emitters() const override { return CpuBackend().Emitters(); }

  absl::StatusOr<Kernel> Generate(const LoopNest& nest,
                                  const CompileOptions& options) const override {
    const auto& cpu = options.target.As<CpuTarget>();
    UOPD_ASSIGN_OR_RETURN(const LinearKernel linear, ToInstructions(nest, cpu.native, true));
    LlvmBuilder llvm(cpu);
    UOPD_RETURN_IF_ERROR(EmitLlvm(linear, llvm));
    LLVMValueRef leave = LLVMGetBasicBlockTerminator(llvm.block());
    for (const auto& [intrinsic, definition] :
         {std::pair{"llvm.x86.avx512bf16.dpbf16ps.512", AddressOfFunction(Vdpbf16ps)},
          {"llvm.x86.ldtilecfg", AddressOfFunction(Ldtilecfg)},
          {"llvm.x86.tilerelease", AddressOfFunction(Tilerelease)},
          {"llvm.x86.tilezero", AddressOfFunction(Tilezero)},
          {"llvm.x86.tileloadd64", AddressOfFunction(Tileloadd)},
          {"llvm.x86.tileloaddt164", AddressOfFunction(Tileloadd)},
          {"llvm.x86.tilestored64", AddressOfFunction(Tilestored)},
          {"llvm.x86.tdpbf16ps", AddressOfFunction(Tdpbf16ps)}}) {
      ReplaceCalls(llvm, intrinsic, definition);
    }
    LLVMPositionBuilderBefore(llvm.raw(), leave);
    CallAt(llvm, AddressOfFunction(RequireReleased), {});
    UOPD_ASSIGN_OR_RETURN(const std::string object, CompileToObject(llvm.module(), cpu));
    UOPD_ASSIGN_OR_RETURN(Image image, LinkImage(object, kEntryName));
    return Kernel{.name = nest.name,
                  .code = std::move(image.bytes),
                  .entry_offset = image.entry_offset,
                  .tasks = nest.whole_tasks(),
                  .task_cost = nest.task_cost,
                  .scratch_bytes = linear.scratch_bytes,
                  .parts = {nest.most_parts, nest.repeated_cost}};
  }

  absl::StatusOr<Listings> Describe(const LoopNest&, const CompileOptions&) const override {
    return Listings();
  }
  absl::StatusOr<Listings> Disassemble(const Kernel&, const Target&) const override {
    return Listings();
  }
};

}  // namespace

Target WithEmulatedBfloat16(const Target& target) {
  static const auto* const kBackend = new EmulatingBackend();
  const auto& wanted = target.As<CpuTarget>();
  Target host = HostTarget();
  host.backend = kBackend;
  auto& cpu = std::any_cast<CpuTarget&>(host.facts);
  cpu.pairs = wanted.pairs;
  cpu.vector_bytes = wanted.vector_bytes;
  cpu.vector_registers = wanted.vector_registers;
  cpu.l1_bytes = wanted.l1_bytes;
  cpu.l2_bytes = wanted.l2_bytes;
  cpu.l3_bytes = wanted.l3_bytes;
  return host;
}

}  // namespace uopd
