#ifndef UOPD_ENGINE_RUNTIME_CPU_FLOAT_MODE_H_
#define UOPD_ENGINE_RUNTIME_CPU_FLOAT_MODE_H_

#include <cstdint>

namespace uopd {

// While it lives, this thread rounds to nearest, keeps subnormals and traps on nothing. Libraries
// change those modes for the calling thread alone, which would make a result depend on which thread
// ran which task.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(Get()) { Set(kDefault); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { Set(saved_); }

 private:
#ifdef __x86_64__
  static constexpr uint64_t kDefault = 0x1f80;
  static uint64_t Get() { return __builtin_ia32_stmxcsr(); }
  static void Set(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  static constexpr uint64_t kDefault = 0;
  static uint64_t Get() { return __builtin_arm_rsr64("fpcr"); }
  static void Set(uint64_t mode) { __builtin_arm_wsr64("fpcr", mode); }
#endif

  uint64_t saved_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_FLOAT_MODE_H_
