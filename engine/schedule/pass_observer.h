#ifndef UOPD_ENGINE_SCHEDULE_PASS_OBSERVER_H_
#define UOPD_ENGINE_SCHEDULE_PASS_OBSERVER_H_

#include <functional>

#include "absl/strings/string_view.h"
#include "engine/ir/uop.h"

namespace uopd {

// Sees the program after each pass: as one graph at first, and later as one for each loop nest or
// kernel. The graphs are for people to read, and need not be valid.
using PassObserver = std::function<void(absl::string_view pass, UOpSpan graphs)>;

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_PASS_OBSERVER_H_
