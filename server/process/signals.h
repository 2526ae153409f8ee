#ifndef UOPD_SERVER_PROCESS_SIGNALS_H_
#define UOPD_SERVER_PROCESS_SIGNALS_H_

#include "absl/time/time.h"

namespace uopd {

// Ignores SIGPIPE and SIGXFSZ, so that a write fails instead, and holds SIGTERM, SIGINT and SIGHUP
// for AwaitSignal. Call it before any thread starts.
void HoldSignals();

// One of the held signals, or 0 if none comes in time.
int AwaitSignal(absl::Duration timeout);

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_SIGNALS_H_
