#include "engine/codegen/c_memory.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/codegen/c_expressions.h"

namespace uopd {
namespace {

using absl::StrCat;

bool IsIn(const CValue& address, absl::string_view space) { return address.space == space; }

std::string Guard(const CAccess& access, int lane) {
  return access.gate != nullptr ? StrCat("if (", (*access.gate)[lane], ") ") : "";
}

std::string OpenClVector(DType type, int width) {
  constexpr const char* kIntegers[] = {"char", "short", "int", "long"};
  const std::string element = CMemoryType(type);
  if (element == "float" || element == "double") return StrCat(element, width);
  return StrCat(element[0] == 'u' ? "u" : "", kIntegers[__builtin_ctz(type.Vec(1).bytes())], width);
}

}  // namespace

int CMemory::Width(const CAccess& access) const {
  if (access.indices != nullptr) return 1;
  if (access.gate != nullptr &&
      std::ranges::count(access.gate->lanes, (*access.gate)[0]) != std::ssize(access.gate->lanes)) {
    return 1;
  }
  const int lanes = access.dtype.lanes();
  const int bytes = dialect_.is_cuda ? static_cast<int>(access.address->multiple) : 16;
  return std::clamp(bytes / access.dtype.Vec(1).bytes(), 1, lanes & -lanes);
}

// An lvalue, except that OpenCL reaches a vector through a pointer to its first element.
std::string CMemory::Place(const CAccess& access, int lane, int width) {
  const CValue& address = *access.address;
  const std::string element = CMemoryType(access.dtype);
  std::string first =
      StrCat("((", address.space, " ", element, "*)", address[0], " + ",
             access.indices != nullptr ? (*access.indices)[lane] : StrCat(lane), ")");
  if (width == 1) return "*" + first;
  if (!dialect_.is_cuda) return first;
  const bool is_global = IsIn(address, "GLOBAL");
  needs_alignment_ |= is_global;
  return StrCat("*(Lanes<", element, ", ", width, is_global ? ", kAligned>*)" : ", true>*)", first);
}

std::vector<std::string> CMemory::Load(const CAccess& access, const CValue* otherwise) {
  const int width = Width(access);
  std::vector<std::string> lanes;
  for (int first = 0; first < access.dtype.lanes(); first += width) {
    const std::string place = Place(access, first, width);
    const auto alternative = [&](int lane) {
      return otherwise != nullptr ? (*otherwise)[lane] : "0";
    };
    if (width == 1) {
      lanes.push_back(out_.Declare(
          CType(access.dtype), access.gate != nullptr ? StrCat((*access.gate)[first], " ? ", place,
                                                               " : ", alternative(first))
                                                      : place));
      continue;
    }
    for (int i = 0; i < width; ++i) {
      lanes.push_back(out_.Declare(CType(access.dtype), alternative(first + i)));
    }
    out_.Open(Guard(access, first));
    const std::string whole = dialect_.is_cuda
                                  ? out_.Declare("const auto", place)
                                  : out_.Declare(OpenClVector(access.dtype, width),
                                                 StrCat("vload", width, "(0, ", place, ")"));
    for (int i = 0; i < width; ++i) {
      out_.Line(lanes[first + i], " = ", whole,
                dialect_.is_cuda ? StrCat(".at[", i, "]") : StrCat(".s", absl::Hex(i)), ";");
    }
    out_.Close();
  }
  return lanes;
}

void CMemory::Store(const CAccess& access, const CValue& value) {
  const int width = Width(access);
  for (int first = 0; first < access.dtype.lanes(); first += width) {
    std::vector<std::string> lanes(width);
    for (int i = 0; i < width; ++i) {
      lanes[i] = StrCat("(", CMemoryType(access.dtype), ")", value[first + i]);
    }
    const std::string list = absl::StrJoin(lanes, ", ");
    const std::string place = Place(access, first, width);
    if (width == 1) {
      out_.Line(Guard(access, first), place, " = ", list, ";");
    } else if (dialect_.is_cuda) {
      out_.Line(Guard(access, first), place, " = {{", list, "}};");
    } else {
      out_.Line(Guard(access, first), "vstore", width, "((", OpenClVector(access.dtype, width),
                ")(", list, "), 0, ", place, ");");
    }
  }
}

void CMemory::Copy(const CValue& target, const CAccess& source) {
  const CValue& from = *source.address;
  const int64_t element = source.dtype.Vec(1).bytes();
  const int64_t bytes = source.dtype.bytes();
  const int64_t piece =
      std::max(element, std::min({bytes & -bytes, target.multiple, from.multiple}));
  if (!dialect_.is_cuda || piece < 4 || !IsIn(target, "LOCAL") || !IsIn(from, "GLOBAL")) {
    return Store({.dtype = source.dtype, .address = &target}, {.lanes = Load(source, nullptr)});
  }
  needs_alignment_ |= piece > element;
  for (int64_t first = 0; first < bytes; first += piece) {
    out_.Line("copy<", piece, ", kAligned ? ", piece, " : ", element, ">(", target[0], " + ", first,
              ", ", from[0], " + ", first, ", ",
              source.gate != nullptr ? (*source.gate)[0] : "true", ");");
  }
}

void CMemory::Barrier(bool kernel_has_copies, int64_t slack) {
  if (dialect_.is_cuda && kernel_has_copies) {
    out_.Line(R"(asm volatile("cp.async.commit_group; cp.async.wait_group )", slack,
              R"(;" ::: "memory");)");
  }
  out_.Line("BARRIER;");
}

}  // namespace uopd
