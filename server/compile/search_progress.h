#ifndef UOPD_SERVER_COMPILE_SEARCH_PROGRESS_H_
#define UOPD_SERVER_COMPILE_SEARCH_PROGRESS_H_

#include <set>
#include <string>

namespace uopd {

// How far the searches of one kernel, on one model of device, have come. Steps are text.
struct SearchProgress {
  bool finished = false;  // Nothing is left to try.
  std::string best;       // The winner's steps, if there is one.
  std::set<std::string> lost;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_SEARCH_PROGRESS_H_
