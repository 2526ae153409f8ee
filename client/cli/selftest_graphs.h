#ifndef UOPD_CLIENT_CLI_SELFTEST_GRAPHS_H_
#define UOPD_CLIENT_CLI_SELFTEST_GRAPHS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "engine/ir/uop.h"

namespace uopd::cli {

// A graph that writes its last parameter, of float32, from the others.
struct SelftestGraph {
  std::string name;
  UOp sink;
  std::vector<DType> parameters;  // Pointer types, with sizes.
  double flops = 0;               // Of a contraction; 0 for any other.
};

// One for each kind of kernel, on tensors of about side x side elements. `side` is a multiple
// of 32. Integer inputs must be below 8.
std::vector<SelftestGraph> SelftestGraphs(int64_t side);

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_SELFTEST_GRAPHS_H_
