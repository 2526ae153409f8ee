#ifndef UOPD_CACHE_GAVE_UP_H_
#define UOPD_CACHE_GAVE_UP_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace uopd {

// Whether whoever asked for some work has cancelled it or is past their deadline. Long waits poll
// it, from any thread. Once true, it stays true.
using GaveUp = absl::FunctionRef<bool()>;

inline constexpr absl::Duration kGaveUpPoll = absl::Milliseconds(50);

inline absl::Status GaveUpError() { return absl::CancelledError("the caller gave up"); }

// False if the caller gave up first.
inline bool AwaitUnless(GaveUp gave_up, const absl::Notification& event,
                        absl::Duration poll = kGaveUpPoll) {
  while (!event.WaitForNotificationWithTimeout(poll)) {
    if (gave_up()) return false;
  }
  return true;
}

}  // namespace uopd

#endif  // UOPD_CACHE_GAVE_UP_H_
