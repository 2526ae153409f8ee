#ifndef UOPD_SERVER_COMPILE_GRAPH_DIFFERENCE_H_
#define UOPD_SERVER_COMPILE_GRAPH_DIFFERENCE_H_

#include <array>
#include <cstdint>
#include <string>

#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

// Hashes of the ops and how they connect, which sizes, constants and types do not change. The
// second leaves out casts, reshapes and expands, which come and go with half precision or a size
// of 1.
std::array<uint64_t, 2> Skeletons(const UOp& root);

struct GraphDifference {
  // Of the most telling difference: a new shape brings new constants with it, but not the reverse.
  v1::Miss::Cause cause = v1::Miss::CAUSE_UNSPECIFIED;
  std::string detail;
  uint64_t place = 0;
  int64_t count = 0;  // Of the nodes that differ in themselves.
  // The computations of the newer graph that differ, or use a buffer, view or constant that does.
  UOpSet computations;
};

// For two canonical graphs that share a skeleton.
GraphDifference CompareGraphs(const UOp& now, const UOp& before);

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_GRAPH_DIFFERENCE_H_
