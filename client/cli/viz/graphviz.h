#ifndef UOPD_CLIENT_CLI_VIZ_GRAPHVIZ_H_
#define UOPD_CLIENT_CLI_VIZ_GRAPHVIZ_H_

#include <vector>

#include "absl/status/status.h"
#include "client/cli/viz/picture.h"

namespace uopd::viz {

// Places every box and arrow, by one run of Graphviz's dot, which sees only the boxes' sizes.
// FAILED_PRECONDITION if it is not installed.
absl::Status LayOut(std::vector<Picture>& pictures);

}  // namespace uopd::viz

#endif  // UOPD_CLIENT_CLI_VIZ_GRAPHVIZ_H_
