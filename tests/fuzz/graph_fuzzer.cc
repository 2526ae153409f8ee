// libFuzzer's entry points for the graph decoder and the compiler, with its verifiers on.
// docs/testing.md says how to run it.

#include <cstdlib>
#include <iostream>

#include "engine/compiler.h"
#include "tests/fuzz/front_end_check.h"
#include "tests/fuzz/graph_mutator.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed);
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  uopd::reference::Draws draws(seed);
  if (draws.Percent(20)) return LLVMFuzzerMutate(data, size, max_size);
  uopd::v1::Graph graph;
  if (!graph.ParseFromArray(data, static_cast<int>(size)) || draws.Percent(1)) graph.Clear();
  uopd::reference::Mutate(graph, draws);
  return graph.SerializeToArray(data, static_cast<int>(max_size)) ? graph.ByteSizeLong() : size;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const google::protobuf::LogSilencer no_complaints_about_text;
  uopd::v1::Graph graph;
  if (!graph.ParseFromArray(data, static_cast<int>(size))) return -1;
  const absl::StatusOr<uopd::UOp> canonical = uopd::reference::CheckFrontEnd(graph);
  absl::Status status = canonical.status();
  if (canonical.ok() && *canonical) {
    // Neither of these needs a vendor's compiler.
    const char* const target = graph.nodes_size() % 2 == 0 ? "x86-64-v3" : "opencl";
    const absl::Status compiled = uopd::Compile(*canonical, {*uopd::ParseTarget(target)}).status();
    if (absl::IsInternal(compiled)) status = compiled;
  }
  if (!status.ok()) {
    std::cerr << status << "\n";
    std::abort();
  }
  return 0;
}
