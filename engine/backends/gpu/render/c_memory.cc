#include "engine/backends/gpu/render/c_memory.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/backends/gpu/render/c_expressions.h"

namespace uopd {
namespace {

using absl::StrCat;

bool IsIn(const CValue& address, absl::string_view space) { return address.space == space; }

// The `width` elements from `lane` on.
CVector VectorAt(const CAccess& access, int lane, int width) {
  const CValue& address = *access.address;
  return {access.dtype.Vec(1), width,
          StrCat("((", address.space, " ", CMemoryType(access.dtype), "*)", address[0], " + ",
                 access.indices != nullptr ? (*access.indices)[lane] : StrCat(lane), ")")};
}

std::string Guard(const CAccess& access, int lane) {
  return access.gate != nullptr ? StrCat("if (", (*access.gate)[lane], ") ") : "";
}

}  // namespace

int CMemory::Width(const CAccess& access) const {
  if (access.indices != nullptr) return 1;
  if (access.gate != nullptr &&
      std::ranges::count(access.gate->lanes, (*access.gate)[0]) != std::ssize(access.gate->lanes)) {
    return 1;
  }
  const int lanes = access.dtype.lanes();
  const int bytes = dialect_.VectorBytes(*access.address);
  return std::clamp(bytes / access.dtype.Vec(1).bytes(), 1, lanes & -lanes);
}

std::vector<std::string> CMemory::Load(const CAccess& access, const CValue* otherwise) {
  const int width = Width(access);
  std::vector<std::string> lanes;
  for (int first = 0; first < access.dtype.lanes(); first += width) {
    const CVector place = VectorAt(access, first, width);
    const auto alternative = [&](int lane) {
      return otherwise != nullptr ? (*otherwise)[lane] : "0";
    };
    if (width == 1) {
      const std::string value = "*" + place.first;
      lanes.push_back(out_.Declare(
          CType(access.dtype), access.gate != nullptr ? StrCat((*access.gate)[first], " ? ", value,
                                                               " : ", alternative(first))
                                                      : value));
      continue;
    }
    for (int i = 0; i < width; ++i) {
      lanes.push_back(out_.Declare(CType(access.dtype), alternative(first + i)));
    }
    out_.Open(Guard(access, first));
    const std::vector<std::string> loaded = dialect_.LoadVector(out_, place);
    for (int i = 0; i < width; ++i) out_.Line(lanes[first + i], " = ", loaded[i], ";");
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
    const CVector place = VectorAt(access, first, width);
    out_.Line(Guard(access, first), width == 1 ? StrCat("*", place.first, " = ", list, ";")
                                               : dialect_.StoreVector(place, list));
  }
}

void CMemory::Copy(const CValue& target, const CAccess& source) {
  if (IsIn(target, "LOCAL") && IsIn(*source.address, "GLOBAL") &&
      dialect_.StartCopy(out_, target, *source.address, source.dtype,
                         source.gate != nullptr ? (*source.gate)[0] : "true")) {
    return;
  }
  Store({.dtype = source.dtype, .address = &target}, {.lanes = Load(source, nullptr)});
}

}  // namespace uopd
