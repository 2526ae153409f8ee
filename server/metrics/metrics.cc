#include "server/metrics/metrics.h"

#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "engine/program/status_macros.h"
#include "server/metrics/http_server.h"

namespace uopd {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

constexpr const char* kPhaseNames[] = {"decode",  "queue",   "plan", "kernel",
                                       "compile", "execute", "tune"};

struct Figure {
  std::string name;
  std::string help;
  MetricType type;
  Metrics::Reader read;
  std::string tier;
};

}  // namespace

class Metrics::Collector {
 public:
  Collector() {
    const prometheus::Histogram::BucketBoundaries seconds = {
        0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100};
    for (size_t i = 0; i < std::size(kPhaseNames); ++i) phases.emplace_back(seconds);
  }

  std::vector<MetricFamily> Collect() const {
    std::vector<MetricFamily> families = {CollectPhases(), CollectRequests()};
    for (const Figure& figure : figures) {
      const std::string name =
          absl::StrCat("uopd_", figure.name, figure.type == MetricType::Counter ? "_total" : "");
      if (families.back().name != name) families.push_back({name, figure.help, figure.type, {}});
      prometheus::ClientMetric& metric = families.back().metric.emplace_back();
      metric.counter.value = metric.gauge.value = static_cast<double>(figure.read());
      if (!figure.tier.empty()) metric.label = {{"tier", figure.tier}};
    }
    return families;
  }

  std::vector<Figure> figures;
  std::deque<prometheus::Histogram> phases;
  mutable absl::Mutex requests_mutex;
  absl::flat_hash_map<std::pair<absl::string_view, absl::StatusCode>, int64_t> requests;

 private:
  MetricFamily CollectPhases() const {
    MetricFamily family = {"uopd_phase_seconds", "Time in each phase.", MetricType::Histogram, {}};
    for (size_t i = 0; i < phases.size(); ++i) {
      family.metric.push_back(phases[i].Collect());
      family.metric.back().label = {{"phase", kPhaseNames[i]}};
    }
    return family;
  }

  MetricFamily CollectRequests() const {
    MetricFamily family = {"uopd_requests_total", "Finished calls.", MetricType::Counter, {}};
    const absl::MutexLock lock(&requests_mutex);
    for (const auto& [kind, count] : requests) {
      prometheus::ClientMetric& metric = family.metric.emplace_back();
      metric.label = {{"method", std::string(kind.first)},
                      {"code", absl::StatusCodeToString(kind.second)}};
      metric.counter.value = static_cast<double>(count);
    }
    return family;
  }
};

Metrics::Metrics() : collector_(std::make_unique<Collector>()) {}
Metrics::~Metrics() = default;

void Metrics::AddCounter(std::string name, std::string help, const std::atomic<int64_t>& count,
                         std::string tier) {
  collector_->figures.push_back({std::move(name), std::move(help), MetricType::Counter,
                                 [&count] { return count.load(); }, std::move(tier)});
}

void Metrics::AddGauge(std::string name, std::string help, Reader level) {
  collector_->figures.push_back(
      {std::move(name), std::move(help), MetricType::Gauge, std::move(level), ""});
}

void Metrics::Observe(Phase phase, absl::Duration time) {
  collector_->phases[static_cast<size_t>(phase)].Observe(absl::ToDoubleSeconds(time));
}

void Metrics::CountRequest(absl::string_view method, absl::StatusCode code) {
  const absl::MutexLock lock(&collector_->requests_mutex);
  ++collector_->requests[{method, code}];
}

std::map<std::string, int64_t> Metrics::Values() const {
  std::map<std::string, int64_t> values;
  for (const Figure& figure : collector_->figures) {
    const int64_t value = figure.read();
    values[figure.name] += value;
    if (!figure.tier.empty()) values[absl::StrCat(figure.name, "_", figure.tier)] = value;
  }
  return values;
}

absl::StatusOr<int> Metrics::Serve(const std::string& address, std::function<std::string()> page,
                                   bool is_public) {
  const auto samples = [this] {
    return prometheus::TextSerializer().Serialize(collector_->Collect());
  };
  UOPD_ASSIGN_OR_RETURN(
      endpoint_,
      HttpServer::Start(address, {{"/metrics", {"text/plain; version=0.0.4", samples, true}},
                                  {"/", {"text/html", std::move(page), is_public}}}));
  return endpoint_->port();
}

void Metrics::StopServing() { endpoint_.reset(); }

}  // namespace uopd
