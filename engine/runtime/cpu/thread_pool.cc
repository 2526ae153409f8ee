#include "engine/runtime/cpu/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/float_mode.h"
#include "engine/runtime/cpu/pages.h"

namespace uopd {
namespace {

// Handing work to another core and hearing back costs about a thousand cycles.
constexpr double kMinCyclesPerThread = 6000;
constexpr double kMinCyclesPerUnit = 1500;
constexpr int64_t kMaxUnitsPerThread = 256;
constexpr int kMaxThreads = 4096;

// A waiter spins, then yields between polls, then sleeps.
constexpr std::chrono::microseconds kSpinTime(30);
constexpr std::chrono::microseconds kYieldTime(500);

double Cycles(const KernelTasks& call) {
  return static_cast<double>(call.tasks) * static_cast<double>(call.task_cost);
}

// Returns how many forks separate this process from the ancestor that first called this.
uint32_t ForkDepth() {
  static std::atomic<uint32_t> depth = 0;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { ++depth; }); });
  return depth.load(std::memory_order_relaxed);
}

void Pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __builtin_arm_yield();
#endif
}

// Lets one thread wait for a condition on sequentially consistent atomics that others change.
class Waiter {
 public:
  template <typename Condition>
  void Await(const Condition& holds) {
    if (holds()) return;
    const auto start = std::chrono::steady_clock::now();
    for (auto now = start; now - start < kYieldTime; now = std::chrono::steady_clock::now()) {
      for (int i = 0; i < 32; ++i) {
        if (holds()) return;
        Pause();
      }
      if (now - start > kSpinTime) sched_yield();
    }
    for (asleep_ = 1; !holds(); asleep_ = 1) Futex(FUTEX_WAIT_PRIVATE);
    asleep_ = 0;
  }

  // Call after making the condition true.
  void Wake() {
    if (asleep_ != 0 && asleep_.exchange(0) != 0) Futex(FUTEX_WAKE_PRIVATE);
  }

 private:
  void Futex(int operation) { syscall(SYS_futex, &asleep_, operation, 1, nullptr, nullptr, 0); }

  std::atomic<uint32_t> asleep_ = 0;
};

// A half-open range of units. A unit is a run of tasks that is worth claiming alone.
struct alignas(8) Units {
  uint32_t begin = 0;
  uint32_t end = 0;
};

// Claims a quarter of what is left: few claims, yet small ones near the end.
std::optional<Units> Claim(std::atomic<Units>& unclaimed, bool from_front) {
  for (Units left = unclaimed.load(); left.begin < left.end;) {
    const uint32_t count = std::max(1U, (left.end - left.begin) / 4);
    const uint32_t cut = from_front ? left.begin + count : left.end - count;
    const Units front = {left.begin, cut};
    const Units back = {cut, left.end};
    if (unclaimed.compare_exchange_weak(left, from_front ? back : front)) {
      return from_front ? front : back;
    }
  }
  return std::nullopt;
}

}  // namespace

// The workers of one process. A launch cannot end while a claimed unit is unreported, so a worker
// reads the launch's description and its own scratch only between claiming and reporting. A worker
// that wakes late finds either no work, or units of a later launch, which it may run just as well.
class ThreadPool::Crew {
 public:
  Crew(int threads, ThreadTeam team)
      : team_(team), seats_(threads), started_(team != nullptr ? threads : 1) {}

  ~Crew() {
    if (team_ != nullptr) return;
    Dismiss();
    for (int i = 1; i < started_; ++i) pthread_join(seats_[i].thread, nullptr);
  }

  bool IsInThisProcess() const { return fork_depth_ == ForkDepth(); }

  // If the team starts fewer members, the others steal the units of the missing ones.
  absl::Status WithWorkers(absl::FunctionRef<absl::Status()> launches) {
    if (team_ == nullptr) return launches();
    const std::scoped_lock turn(team_mutex_);
    stopping_ = false;
    const pthread_t caller = pthread_self();
    std::atomic<int> seated = 0;
    absl::Status status = absl::InternalError("the thread team left out its caller");
    auto member = [&] {
      if (pthread_equal(pthread_self(), caller) != 0) {
        status = launches();
        Dismiss();
      } else if (const int self = ++seated; self < started_) {
        Serve(self);
      }
    };
    team_([](void* data) { (*static_cast<decltype(member)*>(data))(); }, &member, started_, 0);
    return status;
  }

  absl::Status Run(const KernelTasks& call, int threads, void* scratch) {
    const std::scoped_lock turn(mutex_);
    StartWorkers(threads);
    UOPD_RETURN_IF_ERROR(GrowScratch(call.scratch_bytes));
    threads = std::min(threads, started_);
    const auto units = static_cast<uint32_t>(
        std::min(Cycles(call) / kMinCyclesPerUnit,
                 static_cast<double>(std::min(call.tasks, threads * kMaxUnitsPerThread))));
    launch_ = {.call = call, .units = units, .threads = threads};
    unreported_.store(units, std::memory_order_relaxed);
    const auto boundary = [&](uint64_t i) { return static_cast<uint32_t>(i * units / threads); };
    for (int i = 0; i < threads; ++i) {
      seats_[i].unclaimed = Units{boundary(i), boundary(i + 1)};
    }
    for (int i = 1; i < threads; ++i) seats_[i].waiter.Wake();
    seats_[0].scratch = scratch;
    Work(0, /*is_caller=*/true);
    seats_[0].waiter.Await([this] { return unreported_ == 0; });
    return absl::OkStatus();
  }

 private:
  // One thread's state. Seat 0 is the calling thread's. A seat takes two cache lines, because CPUs
  // fetch them in pairs.
  struct alignas(2 * kCacheLineBytes) Seat {
    std::atomic<Units> unclaimed;
    Waiter waiter;
    void* scratch = nullptr;
    Pages scratch_pages;
    Crew* crew = nullptr;
    pthread_t thread = {};
  };

  struct CurrentLaunch {
    KernelTasks call;
    uint32_t units = 0;
    int threads = 0;
  };

  // Where the system refuses a thread, the launch makes do with fewer.
  void StartWorkers(int threads) {
    if (started_ >= threads) return;
    // Workers inherit this mask, which leaves the host program's signals to its own threads.
    sigset_t blocked;
    sigset_t saved;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &saved);
    for (; started_ < threads; ++started_) {
      Seat& seat = seats_[started_];
      seat.crew = this;
      if (pthread_create(&seat.thread, nullptr, StartThread, &seat) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    scratch_bytes_ = 0;
  }

  absl::Status GrowScratch(int64_t bytes) {
    if (bytes <= scratch_bytes_) return absl::OkStatus();
    for (int i = 1; i < started_; ++i) {
      Seat& seat = seats_[i];
      if (seat.scratch_pages.size() >= bytes) continue;
      UOPD_ASSIGN_OR_RETURN(seat.scratch_pages, Pages::Map(bytes));
      seat.scratch = seat.scratch_pages.data();
    }
    scratch_bytes_ = bytes;
    return absl::OkStatus();
  }

  static void* StartThread(void* argument) {
    Seat* seat = static_cast<Seat*>(argument);
    pthread_setname_np(pthread_self(), "uopd-kernel");
    seat->crew->Serve(static_cast<int>(seat - seat->crew->seats_.data()));
    return nullptr;
  }

  void Serve(int self) {
    Seat& seat = seats_[self];
    const DefaultFloatMode float_mode;
    while (!stopping_) {
      Work(self, /*is_caller=*/false);
      seat.waiter.Await([&] {
        const Units left = seat.unclaimed;
        return left.begin < left.end || stopping_;
      });
    }
  }

  void Dismiss() {
    stopping_ = true;
    for (int i = 1; i < started_; ++i) seats_[i].waiter.Wake();
  }

  void Work(int self, bool is_caller) {
    uint32_t done = RunUnitsOf(self, self);
    if (done == 0 && !is_caller) return;
    for (int step = 1; step < launch_.threads; ++step) {
      done += RunUnitsOf((self + step) % launch_.threads, self);
    }
    if (unreported_.fetch_sub(done) == done && !is_caller) seats_[0].waiter.Wake();
  }

  uint32_t RunUnitsOf(int owner, int self) {
    uint32_t done = 0;
    while (const std::optional<Units> units = Claim(seats_[owner].unclaimed, owner == self)) {
      const KernelTasks& call = launch_.call;
      call.function(call.buffers, call.variables, FirstTask(units->begin), FirstTask(units->end),
                    seats_[self].scratch);
      done += units->end - units->begin;
    }
    return done;
  }

  int64_t FirstTask(int64_t unit) const {
    const int64_t tasks = launch_.call.tasks;
    return launch_.call.first_task + tasks / launch_.units * unit +
           tasks % launch_.units * unit / launch_.units;
  }

  const uint32_t fork_depth_ = ForkDepth();
  const ThreadTeam team_;
  std::mutex team_mutex_;  // Held while the team is at work.
  std::vector<Seat> seats_;
  std::atomic<bool> stopping_ = false;

  alignas(2 * kCacheLineBytes) std::mutex mutex_;  // Held throughout a launch.
  int started_;                                    // How many seats have a thread.
  int64_t scratch_bytes_ = 0;                      // Each started worker has at least this.

  alignas(2 * kCacheLineBytes) CurrentLaunch launch_;
  alignas(2 * kCacheLineBytes) std::atomic<uint32_t> unreported_ = 0;
};

ThreadPool::ThreadPool(int threads, ThreadTeam team)
    : threads_(std::clamp(threads, 1, kMaxThreads)), team_(team), fork_depth_(ForkDepth()) {}

// A Crew inherited through a fork has no threads and may be locked, so it is left untouched.
ThreadPool::~ThreadPool() {
  if (const Crew* crew = crew_; crew != nullptr && crew->IsInThisProcess()) delete crew;
}

ThreadPool::Crew& ThreadPool::CurrentCrew() {
  Crew* crew = crew_;
  while (crew == nullptr || !crew->IsInThisProcess()) {
    auto fresh = std::make_unique<Crew>(threads_, fork_depth_ == ForkDepth() ? team_ : nullptr);
    if (crew_.compare_exchange_strong(crew, fresh.get())) return *fresh.release();
  }
  return *crew;
}

int ThreadPool::ThreadsFor(const KernelTasks& call) const {
  const auto most = static_cast<double>(std::min<int64_t>(threads_, call.tasks));
  return std::max(1, static_cast<int>(std::min(most, Cycles(call) / kMinCyclesPerThread)));
}

absl::Status ThreadPool::WithWorkers(absl::FunctionRef<absl::Status()> launches) {
  return CurrentCrew().WithWorkers(launches);
}

absl::Status ThreadPool::Run(const KernelTasks& call, void* scratch) {
  if (const int threads = ThreadsFor(call); threads > 1) {
    return CurrentCrew().Run(call, threads, scratch);
  }
  if (call.tasks > 0)
    call.function(call.buffers, call.variables, call.first_task, call.first_task + call.tasks,
                  scratch);
  return absl::OkStatus();
}

}  // namespace uopd
