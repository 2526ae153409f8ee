#ifndef UOPD_SERVER_COMPILE_GRAPH_DIFFERENCE_H_
#define UOPD_SERVER_COMPILE_GRAPH_DIFFERENCE_H_

#include <cstdint>
#include <string>

#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

struct GraphDifference {
  // Of the most telling difference: a new shape brings new constants with it, but not the reverse.
  v1::Miss::Cause cause = v1::Miss::CAUSE_UNSPECIFIED;
  std::string detail;
  uint64_t place = 0;
  int64_t count = 0;  // Of the nodes that differ in themselves.
  // The computations of the newer graph that differ, or use a buffer, view or constant that does.
  UOpSet computations;
};

// For two canonical graphs that share a skeleton; see Outline.
GraphDifference CompareGraphs(const UOp& now, const UOp& before);

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_GRAPH_DIFFERENCE_H_
