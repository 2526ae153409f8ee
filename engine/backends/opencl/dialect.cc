#include "engine/backends/opencl/dialect.h"

#include "absl/strings/str_cat.h"
#include "engine/backends/gpu/render/c_arguments.h"
#include "engine/backends/gpu/render/c_expressions.h"
#include "engine/program/gpu_code.h"

namespace uopd {
namespace {

using absl::StrCat;

constexpr char kPrelude[] = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
#define GLOBAL __global
#define LOCAL __local
#define CONSTANT __constant
#define DATA __constant
#define BLOCK ((i32)get_group_id(0))
#define THREAD ((i32)get_local_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define float_bits as_uint
#define double_bits as_ulong
#define bits_float as_float
#define bits_double as_double
#define float_i32 convert_int_sat
#define float_u32 convert_uint_sat
#define float_i64 convert_long_sat
#define float_u64 convert_ulong_sat
#define double_i32 convert_int_sat
#define double_u32 convert_uint_sat
#define double_i64 convert_long_sat
#define double_u64 convert_ulong_sat
#define maximum(a, b) (isnan(a) || a > b ? a : b)
u16 narrow_bfloat(float x) { u32 b = as_uint(x); return isnan(x) ? b >> 16 | 0x40 : (b + 0x7fff + (b >> 16 & 1)) >> 16; }
float widen_half(u16 x) { return vload_half(0, (const half*)&x); }
u16 narrow_half(float x) { u16 y; vstore_half_rte(x, 0, (half*)&y); return y; }
)";

std::string VectorType(const CVector& vector) {
  constexpr const char* kIntegers[] = {"char", "short", "int", "long"};
  const std::string element = CMemoryType(vector.element);
  if (element == "float" || element == "double") return StrCat(element, vector.width);
  return StrCat(element[0] == 'u' ? "u" : "", kIntegers[__builtin_ctz(vector.element.bytes())],
                vector.width);
}

class OpenClDialect : public CDialect {
 public:
  std::string Source(const CFunction& function) const override {
    std::string text = StrCat(
        kPrelude, function.data, "__kernel __attribute__((reqd_work_group_size(", function.threads,
        ", 1, 1)))\nvoid ", kGpuEntry,
        CArguments(
            function, [](size_t i) { return StrCat("GLOBAL char* p", i, ", i64 o", i); }, "i64 "),
        " {\n");
    for (size_t i = 0; i < function.buffers_may_change.size(); ++i) {
      absl::StrAppend(&text, "  p", i, " += o", i, ";\n");
    }
    if (function.local_bytes > 0) {
      absl::StrAppend(&text, "  LOCAL char shared[", function.local_bytes,
                      "] __attribute__((aligned(16)));\n");
    }
    return StrCat(text, function.body, "}\n");
  }

  int VectorBytes(const CValue& /*address*/) const override { return 16; }

  Lanes LoadVector(CWriter& out, const CVector& vector) override {
    const std::string whole =
        out.Declare(VectorType(vector), StrCat("vload", vector.width, "(0, ", vector.first, ")"));
    Lanes lanes(vector.width);
    for (int i = 0; i < vector.width; ++i) lanes[i] = StrCat(whole, ".s", absl::Hex(i));
    return lanes;
  }

  std::string StoreVector(const CVector& vector, const std::string& values) override {
    return StrCat("vstore", vector.width, "((", VectorType(vector), ")(", values, "), 0, ",
                  vector.first, ");");
  }
};

}  // namespace

std::unique_ptr<CDialect> NewOpenClDialect() { return std::make_unique<OpenClDialect>(); }

}  // namespace uopd
