#ifndef UOPD_CLIENT_CLI_VIZ_STORY_H_
#define UOPD_CLIENT_CLI_VIZ_STORY_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/viz/picture.h"
#include "engine/compiler.h"
#include "proto/origins.h"

namespace uopd::viz {

// What the compiler did with a graph.
struct Story {
  struct Firings {
    int64_t count = 0;
    std::string example;  // The first rewrite, as "before -> after".
  };
  using Rules = std::map<std::string, Firings>;  // By the rule's name and source line.

  struct Pass {
    std::string name;
    double seconds = 0;
    std::vector<int> pictures;
    Rules rules;
  };

  struct KernelStory {
    KernelDescription description;
    Hints tuned_steps;
    std::vector<int> pictures;
    Rules rules;  // Those that fired while it was lowered.
    double compile_seconds = 0;
    double run_seconds = -1;          // Of all its launches together; negative if it has not run.
    std::vector<OriginText> origins;  // Of all its launches, in the graph's order.
    int64_t more_origins = 0;         // Those that are left out, to bound the page.
  };

  std::string title;
  Key first_kernel;  // The page opens at this one, if the program has it.
  Key key;
  Program program;
  std::vector<int64_t> variables;  // The values to run it with.
  std::vector<Pass> passes;
  std::vector<KernelStory> kernels;  // One for each of the program's.
  std::vector<Picture> pictures;
  std::vector<std::string> notes;
};

// Compiles a verified graph in this process, watching each pass. Nothing else may be compiling.
// `tuned_steps` is ignored unless it has one entry for each kernel.
absl::StatusOr<Story> WatchCompile(const UOp& graph, const CompileOptions& options,
                                   const std::vector<Hints>& tuned_steps = {});

// The story of a program whose graph is unknown: only its kernels' code.
absl::StatusOr<Story> StoryOfProgram(const Key& key, Program program);

// Runs the program on made-up inputs for its kernels' times, or adds a note that says why not.
void TimeKernels(Story& story);

}  // namespace uopd::viz

#endif  // UOPD_CLIENT_CLI_VIZ_STORY_H_
