#ifndef UOPD_SERVER_METRICS_METRICS_H_
#define UOPD_SERVER_METRICS_METRICS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace uopd {

class HttpServer;

enum class Phase : uint8_t { kDecode, kQueue, kPlan, kKernel, kCompile, kExecute, kTune };

// The daemon's figures. Each part keeps its own numbers, and lists them here when it is made; the
// Stats call and the Prometheus page read the same list. Listing ends before the daemon serves, and
// the rest is thread-safe.
class Metrics {
 public:
  using Reader = std::function<int64_t()>;

  Metrics();
  ~Metrics();

  // With a `tier`, Stats shows NAME_TIER and adds it to NAME, and Prometheus gets a label.
  void AddCounter(std::string name, std::string help, const std::atomic<int64_t>& count,
                  std::string tier = "");
  void AddGauge(std::string name, std::string help, Reader level);

  void Observe(Phase phase, absl::Duration time);
  // `method` is a literal.
  void CountRequest(absl::string_view method, absl::StatusCode code);

  std::map<std::string, int64_t> Values() const;

  // Serves /metrics, and the page at /, over HTTP until StopServing. Returns the port. Unless it is
  // public, the page goes only to this process's user.
  absl::StatusOr<int> Serve(const std::string& address, std::function<std::string()> page,
                            bool is_public);
  void StopServing();

 private:
  class Collector;

  const std::unique_ptr<Collector> collector_;
  std::unique_ptr<HttpServer> endpoint_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_METRICS_METRICS_H_
