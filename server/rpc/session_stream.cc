#include "server/rpc/session_stream.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/dispatch/dispatcher.h"
#include "server/rpc/call_gate.h"
#include "server/rpc/call_queue.h"

namespace uopd {
namespace {

constexpr char kDirectAddress[] = "uopd-direct-bin";
constexpr CallGate::Method kMethod = {.name = "OpenSession", .life = CallGate::Life::kPeer};

// One OpenSession call. Its pending operations and its session keep it alive.
class SessionStream : public std::enable_shared_from_this<SessionStream> {
 public:
  explicit SessionStream(const SessionHost& host) : host_(host), writer_(&context_) {}

  void AwaitCall() {
    const std::shared_ptr<SessionStream> self = shared_from_this();
    void* const on_done = host_.queue.Then([self](bool) { self->End(absl::OkStatus()); });
    context_.AsyncNotifyWhenDone(on_done);
    void* const on_call = host_.queue.Then([self, on_done](bool has_call) {
      if (!has_call) return self->host_.queue.Discard(on_done);
      AcceptSessions(self->host_);
      self->Open();
    });
    host_.service.RequestOpenSession(&context_, &request_, &writer_, host_.queue.get(),
                                     host_.queue.get(), on_call);
  }

 private:
  void Open() {
    const std::shared_ptr<SessionStream> self = shared_from_this();
    ticket_ = host_.gate.Enter(context_, kMethod);
    absl::StatusOr<Dispatcher::OpenedSession> session =
        ticket_.admission.ok()
            ? host_.dispatcher.OpenSession(request_.device().empty() ? "cpu" : request_.device(),
                                           [self](const absl::Status& loss) { self->End(loss); })
            : ticket_.admission;
    if (!session.ok()) return Finish(session.status());
    session_id_ = session->description.id();
    session->description.set_max_chunk_bytes(host_.max_chunk_bytes);
    if (!session->direct_address.empty()) {
      context_.AddInitialMetadata(kDirectAddress, session->direct_address);
    }
    writer_.Write(session->description, host_.queue.Then([self](bool) { self->NoteWritten(); }));
  }

  // The stream may finish only once its message is written, so the later of these two does that.
  void NoteWritten() {
    absl::ReleasableMutexLock lock(&mutex_);
    is_written_ = true;
    const std::optional<absl::Status> outcome = outcome_;
    lock.Release();
    if (outcome) Finish(*outcome);
  }

  void End(const absl::Status& outcome) {
    absl::ReleasableMutexLock lock(&mutex_);
    if (outcome_) return;
    outcome_ = outcome;
    const bool is_written = is_written_;
    lock.Release();
    if (is_written) Finish(outcome);
  }

  void Finish(const absl::Status& outcome) {
    host_.dispatcher.CloseSession(session_id_);
    writer_.Finish(host_.gate.Leave(context_, kMethod, ticket_, outcome),
                   host_.queue.Then([self = shared_from_this()](bool) {}));
  }

  const SessionHost host_;
  grpc::ServerContext context_;
  v1::OpenSessionRequest request_;
  grpc::ServerAsyncWriter<v1::Session> writer_;
  CallGate::Ticket ticket_;
  std::string session_id_;

  absl::Mutex mutex_;
  bool is_written_ = false;
  std::optional<absl::Status> outcome_;
};

}  // namespace

void AcceptSessions(const SessionHost& host) { std::make_shared<SessionStream>(host)->AwaitCall(); }

}  // namespace uopd
