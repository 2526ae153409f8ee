#include "engine/backends/cuda/tensor_cores.h"

#include <cstddef>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "engine/backends/gpu/render/c_expressions.h"

namespace uopd {
namespace {

using absl::StrCat;
using Lanes = std::vector<std::string>;

// PTX's name for a type that the target's tensor cores multiply; null for any other.
const char* FactorType(ScalarType type, const GpuTarget& target) {
  switch (type) {
    case ScalarType::kFloat16:
      return "f16";
    case ScalarType::kBFloat16:
      return target.has_bfloat16 ? "bf16" : nullptr;
    case ScalarType::kFloat32:
      return target.has_bfloat16 ? "tf32" : nullptr;
    case ScalarType::kFloat8E4M3:
      return target.has_fp8 ? "e4m3" : nullptr;
    case ScalarType::kFloat8E5M2:
      return target.has_fp8 ? "e5m2" : nullptr;
    default:
      return nullptr;
  }
}

// A fragment's lanes as 32-bit words.
Lanes Words(const CValue& fragment, size_t per_word) {
  const char* pack = per_word == 1 ? "tf32(" : per_word == 2 ? "pair(" : "quad(";
  Lanes words;
  for (size_t i = 0; i < fragment.lanes.size(); i += per_word) {
    const auto lanes = absl::MakeConstSpan(fragment.lanes).subspan(i, per_word);
    const std::string whole = per_word == 2 ? CWordOfHalves(lanes[0], lanes[1]) : "";
    words.push_back(whole.empty() ? StrCat(pack, absl::StrJoin(lanes, ", "), ")") : whole);
  }
  return words;
}

// Binds each of `lanes` to an asm statement.
std::string Operands(const char* constraint, const Lanes& lanes) {
  const std::string open = StrCat("\"", constraint, "\"(");
  return StrCat(open, absl::StrJoin(lanes, "), " + open), ")");
}

// Declares the four variables that an instruction writes.
Lanes NewOutputs(CWriter& out, const char* type) {
  Lanes names = {out.NewName(), out.NewName(), out.NewName(), out.NewName()};
  out.Line(type, " ", absl::StrJoin(names, ", "), ";");
  return names;
}

// One mma.sync of `depth` terms. Returns a b + c.
Lanes WriteOne(CWriter& out, int depth, const std::string& types, const Lanes& a, const Lanes& b,
               const Lanes& c) {
  Lanes sums = NewOutputs(out, "float");
  out.Line(R"(asm volatile("mma.sync.aligned.m16n8k)", depth, ".row.col.f32.", types,
           ".f32 {%0, %1, %2, %3}, ",
           b.size() == 2 ? "{%8, %9, %10, %11}, {%12, %13}" : "{%8, %9}, {%10}",
           R"(, {%4, %5, %6, %7};" : )", Operands("=f", sums), " : ", Operands("f", c), ", ",
           Operands("r", a), ", ", Operands("r", b), ");");
  return sums;
}

}  // namespace

absl::StatusOr<Lanes> WriteMma(CWriter& out, const GpuTarget& target, const WmmaArg& tile,
                               ScalarType b_type, const CValue& a, const CValue& b,
                               const CValue& c) {
  const char* a_name = FactorType(tile.input, target);
  const char* b_name = FactorType(b_type, target);
  if (a_name == nullptr || b_name == nullptr) {
    return absl::InvalidArgumentError(StrCat("the tensor cores of ", target.name, " do not take ",
                                             ScalarTypeName(a_name ? b_type : tile.input)));
  }
  const int per_word = 4 / DType(tile.input).bytes();
  if (tile.output != ScalarType::kFloat32 || tile.m != 16 || tile.n != 8 ||
      tile.k != 8 * per_word || std::ssize(a.lanes) != tile.k / 2 ||
      std::ssize(b.lanes) != tile.k / 4 || c.lanes.size() != 4) {
    return absl::InvalidArgumentError("tensor cores take 16 x 8 tiles, with 32 bytes of terms");
  }
  const Lanes left = Words(a, per_word);
  const Lanes right = Words(b, per_word);
  const std::string types = StrCat(a_name, ".", b_name);
  // Tensor cores keep only about 14 bits of a sum of fp8 products, so they get no running total.
  const bool adds_apart = per_word == 4;
  Lanes sums = adds_apart ? Lanes(4, "0.0f") : c.lanes;
  if (target.has_bfloat16) {
    sums = WriteOne(out, tile.k, types, left, right, sums);
  } else {
    // sm_75 has only tiles of 8 terms, whose fragments are the halves of these.
    sums = WriteOne(out, tile.k / 2, types, {left[0], left[1]}, {right[0]}, sums);
    sums = WriteOne(out, tile.k / 2, types, {left[2], left[3]}, {right[1]}, sums);
  }
  for (int i = 0; adds_apart && i < 4; ++i) out.Line(sums[i], " += ", c[i], ";");
  return sums;
}

std::vector<std::string> WriteLoadMatrices(CWriter& out, const CValue& address, bool transposed) {
  const Lanes words = NewOutputs(out, "u32");
  out.Line(R"(asm volatile("ldmatrix.sync.aligned.m8n8.x4)", transposed ? ".trans" : "",
           R"(.shared.b16 {%0, %1, %2, %3}, [%4];" : )", Operands("=r", words), R"( : "r"(SHARED()",
           address[0], R"()) : "memory");)");
  std::vector<std::string> lanes;
  for (const std::string& word : words) {
    for (std::string& half : CHalves(word)) lanes.push_back(std::move(half));
  }
  return lanes;
}

}  // namespace uopd
