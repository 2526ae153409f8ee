#include "server/process/signals.h"

#include <algorithm>
#include <csignal>

namespace uopd {
namespace {

sigset_t HeldSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

}  // namespace

void HoldSignals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // If a parent left it ignored, children could not be awaited.
  const sigset_t signals = HeldSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

int AwaitSignal(absl::Duration timeout) {
  const sigset_t signals = HeldSignals();
  const timespec time = absl::ToTimespec(timeout);
  return std::max(0, sigtimedwait(&signals, nullptr, &time));
}

}  // namespace uopd
