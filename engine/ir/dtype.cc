#include "engine/ir/dtype.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "engine/ir/float_format.h"

namespace uopd {
namespace {

using enum ScalarType;

constexpr const char* kScalarNames[] = {
    "void",    "bool",        "int8",        "uint8",           "int16",
    "uint16",  "int32",       "uint32",      "int64",           "uint64",
    "index",   "float8_e4m3", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz",
    "float16", "bfloat16",    "float32",     "float64",
};

// The promotion order. A type's number is never above that of a type it promotes to.
bool Promotes(ScalarType from, ScalarType to) {
  if (from == to || from == kBool) return true;
  if (to < from) return false;
  if (DType(from).is_float()) return DType(from).bytes() < DType(to).bytes();
  return DType(to).is_float() || CastIsLossless(from, to);
}

}  // namespace

absl::string_view ScalarTypeName(ScalarType type) { return kScalarNames[static_cast<int>(type)]; }

std::optional<ScalarType> ScalarTypeFromName(absl::string_view name) {
  for (size_t i = 0; i < std::size(kScalarNames); ++i) {
    if (name == kScalarNames[i]) return static_cast<ScalarType>(i);
  }
  return std::nullopt;
}

absl::string_view AddrSpaceName(AddrSpace space) {
  constexpr const char* kNames[] = {"global", "local", "reg", "texture", "constant"};
  return kNames[static_cast<int>(space)];
}

std::string DType::ToString() const {
  std::string text(ScalarTypeName(scalar_));
  if (lanes_ != 1) absl::StrAppend(&text, "x", lanes_);
  if (!is_ptr_) return text;
  if (ptr_size_ >= 0) absl::StrAppend(&text, ", ", ptr_size_);
  if (space_ != AddrSpace::kGlobal) absl::StrAppend(&text, ", ", AddrSpaceName(space_));
  return absl::StrCat("ptr<", text, ">");
}

std::optional<DType> LeastUpperDType(absl::Span<const DType> types) {
  if (types.empty()) return std::nullopt;
  int lanes = 1;
  ScalarType highest = kBool;
  bool has_float = false;
  for (const DType& type : types) {
    if (type.is_ptr() || type.is_void()) return std::nullopt;
    if (type.lanes() != 1 && lanes != 1 && type.lanes() != lanes) return std::nullopt;
    lanes = std::max(lanes, type.lanes());
    highest = std::max(highest, type.scalar());
    has_float |= type.is_float();
  }
  for (int number = static_cast<int>(highest); number < static_cast<int>(kFloat64); ++number) {
    const DType candidate(static_cast<ScalarType>(number));
    // Integers that no integer type holds meet at float64, as they do in numpy.
    if (candidate.is_float() && !has_float) break;
    if (std::ranges::all_of(types,
                            [&](DType t) { return Promotes(t.scalar(), candidate.scalar()); })) {
      return candidate.Vec(lanes);
    }
  }
  return dtypes::kFloat64.Vec(lanes);
}

bool CastIsLossless(ScalarType from, ScalarType to) {
  if (from == to || from == kBool) return true;
  const DType source(from);
  const DType result(to);
  const auto magnitude_bits = [](DType type) { return type.bytes() * 8 - !type.is_unsigned(); };
  if (source.is_int() && result.is_int()) {
    return (source.is_unsigned() || !result.is_unsigned()) &&
           magnitude_bits(source) <= magnitude_bits(result);
  }
  if (!result.is_float()) return false;
  if (source.is_int()) return magnitude_bits(source) <= FormatOf(to).mantissa_bits + 1;
  return source.is_float() && source.bytes() < result.bytes();
}

}  // namespace uopd
