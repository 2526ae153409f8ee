#ifndef UOPD_ENGINE_LOOPS_PRINT_LOOPS_H_
#define UOPD_ENGINE_LOOPS_PRINT_LOOPS_H_

#include <string>

#include "engine/loops/loop_nest.h"

namespace uopd {

// Indented pseudocode, with long expressions cut short.
std::string PrintLoops(const LoopNest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_PRINT_LOOPS_H_
