#include "engine/ir/axis_type.h"

#include <iterator>
#include <utility>

namespace uopd {
namespace {

struct AxisInfo {
  const char* name;
  char letter;
  int priority;
};

constexpr AxisInfo kAxes[] = {
    {"Loop", 'L', -1},  {"Outer", 'O', -2},      {"Global", 'g', 0},       {"Warp", 'w', 1},
    {"Local", 'l', 2},  {"GroupReduce", 'G', 2}, {"Reduce", 'R', 4},       {"Upcast", 'u', 3},
    {"Unroll", 'r', 5}, {"Thread", 't', 0},      {"Placeholder", 'P', -3},
};

const AxisInfo& Info(AxisType type) { return kAxes[static_cast<int>(type)]; }

}  // namespace

absl::string_view AxisTypeName(AxisType type) { return Info(type).name; }

std::optional<AxisType> AxisTypeFromName(absl::string_view name) {
  for (size_t i = 0; i < std::size(kAxes); ++i) {
    if (name == kAxes[i].name) return static_cast<AxisType>(i);
  }
  return std::nullopt;
}

char AxisLetter(AxisType type) { return Info(type).letter; }

int AxisPriority(AxisType type) { return Info(type).priority; }

bool AxisIsOutside(AxisType a, AxisType b) {
  return std::pair(AxisPriority(a), a) < std::pair(AxisPriority(b), b);
}

}  // namespace uopd
