#include "engine/backends/cuda/tensor_cores.h"

#include "absl/strings/str_join.h"

namespace uopd {

using absl::StrCat;

absl::StatusOr<std::vector<std::string>> WriteMma(CWriter& out, const WmmaArg& tile,
                                                  const CValue& a, const CValue& b,
                                                  const CValue& c) {
  const bool is_tf32 = tile.input == ScalarType::kFloat32;
  const bool is_half = tile.input == ScalarType::kFloat16;
  const size_t per_register = is_tf32 ? 1 : 2;
  if ((!is_tf32 && !is_half && tile.input != ScalarType::kBFloat16) ||
      tile.output != ScalarType::kFloat32 || tile.m != 16 || tile.n != 8 ||
      tile.k != (is_tf32 ? 8 : 16) || a.lanes.size() != 4 * per_register ||
      b.lanes.size() != 2 * per_register || c.lanes.size() != 4) {
    return absl::InvalidArgumentError(
        "tensor cores take 16 x 8 x 16 tiles, or 16 x 8 x 8 of float32");
  }
  std::vector<std::string> inputs;
  for (const CValue* operand : {&a, &b}) {
    for (size_t i = 0; i < operand->lanes.size(); i += per_register) {
      const std::string& low = operand->lanes[i];
      inputs.push_back(is_tf32 ? StrCat(R"("r"(tf32()", low, "))")
                               : StrCat(R"("r"(pair()", low, ", ", operand->lanes[i + 1], "))"));
    }
  }
  std::vector<std::string> sums;
  std::vector<std::string> outputs;
  for (const std::string& lane : c.lanes) {
    sums.push_back(out.Declare("float", lane));
    outputs.push_back(StrCat(R"("+f"()", sums.back(), ")"));
  }
  const char* type = is_tf32 ? "tf32" : is_half ? "f16" : "bf16";
  out.Line(R"(asm volatile("mma.sync.aligned.m16n8k)", tile.k, ".row.col.f32.", type, ".", type,
           R"(.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : )",
           absl::StrJoin(outputs, ", "), " : ", absl::StrJoin(inputs, ", "), ");");
  return sums;
}

std::vector<std::string> WriteLoadMatrices(CWriter& out, const CValue& address, bool transposed) {
  std::vector<std::string> words;
  std::vector<std::string> outputs;
  for (int i = 0; i < 4; ++i) {
    words.push_back(out.Declare("u32", "0"));
    outputs.push_back(StrCat(R"("=r"()", words.back(), ")"));
  }
  out.Line(R"(asm volatile("ldmatrix.sync.aligned.m8n8.x4)", transposed ? ".trans" : "",
           R"(.shared.b16 {%0, %1, %2, %3}, [%4];" : )", absl::StrJoin(outputs, ", "),
           R"( : "r"(SHARED()", address[0], R"()) : "memory");)");
  std::vector<std::string> lanes;
  for (const std::string& word : words) {
    lanes.push_back(out.Declare("u16", word));
    lanes.push_back(out.Declare("u16", word + " >> 16"));
  }
  return lanes;
}

}  // namespace uopd
