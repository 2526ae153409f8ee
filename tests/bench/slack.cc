// Reads a CPU program from standard input, and prints as JSON how many cycles each launch would
// take on each number of threads in the arguments. It runs nothing: tasks cost what the compiler
// estimated, and are cut and shared out as the runtime would.

#include <cstdint>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/program/serialize.h"
#include "engine/program/task_parts.h"
#include "engine/runtime/cpu/thread_pool.h"

namespace uopd {
namespace {

int64_t Cycles(const Kernel& kernel, int threads) {
  const TaskRun cut = CutTasks(kernel, threads);
  const int used = ThreadPool(threads).ThreadsFor({.tasks = cut.count, .task_cost = cut.task_cost});
  return (cut.count + used - 1) / used * cut.task_cost;
}

}  // namespace
}  // namespace uopd

int main(int argc, char** argv) {
  const auto program =
      uopd::DeserializeProgram(std::string(std::istreambuf_iterator<char>(std::cin), {}));
  if (!program.ok()) {
    std::cerr << program.status() << '\n';
    return 1;
  }
  std::vector<std::string> rows;
  for (const uopd::Launch& launch : program->launches) {
    const uopd::Kernel& kernel = program->kernels[launch.kernel];
    std::vector<int64_t> cycles;
    for (int i = 1; i < argc; ++i) cycles.push_back(uopd::Cycles(kernel, std::stoi(argv[i])));
    rows.push_back(absl::StrCat(R"({"name": ")", kernel.name, R"(", "tasks": )", kernel.tasks,
                                R"(, "most_parts": )", kernel.parts.most, R"(, "cycles": [)",
                                absl::StrJoin(cycles, ", "), "]}"));
  }
  std::cout << '[' << absl::StrJoin(rows, ",\n") << "]\n";
}
