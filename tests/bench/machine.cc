// Measures this machine's peak float32 FMA rate and its memory bandwidth, and prints them as JSON.
// It shares no code with the compiler whose kernels are held against it.
//
// Usage: machine TARGET THREADS

#include <sys/mman.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr int kChains = 12;  // Enough independent operations to hide their latency.
constexpr int kIterations = 2'000'000;
constexpr size_t kArrayBytes = size_t{128} << 20;

volatile float sink;
volatile float half = 0.5F;

template <int kLanes>
struct Loops {
  using Vector = float __attribute__((ext_vector_type(kLanes)));

  [[gnu::always_inline]] static void Multiply() {
    const Vector factor = half;
    Vector chains[kChains];
    for (Vector& chain : chains) chain = half;
    for (int i = 0; i < kIterations; ++i) {
#pragma clang loop unroll(full)
      for (Vector& chain : chains) chain = chain * factor + factor;
    }
    Vector total = 0;
    for (const Vector& chain : chains) total += chain;
    for (int lane = 0; lane < kLanes; ++lane) sink = total[lane];
  }

  // Reads `in` alone if `out` is null.
  [[gnu::always_inline]] static void Stream(const void* in, void* out, size_t bytes) {
    const auto* from = static_cast<const Vector*>(in);
    const size_t count = bytes / sizeof(Vector);
    const Vector factor = half;
    if (auto* to = static_cast<Vector*>(out)) {
      for (size_t i = 0; i < count; ++i) to[i] = from[i] + factor;
      return;
    }
    Vector sums[4] = {};
    for (size_t i = 0; i + 4 <= count; i += 4) {
      for (size_t j = 0; j < 4; ++j) sums[j] += from[i + j];
    }
    for (int lane = 0; lane < kLanes; ++lane) sink = (sums[0] + sums[1] + sums[2] + sums[3])[lane];
  }
};

struct Level {
  int lanes;
  void (*multiply)();
  void (*stream)(const void*, void*, size_t);
};

Level LevelOf([[maybe_unused]] std::string_view target) {
#ifdef __x86_64__
  if (target == "x86-64-v4") {
    return {16, []() __attribute__((target("avx512f"))) { Loops<16>::Multiply(); },
            [](const void* in, void* out, size_t bytes)
                __attribute__((target("avx512f"))) { Loops<16>::Stream(in, out, bytes); }};
  }
  if (target == "x86-64-v3") {
    return {8, []() __attribute__((target("avx2,fma"))) { Loops<8>::Multiply(); },
            [](const void* in, void* out, size_t bytes)
                __attribute__((target("avx2,fma"))) { Loops<8>::Stream(in, out, bytes); }};
  }
#endif
  return {4, Loops<4>::Multiply, Loops<4>::Stream};
}

// The shortest time in which all the threads did their parts at once.
double BestSeconds(int threads, int repeats, const std::function<void(int)>& part) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> marks;
  marks.reserve(repeats + 1);
  std::barrier together(threads, [&marks]() noexcept { marks.push_back(Clock::now()); });
  {
    std::vector<std::jthread> pool;
    pool.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      pool.emplace_back([&, thread] {
        together.arrive_and_wait();
        for (int i = 0; i < repeats; ++i) {
          part(thread);
          together.arrive_and_wait();
        }
      });
    }
  }
  Clock::duration best = Clock::duration::max();
  for (int i = 0; i < repeats; ++i) best = std::min(best, marks[i + 1] - marks[i]);
  return std::chrono::duration<double>(best).count();
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 3 ? static_cast<int>(std::strtol(argv[2], nullptr, 10)) : 0;
  if (threads < 1) {
    std::fputs("Usage: machine TARGET THREADS\n", stderr);
    return 2;
  }
  const Level level = LevelOf(argv[1]);
  void* memory =
      mmap(nullptr, 2 * kArrayBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    std::perror("mmap");
    return 1;
  }
  madvise(memory, 2 * kArrayBytes, MADV_HUGEPAGE);
  std::memset(memory, 0, 2 * kArrayBytes);
  char* const first = static_cast<char*>(memory);
  const size_t share = kArrayBytes / threads / 4096 * 4096;
  const auto bandwidth = [&](char* out) {
    const double seconds = BestSeconds(threads, 12, [&](int thread) {
      const size_t offset = share * thread;
      level.stream(first + offset, out != nullptr ? out + offset : nullptr, share);
    });
    return static_cast<double>(share) * threads * (out != nullptr ? 2 : 1) / seconds;
  };
  const double flops = 2.0 * level.lanes * kChains * kIterations * threads /
                       BestSeconds(threads, 60, [&](int) { level.multiply(); });
  std::printf(R"({"flops": %.4g, "read": %.4g, "copy": %.4g, "update": %.4g})", flops,
              bandwidth(nullptr), bandwidth(first + kArrayBytes), bandwidth(first));
  return 0;
}
