#ifndef UOPD_ENGINE_BACKENDS_COMPILE_OPTIONS_H_
#define UOPD_ENGINE_BACKENDS_COMPILE_OPTIONS_H_

#include "engine/backends/target.h"

namespace uopd {

// Everything besides the graph that decides the code. Each field but `verify` is part of every key.
struct CompileOptions {
  Target target;
  // Rewrites x * (1 / (1 + x)) as 1 - 1 / (1 + x), which stays finite when x overflows.
  bool stable_sigmoid = false;
  bool allow_custom_code = false;
  // Lets a GPU's tensor cores multiply float32 factors after rounding them to 11 bits.
  bool tf32 = false;
  // Runs a verifier after every stage, which makes a fault in the compiler an INTERNAL error that
  // names the stage. It never changes the code. It is on unless a caller opts out for speed, so
  // that no test can forget it.
  bool verify = true;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_COMPILE_OPTIONS_H_
