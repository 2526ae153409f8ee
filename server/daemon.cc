#include "server/daemon.h"

#include <glog/logging.h>
#include <malloc.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "cache/cache.h"
#include "engine/program/status_macros.h"
#include "server/compile/trace_store.h"
#include "server/dispatch/local_workers.h"
#include "server/process/signals.h"
#include "server/rpc/call_gate.h"
#include "server/rpc/services.h"
#include "server/status_page.h"
#include "server/tuning/tuner.h"

namespace uopd {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(250);
constexpr absl::Duration kTidyPeriod = absl::Seconds(10);
constexpr absl::Duration kPinPeriod = absl::Seconds(2);
constexpr absl::Duration kDrainPoll = absl::Milliseconds(10);

void ListCacheFigures(Cache& cache, Metrics& metrics) {
  const DiskStore& disk = cache.disk();
  const DiskStore::Counters& counts = disk.counters();
  metrics.AddGauge("cache_bytes", "The database's size.", [&] { return disk.FolderBytes(); });
  metrics.AddGauge("cache_entries", "Entries on disk.", [&] { return disk.entries(); });
  metrics.AddGauge("cache_memory_bytes", "Entries in memory.",
                   [&] { return cache.memory_bytes(); });
  metrics.AddCounter("cache_evictions", "Entries dropped for room.", counts.evictions);
  metrics.AddCounter("cache_damaged_entries", "Entries found damaged.", counts.damaged_entries);
  metrics.AddCounter("cache_write_errors", "Entries that were not stored.", counts.write_errors);
  metrics.AddCounter("cache_databases_set_aside", "Damaged databases that were moved away.",
                     counts.databases_set_aside);
  const SharedTier* shared = cache.shared();
  if (shared == nullptr) return;
  metrics.AddGauge("shared_cache_connected", "1 while the shared tier is in use.",
                   [shared] { return shared->connected(); });
  metrics.AddCounter("shared_cache_errors", "Failed commands.", shared->counters().errors);
  metrics.AddCounter("shared_cache_rejected_entries", "Damaged or unsigned entries.",
                     shared->counters().rejected_entries);
  metrics.AddCounter("shared_cache_lease_waits", "Waits for another daemon's compile.",
                     shared->counters().lease_waits);
}

absl::Status WriteAddressFile(const std::string& path, const std::string& address) {
  if (path.empty()) return absl::OkStatus();
  const std::string draft = path + ".new";
  if (!(std::ofstream(draft) << address << '\n'
                             << std::flush) ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write " + path);
  }
  return absl::OkStatus();
}

// The parts, each made after those it uses and ended before them.
class Daemon {
 public:
  Daemon(const DaemonOptions& options, Authenticator& authenticator,
         std::unique_ptr<DiskStore> disk)
      : options_(options),
        authenticator_(authenticator),
        compilers_(options.compilers, metrics_),
        cache_(
            options.memory_cache_bytes, std::move(disk),
            options.shared_cache ? std::make_unique<SharedTier>(*options.shared_cache) : nullptr),
        programs_(options.programs, cache_, compilers_, metrics_),
        traces_(cache_, metrics_),
        dispatcher_(options.dispatcher, metrics_),
        tuner_(programs_, cache_, compilers_, dispatcher_, local_workers_, metrics_),
        gate_(authenticator, metrics_) {
    ListCacheFigures(cache_, metrics_);
  }

  ~Daemon() {
    metrics_.StopServing();
    dispatcher_.Shutdown();
    local_workers_.Stop();
  }

  absl::Status Start(const std::string& worker_program) {
    Listener::Services services;
    services.push_back(MakeDaemonService(gate_, programs_, traces_, dispatcher_, tuner_, metrics_,
                                         options_.listener.max_message_bytes));
    services.push_back(MakeCacheAdminService(gate_, cache_));
    services.push_back(
        MakeWorkerPoolService(gate_, dispatcher_, local_workers_, programs_.history()));
    const CredentialCheck screen = [this](const auto& credentials) {
      return gate_.Screen(credentials);
    };
    UOPD_ASSIGN_OR_RETURN(std::vector<int> sockets, options_.listen.Listen());
    UOPD_ASSIGN_OR_RETURN(listener_,
                          Listener::Start(options_.listener, sockets, std::move(services), screen));
    local_workers_.Start(worker_program, options_.dispatcher.local_workers,
                         [this](int socket) { listener_->Adopt(socket); });

    const std::string address = options_.listen.WithPort(listener_->port());
    std::string greeting = "listening on " + address + "\n";
    if (const auto& metrics = options_.metrics_listen) {
      const auto page = [this] {
        return StatusPage(metrics_, dispatcher_, programs_.history(), cache_);
      };
      UOPD_ASSIGN_OR_RETURN(const int port,
                            metrics_.Serve(metrics->Numeric(), page, options_.public_status_page));
      greeting += "metrics on " + metrics->WithPort(port) + "\n";
    }
    if (const auto& health = options_.health_listen) {
      const CredentialCheck refuse = [](const auto& /*credentials*/) {
        return absl::UnimplementedError("this port serves only the health check");
      };
      UOPD_ASSIGN_OR_RETURN(sockets, health->Listen());
      UOPD_ASSIGN_OR_RETURN(health_listener_, Listener::Start({}, sockets, {}, refuse));
      greeting += "health on " + health->WithPort(health_listener_->port()) + "\n";
    }
    UOPD_RETURN_IF_ERROR(WriteAddressFile(options_.address_file, address));
    if (options_.tune_when_idle) tuner_.TuneWhenIdle();
    std::cout << greeting << std::flush;
    return absl::OkStatus();
  }

  void AwaitStop() {
    for (absl::Time tidied = absl::Now(), refreshed = tidied; !HasIdledOut();) {
      if (const int signal = AwaitSignal(kTick); signal == SIGHUP) {
        const absl::Status status = authenticator_.LoadTokens();
        LOG_IF(ERROR, !status.ok()) << "keeping the old tokens: " << status.message();
      } else if (signal != 0) {
        return;
      }
      if (absl::Now() - refreshed >= kPinPeriod) {
        programs_.winners().RefreshPins();
        refreshed = absl::Now();
      }
      if (absl::Now() - tidied < kTidyPeriod) continue;
      compilers_.RetireIdleProcesses();
      malloc_trim(0);
      tidied = absl::Now();
    }
    LOG(INFO) << "idle for " << absl::FormatDuration(options_.idle_timeout);
  }

  // A second signal cuts it short.
  void Drain() {
    gate_.Close();
    listener_->ReportNotServing();
    if (health_listener_ != nullptr) health_listener_->ReportNotServing();
    tuner_.Stop();
    LOG(INFO) << "shutting down, with " << gate_.calls_in_flight() << " calls to finish";
    const absl::Time deadline = absl::Now() + options_.drain_timeout;
    while (gate_.calls_in_flight() > 0 && absl::Now() < deadline) {
      if (const int signal = AwaitSignal(kDrainPoll); signal != 0 && signal != SIGHUP) break;
    }
    if (!options_.address_file.empty()) std::remove(options_.address_file.c_str());
  }

 private:
  bool HasIdledOut() const {
    return options_.idle_timeout > absl::ZeroDuration() && gate_.calls_in_flight() == 0 &&
           dispatcher_.sessions() == 0 && absl::Now() - gate_.last_active() > options_.idle_timeout;
  }

  const DaemonOptions& options_;
  Authenticator& authenticator_;
  Metrics metrics_;
  CompilerPool compilers_;
  Cache cache_;
  ProgramSource programs_;
  TraceStore traces_;
  Dispatcher dispatcher_;
  LocalWorkers local_workers_;
  Tuner tuner_;
  CallGate gate_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Listener> health_listener_;
};

}  // namespace

absl::Status RunDaemon(const DaemonOptions& options) {
  Authenticator authenticator(options.token_file, !options.listener.tls_client_ca.empty(),
                              options.other_users);
  UOPD_RETURN_IF_ERROR(authenticator.LoadTokens());
  std::string worker_program;
  if (options.dispatcher.local_workers > 0) {
    UOPD_ASSIGN_OR_RETURN(worker_program, FindWorkerProgram());
  }
  for (const auto& address : {{options.listen}, options.metrics_listen, options.health_listen}) {
    if (address) UOPD_RETURN_IF_ERROR(address->Claim());
  }
  UOPD_RETURN_IF_ERROR(MakePrivateFolder(options.cache_dir, options.cache_dir_rules));
  UOPD_ASSIGN_OR_RETURN(std::unique_ptr<DiskStore> disk,
                        DiskStore::Open(options.cache_dir, options.cache_bytes));
  Daemon daemon(options, authenticator, std::move(disk));
  UOPD_RETURN_IF_ERROR(daemon.Start(worker_program));
  daemon.AwaitStop();
  daemon.Drain();
  return absl::OkStatus();
}

}  // namespace uopd
