#ifndef UOPD_TESTS_KERNELS_JOB_H_
#define UOPD_TESTS_KERNELS_JOB_H_

#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "engine/backends/backends.h"
#include "engine/ir/build.h"

namespace uopd {

using Floats = std::vector<float>;

// Builds a float32 graph, then compiles and runs it. Inputs are small integers, so sums of their
// products are exact in any order.
class Job {
 public:
  // Every kernel is compiled with `steps`.
  explicit Job(Hints steps = {}) : steps_(std::move(steps)) {}

  // Parameters are numbered in the order they are made.
  UOp Input(const Ints& shape);
  // Returns the parameter's number.
  size_t Output(const UOp& value, const Ints& largest_shape = {});
  void Effect(const UOp& assign) { effects_.push_back(assign); }

  // Returns the name of each launch's kernel. Tensor cores are used wherever there are any.
  // A positive `threads` replaces the CPU's own count.
  std::vector<std::string> Run(const Target& target = HostTarget(), const Ints& variables = {},
                               int threads = 0);

  Floats& operator[](size_t parameter) { return buffers_[parameter]; }

 private:
  Hints steps_;
  std::vector<Floats> buffers_;
  UOps effects_;
};

std::vector<Target> TargetsThatRunHere();

// This machine's instructions, in the vectors, tiles and blocks that suit the named CPU target.
Target HostPlannedAs(const char* name);

// What the compiler chooses for the last kernel of `assign`.
Hints DefaultSteps(const UOp& assign, const Target& target);

// For tests that run on the host's CPU, on OpenCL and on emulated CUDA.
inline constexpr const char* kEachDevice[] = {"host", "opencl", "sm_90"};
class OnEachDevice : public ::testing::TestWithParam<const char*> {
 protected:
  static bool is_gpu() { return std::string(GetParam()) != "host"; }
  static Target target() { return is_gpu() ? ParseTarget(GetParam()).value() : HostTarget(); }
};

}  // namespace uopd

#endif  // UOPD_TESTS_KERNELS_JOB_H_
