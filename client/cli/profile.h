#ifndef UOPD_CLIENT_CLI_PROFILE_H_
#define UOPD_CLIENT_CLI_PROFILE_H_

#include <vector>

#include "client/cpp/session.h"

namespace uopd::cli {

// Prints a line for each kernel, the slowest first, and a total. `runs` are of one program; a
// launch's time is its median over them.
void PrintProfile(const std::vector<std::vector<client::LaunchProfile>>& runs);

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_PROFILE_H_
