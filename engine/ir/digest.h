#ifndef UOPD_ENGINE_IR_DIGEST_H_
#define UOPD_ENGINE_IR_DIGEST_H_

#include "absl/strings/string_view.h"
#include "engine/ir/uop.h"
#include "engine/program/key.h"

namespace uopd {

// SHA-256 over `context` and every field of every node, tags included. The same in every process.
Key Digest(const UOp& root, absl::string_view context);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_DIGEST_H_
