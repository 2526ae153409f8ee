// cuTensorMapEncodeTiled, with the requirements that cuda.h lists.

#include <cstdint>
#include <iterator>

#include "tests/cuda/driver/context.h"
#include "tests/cuda/machine/tensor_map.h"

namespace uopd::emulator {
namespace {

// By CUtensorMapDataType, but for the packed types.
constexpr uint8_t kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4};

template <typename... Parts>
Result Invalid(const Parts&... parts) {
  return Refuse(kInvalidValue, "a tensor map cannot have ", parts...);
}

Result Check(const TensorMap& map) {
  if (map.address % 16 != 0) return Invalid("an address that is no multiple of 16");
  for (int i = 0; i < map.rank; ++i) {
    if (map.sizes[i] == 0 || map.sizes[i] > uint64_t{1} << 32)
      return Invalid("a size of ", map.sizes[i]);
    if (i > 0 && (map.strides[i] % 16 != 0 || map.strides[i] >= uint64_t{1} << 40))
      return Invalid("a stride of ", map.strides[i]);
    if (map.box[i] == 0 || map.box[i] > 256) return Invalid("a box of ", map.box[i]);
  }
  const uint32_t line = map.box[0] * map.element_bytes;
  // A line may also be shorter than the swizzle's span, which the emulator does not cover.
  if (line % 16 != 0 || (map.swizzle_span > 16 && line != map.swizzle_span))
    return Invalid("lines of ", line, " bytes with this swizzle");
  return kSuccess;
}

}  // namespace

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" Result cuTensorMapEncodeTiled(void* result, unsigned type, unsigned rank, void* address,
                                         const uint64_t* sizes, const uint64_t* strides,
                                         const uint32_t* box, const uint32_t* element_strides,
                                         unsigned interleave, unsigned swizzle,
                                         unsigned l2_promotion, unsigned fill) {
  return InContext([&](Context& context) {
    if (context.sm < 90) return Refuse(kNotSupported, "sm_", context.sm, " has no tensor maps");
    if (reinterpret_cast<uint64_t>(result) % alignof(TensorMap) != 0)
      return Invalid("a place that is no multiple of 64");
    if (rank == 0 || rank > TensorMap::kMostRank) return Invalid(rank, " dimensions");
    if (type >= std::size(kElementBytes) || interleave != 0 || swizzle > 3 || l2_promotion > 3 ||
        fill != 0) {
      return Invalid("this type, interleaving, swizzle, promotion or fill in the emulator");
    }
    TensorMap map = {.rank = static_cast<uint8_t>(rank),
                     .element_bytes = kElementBytes[type],
                     .swizzle_span = static_cast<uint16_t>(16 << swizzle),
                     .address = reinterpret_cast<uint64_t>(address)};
    for (unsigned i = 0; i < rank; ++i) {
      if (element_strides[i] != 1) return Invalid("element strides in the emulator");
      map.sizes[i] = sizes[i];
      map.strides[i] = i == 0 ? map.element_bytes : strides[i - 1];
      map.box[i] = box[i];
    }
    UOPD_RETURN_IF_FAILED(Check(map));
    *static_cast<TensorMap*>(result) = map;
    return kSuccess;
  });
}

}  // namespace uopd::emulator
