#ifndef UOPD_ENGINE_IR_AXIS_TYPE_H_
#define UOPD_ENGINE_IR_AXIS_TYPE_H_

#include <cstdint>

namespace uopd {

// The numbers are the wire format's and never change.
enum class AxisType : uint8_t {
  kLoop = 0,
  kOuter = 1,
  kGlobal = 2,
  kWarp = 3,
  kLocal = 4,
  kGroupReduce = 5,
  kReduce = 6,
  kUpcast = 7,
  kUnroll = 8,
  kThread = 9,
  kPlaceholder = 10,
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_AXIS_TYPE_H_
