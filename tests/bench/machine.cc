// Measures this machine's peak float32 FMA rate and its memory bandwidth, and prints them as JSON.
// It shares no code with the compiler whose kernels are held against it.
//
// Usage: machine TARGET THREADS [LIMIT]
//
// Each figure is the best of its repeats. A LIMIT that is named is measured alone, as their median.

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
#include <utility>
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
  if (target.starts_with("x86-64-v4")) {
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

// The times in which all the threads did their parts at once, from the shortest.
std::vector<double> Seconds(int threads, int repeats, const std::function<void(int)>& part) {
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
  std::vector<double> seconds(repeats);
  for (int i = 0; i < repeats; ++i) {
    seconds[i] = std::chrono::duration<double>(marks[i + 1] - marks[i]).count();
  }
  std::ranges::sort(seconds);
  return seconds;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads =
      argc == 3 || argc == 4 ? static_cast<int>(std::strtol(argv[2], nullptr, 10)) : 0;
  if (threads < 1) {
    std::fputs("Usage: machine TARGET THREADS [flops|read|copy|update]\n", stderr);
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
  const std::string_view only = argc == 4 ? argv[3] : "";
  if (only != "flops") std::memset(memory, 0, 2 * kArrayBytes);
  char* const first = static_cast<char*>(memory);
  const size_t share = kArrayBytes / threads / 4096 * 4096;
  const char* separator = "";
  const auto measure = [&](const char* limit, double work, int repeats, const auto& part) {
    if (!only.empty() && only != limit) return;
    const double seconds = Seconds(threads, repeats, part)[only.empty() ? 0 : repeats / 2];
    std::printf(R"(%s"%s": %.4g)", std::exchange(separator, ", "), limit, work * threads / seconds);
  };
  const auto bandwidth = [&](const char* limit, char* out) {
    measure(limit, static_cast<double>(share) * (out != nullptr ? 2 : 1), 12, [&](int thread) {
      const size_t offset = share * thread;
      level.stream(first + offset, out != nullptr ? out + offset : nullptr, share);
    });
  };
  std::putchar('{');
  measure("flops", 2.0 * level.lanes * kChains * kIterations, only.empty() ? 60 : 20,
          [&](int) { level.multiply(); });
  bandwidth("read", nullptr);
  bandwidth("copy", first + kArrayBytes);
  bandwidth("update", first);
  std::puts("}");
  return 0;
}
