#include "engine/backends/cpu/llvm/bfloat16_products.h"

#include <string>

namespace uopd {

LLVMValueRef EmitDotPairs(LlvmBuilder& llvm, LlvmBuilder::Values operands) {
  LLVMTypeRef pairs = LLVMVectorType(LLVMBFloatTypeInContext(llvm.context()), 32);
  return llvm.Call("llvm.x86.avx512bf16.dpbf16ps.512", {},
                   {operands[0], llvm.Convert(LLVMBitCast, operands[1], pairs),
                    llvm.Convert(LLVMBitCast, operands[2], pairs)});
}

// These forms name their registers, so they need none of LLVM's passes that allocate tiles.
LLVMValueRef EmitTileOperation(LlvmBuilder& llvm, Intrinsic intrinsic,
                               LlvmBuilder::Values operands) {
  if (intrinsic == Intrinsic::kClearTile) return llvm.Call("llvm.x86.tilezero", {}, operands);
  if (intrinsic == Intrinsic::kMultiplyTiles) return llvm.Call("llvm.x86.tdpbf16ps", {}, operands);
  const char* name = intrinsic == Intrinsic::kLoadTile     ? "llvm.x86.tileloadd64"
                     : intrinsic == Intrinsic::kStreamTile ? "llvm.x86.tileloaddt164"
                                                           : "llvm.x86.tilestored64";
  return llvm.Call(name, {}, {operands[0], llvm.Offset(operands[1], operands[2]), operands[3]});
}

void EmitConfigureTiles(LlvmBuilder& llvm) {
  constexpr int kPalette = 0, kRowBytes = 16, kRows = 48;  // The fields' offsets.
  std::string configuration(64, '\0');
  configuration[kPalette] = 1;
  for (int tile = 0; tile < 8; ++tile) {
    configuration[kRowBytes + 2 * tile] = 64;
    configuration[kRows + tile] = 16;
  }
  llvm.Call("llvm.x86.ldtilecfg", {}, {llvm.Data(configuration)});
}

void EmitReleaseTiles(LlvmBuilder& llvm) { llvm.Call("llvm.x86.tilerelease", {}, {}); }

}  // namespace uopd
