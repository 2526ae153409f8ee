#ifndef UOPD_ENGINE_FINGERPRINT_H_
#define UOPD_ENGINE_FINGERPRINT_H_

#include "absl/strings/string_view.h"

namespace uopd {

// 64 hex digits that change with any non-test source under engine/ and with LLVM's version.
absl::string_view CompilerFingerprint();

}  // namespace uopd

#endif  // UOPD_ENGINE_FINGERPRINT_H_
