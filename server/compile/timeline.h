#ifndef UOPD_SERVER_COMPILE_TIMELINE_H_
#define UOPD_SERVER_COMPILE_TIMELINE_H_

#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

// Collects the spans of one request. Add is thread-safe.
class Timeline {
 public:
  using Spans = google::protobuf::RepeatedPtrField<v1::Span>;

  absl::Time origin() const { return origin_; }

  // The span ends now.
  void Add(std::string name, absl::Time start) {
    const absl::MutexLock lock(&mutex_);
    v1::Span& span = *spans_.Add();
    span.set_name(std::move(name));
    span.set_start_seconds(absl::ToDoubleSeconds(start - origin_));
    span.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));
  }

  Spans Take() { return std::move(spans_); }

 private:
  const absl::Time origin_ = absl::Now();
  absl::Mutex mutex_;
  Spans spans_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_TIMELINE_H_
