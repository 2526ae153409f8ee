// TMA's copies of a box from global to shared memory, in the tiled mode.

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "tests/cuda/machine/mbarrier.h"
#include "tests/cuda/machine/swizzle.h"
#include "tests/cuda/machine/tensor_map.h"
#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

const TensorMap& MapAt(uint64_t address) {
  CheckAligned(address, alignof(TensorMap));
  const auto* map = reinterpret_cast<const TensorMap*>(address);
  if (map->magic != TensorMap::kMagic) Fault(kIllegalInstruction, "a tensor map was not encoded");
  return *map;
}

// The box at `corner`, densely and in order. What is outside the tensor is zero, and is not read.
std::string ReadBox(const TensorMap& map, const int64_t* corner) {
  int64_t lines = 1;
  for (int i = 1; i < map.rank; ++i) lines *= map.box[i];
  const int64_t line_bytes = int64_t{map.box[0]} * map.element_bytes;
  const int64_t first = std::max<int64_t>(corner[0], 0);
  const int64_t end = std::min<int64_t>(corner[0] + map.box[0], map.sizes[0]);
  std::string box(lines * line_bytes, '\0');
  for (int64_t line = 0; line < lines && first < end; ++line) {
    uint64_t address = map.address + first * map.element_bytes;
    bool is_inside = true;
    for (int64_t i = 1, rest = line; i < map.rank; rest /= map.box[i++]) {
      const int64_t position = corner[i] + rest % map.box[i];
      is_inside &= position >= 0 && std::cmp_less(position, map.sizes[i]);
      address += position * map.strides[i];
    }
    if (!is_inside) continue;
    const int64_t bytes = (end - first) * map.element_bytes;
    std::memcpy(&box[line * line_bytes + (first - corner[0]) * map.element_bytes],
                GlobalMemory(address, bytes), bytes);
  }
  return box;
}

void CopyBox(Call& call, int rank) {
  const TensorMap& map = MapAt(call.Get(1));
  if (map.rank != rank || call.element_count(1) != 1 + rank)
    Fault(kIllegalInstruction, "a copy, its coordinates and its tensor map differ in rank");
  int64_t corner[TensorMap::kMostRank] = {};
  for (int i = 0; i < rank; ++i) corner[i] = static_cast<int32_t>(call.Get(1, 1 + i));
  const uint64_t to = call.Get(0);
  CheckAligned(to, 128);
  CheckAligned(corner[0] * map.element_bytes, 16);

  const std::string box = ReadBox(map, corner);
  std::string swizzled(box.size(), '\0');
  for (size_t piece = 0; piece < box.size(); piece += 16)
    box.copy(&swizzled[Swizzled(to + piece, map.swizzle_span) - to], 16, piece);
  Mbarrier::At(call.Get(2)).StartCopy(to, std::move(swizzled));
}

const Definition kCopyBox(
    R"(cp\.async\.bulk\.tensor\.([1-5])d\.shared::(cluster|cta)\.global(\.tile)?)"
    R"(\.mbarrier::complete_tx::bytes)",
    {"1 * 1", 90}, [](const Groups& groups) -> Action {
      return [rank = std::stoi(groups[1])](Call& call) { CopyBox(call, rank); };
    });

// A map whose tensor is empty is never encoded, and may still be prefetched.
const Definition kPrefetchMap(R"(prefetch\.tensormap)", {"1", 90}, [](const Groups&) -> Action {
  return [](Call& call) { CheckAligned(call.Get(0), alignof(TensorMap)); };
});

}  // namespace
}  // namespace uopd::emulator
