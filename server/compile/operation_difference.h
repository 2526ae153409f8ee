#ifndef UOPD_SERVER_COMPILE_OPERATION_DIFFERENCE_H_
#define UOPD_SERVER_COMPILE_OPERATION_DIFFERENCE_H_

#include <optional>

#include "server/compile/graph_difference.h"
#include "server/compile/graph_request.h"

namespace uopd {

// Finds the first operation that differs between two requests with different skeletons, in the
// order in which their authors wrote them. Takes time linear in the graphs.
//
//   before  Mul Add Erf Neg     Mul Add Neg         Mul Add Erf Neg
//   now     Mul Add Max Neg     Mul Add Sin Neg     Mul Add Neg
//                   ^                   ^                   ^
//
// Where operations are gone, it is the one that followed them, or else the last. Finds none if
// the graphs neither start nor end alike: a backward pass is not an edit of its forward pass.
std::optional<GraphDifference> CompareOperations(const GraphRequest& now,
                                                 const GraphRequest& before);

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_OPERATION_DIFFERENCE_H_
