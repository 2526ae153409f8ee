#include "server/dispatch/dispatcher.h"

#include <glog/logging.h>
#include <openssl/rand.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/backends/backends.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int kHeartbeatsPerTimeout = 5;
constexpr int kSessionIdBytes = 16;
constexpr size_t kMaxNameBytes = 256;
constexpr absl::Duration kLocalWorkerStart = absl::Seconds(10);

}  // namespace

Dispatcher::Dispatcher(const Options& options, Metrics& metrics)
    : options_(options),
      metrics_(metrics),
      start_(absl::Now()),
      watcher_([this] { WatchHeartbeats(); }) {
  metrics.AddCounter("executions", "Programs run on workers.", executions_);
  metrics.AddCounter("workers_lost", "Workers that left, died or fell silent.", workers_lost_);
  metrics.AddGauge("workers", "Attached workers.", [this] { return std::ssize(ListWorkers()); });
  metrics.AddGauge("sessions", "Open sessions.", [this] { return sessions(); });
  metrics.AddGauge("worker_buffer_bytes", "Memory in buffers on workers.", [this] {
    int64_t bytes = 0;
    for (const auto& link : Links()) bytes += static_cast<int64_t>(link->Describe().buffer_bytes());
    return bytes;
  });
}

Dispatcher::~Dispatcher() {
  Shutdown();
  watcher_.join();
}

absl::StatusOr<std::shared_ptr<WorkerLink>> Dispatcher::Attach(
    const v1::WorkerMessage::Hello& hello, WorkerLink::Stream stream, bool only_for_trials) {
  UOPD_RETURN_IF_ERROR(ParseTarget(hello.target()).status());
  if (std::max({hello.name().size(), hello.device().size(), hello.device_model().size(),
                hello.direct_address().size()}) > kMaxNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a worker's name, device and address have at most ", kMaxNameBytes, " bytes"));
  }
  mutex_.Lock();
  const uint64_t id = ++last_worker_;
  mutex_.Unlock();

  v1::WorkerCommand command;
  v1::WorkerCommand::Welcome& welcome = *command.mutable_welcome();
  welcome.set_worker(id);
  welcome.set_heartbeat_seconds(
      absl::ToDoubleSeconds(options_.worker_timeout / kHeartbeatsPerTimeout));
  welcome.set_max_session_buffers(options_.max_session_buffers);
  welcome.set_max_buffer_bytes(options_.max_buffer_bytes);
  stream.write(command);

  auto link = std::make_shared<WorkerLink>(id, hello, std::move(stream));
  const absl::MutexLock lock(&mutex_);
  if (stopping_.HasBeenNotified()) return absl::UnavailableError("the daemon is shutting down");
  links_[id] = link;
  if (only_for_trials) only_for_trials_.insert(id);
  LOG(INFO) << "worker " << id << " attached: \"" << absl::CHexEscape(hello.name()) << "\", "
            << hello.target() << ", " << hello.threads() << " threads";
  return link;
}

void Dispatcher::Detach(WorkerLink& link) {
  bool was_for_trials = false;
  std::vector<OnLoss> losers;
  {
    const absl::MutexLock lock(&mutex_);
    links_.erase(link.id());
    was_for_trials = only_for_trials_.erase(link.id()) > 0;
    for (auto next = sessions_.begin(); next != sessions_.end();) {
      const auto session = next++;
      if (session->second.link.get() != &link) continue;
      losers.push_back(std::move(session->second.on_loss));
      sessions_.erase(session);
    }
  }
  link.Close("its connection ended");
  for (const OnLoss& on_loss : losers) on_loss(link.loss());
  if (stopping_.HasBeenNotified() || was_for_trials) return;
  ++workers_lost_;
  LOG(WARNING) << link.loss().message();
}

std::shared_ptr<WorkerLink> Dispatcher::LeastLoaded(absl::string_view device) const {
  std::shared_ptr<WorkerLink> best;
  std::tuple<double, uint64_t> least;
  for (const auto& [id, link] : links_) {
    if (!link->Serves(device) || only_for_trials_.contains(id)) continue;
    const v1::Worker worker = link->Describe();
    const double users = 1.0 + worker.sessions() + worker.calls_in_flight();
    const std::tuple load(users / std::max(1U, worker.threads()), worker.buffer_bytes());
    if (best == nullptr || load < least) std::tie(best, least) = std::tie(link, load);
  }
  return best;
}

absl::StatusOr<Dispatcher::OpenedSession> Dispatcher::OpenSession(absl::string_view device,
                                                                  OnLoss on_loss) {
  std::string id(kSessionIdBytes, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(id.data()), kSessionIdBytes) != 1) {
    return absl::InternalError("the system has no random bytes for a session id");
  }
  Session session;
  {
    const absl::MutexLock lock(&mutex_);
    AwaitLocalWorkers();
    if (options_.local_workers > 0 && device == "cpu") {
      const auto restarted = [&] {
        return stopping_.HasBeenNotified() || std::ranges::any_of(links_, [&](const auto& it) {
                 return it.second->Serves(device);
               });
      };
      mutex_.AwaitWithTimeout(absl::Condition(&restarted), kLocalWorkerStart);
    }
    if (std::ssize(sessions_) >= options_.max_sessions) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the daemon has ", options_.max_sessions, " sessions (--max_sessions)"));
    }
    session = {++last_session_, LeastLoaded(device), std::move(on_loss)};
    if (session.link == nullptr) {
      return absl::FailedPreconditionError(
          absl::StrCat("no worker with the device '", device, "' is attached"));
    }
    session.link->OpenSession(session.number);
    sessions_[id] = session;
  }
  const v1::Worker worker = session.link->Describe();
  v1::Session description;
  description.set_id(id);
  description.set_target(worker.target());
  description.set_device_model(worker.device_model());
  description.set_worker(worker.id());
  return OpenedSession{std::move(description), session.link->direct_address()};
}

void Dispatcher::CloseSession(absl::string_view session_id) {
  absl::ReleasableMutexLock lock(&mutex_);
  const auto closed = sessions_.extract(session_id);
  lock.Release();
  if (!closed.empty()) closed.mapped().link->CloseSession(closed.mapped().number);
}

absl::StatusOr<WorkerLink::Result> Dispatcher::Call(absl::string_view session_id,
                                                    v1::WorkerCommand& command, GaveUp gave_up) {
  Session session;
  {
    const absl::ReaderMutexLock lock(&mutex_);
    const auto found = sessions_.find(session_id);
    if (found == sessions_.end()) {
      return absl::AbortedError(
          "no such session: it was closed, its worker is gone, or the daemon has restarted");
    }
    session = {found->second.number, found->second.link};
  }
  return session.link->Call(session.number, command, gave_up);
}

absl::StatusOr<v1::ExecuteResponse> Dispatcher::Execute(const v1::ExecuteRequest& request,
                                                        ProgramBytes program, GaveUp gave_up) {
  const absl::Time start = absl::Now();
  v1::WorkerCommand command;
  *command.mutable_execute() = request;
  command.mutable_execute()->clear_session();
  command.set_session_id(request.session());
  command.set_timeout_seconds(absl::ToDoubleSeconds(options_.execute_timeout));
  absl::StatusOr<WorkerLink::Result> result = Call(request.session(), command, gave_up);
  if (absl::IsNotFound(result.status())) {
    UOPD_ASSIGN_OR_RETURN(*command.mutable_program(), program());
    result = Call(request.session(), command, gave_up);
  }
  if (!result.ok()) return result.status();
  ++executions_;
  metrics_.Observe(Phase::kExecute, absl::Now() - start);
  return result->execute();
}

absl::StatusOr<v1::TrialResult> Dispatcher::RunTrial(uint64_t worker, const v1::Trial& trial,
                                                     GaveUp gave_up) {
  for (const auto& link : Links()) {
    if (link->id() != worker) continue;
    v1::WorkerCommand command;
    *command.mutable_trial() = trial;
    UOPD_ASSIGN_OR_RETURN(const WorkerLink::Result result,
                          link->Call(WorkerLink::kNoSession, command, gave_up));
    return result.trial();
  }
  return absl::AbortedError(absl::StrCat("worker ", worker, " is gone"));
}

// Whoever has just started the daemon expects to find its workers.
void Dispatcher::AwaitLocalWorkers() {
  const auto all_came = [this] {
    return stopping_.HasBeenNotified() ||
           std::ssize(links_) + workers_lost_ >= options_.local_workers;
  };
  mutex_.AwaitWithDeadline(absl::Condition(&all_came), start_ + kLocalWorkerStart);
}

std::vector<std::shared_ptr<WorkerLink>> Dispatcher::Links() const {
  const absl::ReaderMutexLock lock(&mutex_);
  std::vector<std::shared_ptr<WorkerLink>> links;
  links.reserve(links_.size());
  for (const auto& [id, link] : links_) links.push_back(link);
  return links;
}

std::vector<v1::Worker> Dispatcher::ListWorkers() {
  const absl::MutexLock lock(&mutex_);
  AwaitLocalWorkers();
  std::vector<v1::Worker> workers;
  workers.reserve(links_.size());
  for (const auto& [id, link] : links_) workers.push_back(link->Describe());
  return workers;
}

int64_t Dispatcher::sessions() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return std::ssize(sessions_);
}

// Counts periods rather than time, so that a daemon which was itself paused blames nobody.
void Dispatcher::WatchHeartbeats() {
  while (
      !stopping_.WaitForNotificationWithTimeout(options_.worker_timeout / kHeartbeatsPerTimeout)) {
    for (const auto& link : Links()) {
      if (link->CountSilence() <= kHeartbeatsPerTimeout) continue;
      link->Close("it was silent for " + absl::FormatDuration(options_.worker_timeout));
    }
  }
}

void Dispatcher::Shutdown() {
  {
    const absl::MutexLock lock(&mutex_);
    if (!stopping_.HasBeenNotified()) stopping_.Notify();
  }
  for (const auto& link : Links()) link->Close("the daemon is shutting down");
}

}  // namespace uopd
