#ifndef UOPD_CLIENT_CPP_RECOMPILE_WATCH_H_
#define UOPD_CLIENT_CPP_RECOMPILE_WATCH_H_

#include <cstdint>
#include <cstdio>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd::client {

// Warns on standard error of a graph that keeps being compiled again: once about sizes, and once
// about constants. Thread-safe.
class RecompileWatch {
 public:
  // More than the distinct layer sizes of an ordinary model, each of which is initialised once.
  static constexpr int kTolerated = 16;

  void Note(const v1::Miss& miss) {
    const bool is_shape = miss.cause() == v1::Miss::SHAPE;
    if (!is_shape && miss.cause() != v1::Miss::CONSTANT) return;
    const std::scoped_lock lock(mutex_);
    if (warned_.contains(miss.cause()) || ++counts_[{miss.cause(), miss.place()}] < kTolerated)
      return;
    warned_.insert(miss.cause());
    absl::FPrintF(
        stderr, "uopd: one graph has been recompiled %d times: %s. %s.\n", kTolerated,
        absl::Utf8SafeCHexEscape(miss.detail()),
        is_shape ? "Pad to a few sizes, or make the size symbolic" : "Keep the value in a tensor");
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<int, uint64_t>, int> counts_;
  std::set<int> warned_;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_RECOMPILE_WATCH_H_
