// What glibc added after 2.28 and Debian 12's headers and archives refer to. These definitions are
// hidden, so other libraries in the process keep the system's.

#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// Zero means that there may be several threads, so libstdc++ always counts references atomically.
char __libc_single_threaded = 0;

pid_t gettid(void) { return (pid_t)syscall(SYS_gettid); }

uint32_t arc4random(void) {
  uint32_t value = 0;
  while (getrandom(&value, sizeof value, 0) != sizeof value) {
    if (errno != EINTR) abort();
  }
  return value;
}

struct mallinfo2 {
  size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};

// The figures wrap at 4 GiB. Only LLVM's pass timers read them.
struct mallinfo2 mallinfo2(void) {
  const struct mallinfo old = mallinfo();
  return (struct mallinfo2){(unsigned)old.arena,   (unsigned)old.ordblks,  (unsigned)old.smblks,
                            (unsigned)old.hblks,   (unsigned)old.hblkhd,   (unsigned)old.usmblks,
                            (unsigned)old.fsmblks, (unsigned)old.uordblks, (unsigned)old.fordblks,
                            (unsigned)old.keepcost};
}

// Moves the deadline to the wall clock, on which a std::condition_variable waits. If that clock is
// set back meanwhile, the wait is longer, as in every C++ program on these systems.
static int WaitOnWallClock(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* deadline) {
  struct timespec now, wall;
  if (clock_gettime(clock, &now) != 0) return EINVAL;
  clock_gettime(CLOCK_REALTIME, &wall);
  const long second = 1000000000;
  const long nanoseconds = wall.tv_nsec + deadline->tv_nsec - now.tv_nsec + second;
  const time_t offset = wall.tv_sec - now.tv_sec + nanoseconds / second - 1;
  if (__builtin_add_overflow(deadline->tv_sec, offset, &wall.tv_sec)) {
    return pthread_cond_wait(condition, mutex);
  }
  wall.tv_nsec = nanoseconds % second;
  return pthread_cond_timedwait(condition, mutex, &wall);
}

static __typeof__(WaitOnWallClock)* clock_wait = WaitOnWallClock;

// The system's function is used where there is one, since setting the clock does not affect it.
__attribute__((constructor(101))) static void FindClockWait(void) {
  void* system_function = dlsym(RTLD_DEFAULT, "pthread_cond_clockwait");
  if (system_function != NULL) clock_wait = system_function;
  dlerror();  // Clears a failure, which the next caller would take for its own.
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* deadline) {
  return clock_wait(condition, mutex, clock, deadline);
}
