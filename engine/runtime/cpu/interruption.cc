#include "engine/runtime/cpu/interruption.h"

#include <csetjmp>
#include <csignal>
#include <mutex>

#include "engine/program/status_macros.h"

namespace uopd {
namespace {

// Passed to RunTasks in place of a kernel's buffers.
struct GuardedCall {
  CpuKernelFn function;
  void* const* buffers;
  const std::atomic<bool>& interrupted;
};

struct Escape {
  const GuardedCall* call;
  sigjmp_buf place;
};

thread_local Escape* escape = nullptr;  // Set while this thread is in a kernel.
struct sigaction earlier_handler;

void RunTasks(void* const* guarded, const int64_t* variables, int64_t begin, int64_t end,
              void* scratch) {
  Escape here;
  here.call = reinterpret_cast<const GuardedCall*>(guarded);
  if (sigsetjmp(here.place, /*savemask=*/0) == 0 && !here.call->interrupted) {
    escape = &here;
    here.call->function(here.call->buffers, variables, begin, end, scratch);
  }
  escape = nullptr;
}

void OnFault(int signal) {
  if (escape != nullptr && escape->call->interrupted) siglongjmp(escape->place, 1);
  // A real fault. It recurs on return, and then reaches the earlier handler.
  sigaction(signal, &earlier_handler, nullptr);
}

void InstallHandler() {
  struct sigaction action = {};
  action.sa_handler = OnFault;
  action.sa_flags = SA_NODEFER;  // The jump out of the handler does not unblock the signal.
  sigaction(SIGSEGV, &action, &earlier_handler);
}

}  // namespace

absl::Status Interruption::Run(ThreadPool& threads, KernelTasks call, void* scratch) const {
  const GuardedCall guarded = {call.function, call.buffers, begun_};
  call.function = RunTasks;
  call.buffers = reinterpret_cast<void* const*>(&guarded);
  UOPD_RETURN_IF_ERROR(threads.Run(call, scratch));
  return begun_ ? absl::CancelledError("the program was interrupted") : absl::OkStatus();
}

absl::Status Interruption::Begin(const Pages& code) {
  static std::once_flag once;
  std::call_once(once, InstallHandler);
  begun_ = true;
  return code.MakeReadOnly();
}

absl::Status Interruption::End(const Pages& code) {
  UOPD_RETURN_IF_ERROR(code.MakeExecutable());
  begun_ = false;
  return absl::OkStatus();
}

}  // namespace uopd
