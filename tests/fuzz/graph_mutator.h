#ifndef UOPD_TESTS_FUZZ_GRAPH_MUTATOR_H_
#define UOPD_TESTS_FUZZ_GRAPH_MUTATOR_H_

#include "tests/reference/draws.h"
#include "uopd/v1/graph.pb.h"

namespace uopd::reference {

// A valid graph: a case of some op, or a small random one.
v1::Graph SeedGraph(Draws& draws);

// Changes a field, an edge or a node. Far more results parse, and pass the first checks, than
// changes to the bytes would give.
void Mutate(v1::Graph& graph, Draws& draws);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_FUZZ_GRAPH_MUTATOR_H_
