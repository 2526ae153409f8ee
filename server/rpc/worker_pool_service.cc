#include "engine/program/status_macros.h"
#include "server/compile/history.h"
#include "server/dispatch/dispatcher.h"
#include "server/dispatch/local_workers.h"
#include "server/rpc/call_gate.h"
#include "server/rpc/services.h"
#include "uopd/v1/worker_pool.grpc.pb.h"

namespace uopd {
namespace {

class WorkerPoolService final : public v1::WorkerPool::Service {
 public:
  using Stream = grpc::ServerReaderWriter<v1::WorkerCommand, v1::WorkerMessage>;

  WorkerPoolService(CallGate& gate, Dispatcher& dispatcher, LocalWorkers& local_workers,
                    History& history)
      : gate_(gate), dispatcher_(dispatcher), local_workers_(local_workers), history_(history) {}

  grpc::Status AttachWorker(grpc::ServerContext* context, Stream* stream) override {
    return gate_.Serve(*context, {"AttachWorker", Role::kWorker, CallGate::Life::kPeer},
                       [&](const AdmittedCall& call) { return Relay(*context, *stream, call.id); });
  }

 private:
  absl::Status Relay(grpc::ServerContext& context, Stream& stream, absl::string_view request_id) {
    v1::WorkerMessage message;
    if (!stream.Read(&message) || !message.has_hello()) {
      return absl::InvalidArgumentError("a worker's first message must be a Hello");
    }
    const int64_t child = CallGate::IsFromChild(context) ? message.hello().pid() : 0;
    UOPD_ASSIGN_OR_RETURN(
        const std::shared_ptr<WorkerLink> link,
        dispatcher_.Attach(message.hello(),
                           {.write = [&](const auto& command) { return stream.Write(command); },
                            .cancel = [&] { context.TryCancel(); }},
                           child != 0 && message.hello().name() == kTrialWorkerName));
    while (stream.Read(&message)) {
      // Counted first, so that a client who has read a result finds its runs in the figures.
      for (const v1::ReportRunsRequest& report : message.direct_runs()) {
        if (!Key::FromBytes(report.key()).ok()) continue;
        dispatcher_.CountDirectRuns(report.runs());
        history_.CountRuns(report.key(), report.runs());
        history_.NoteFallbacks(report.key(), report.fallbacks(), request_id);
      }
      link->Receive(message);
    }
    dispatcher_.Detach(*link);
    // One that fell silent is in no state to notice that it was dropped.
    local_workers_.Restart(child);
    return absl::OkStatus();
  }

  CallGate& gate_;
  Dispatcher& dispatcher_;
  LocalWorkers& local_workers_;
  History& history_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerPoolService(CallGate& gate, Dispatcher& dispatcher,
                                                     LocalWorkers& local_workers,
                                                     History& history) {
  return std::make_unique<WorkerPoolService>(gate, dispatcher, local_workers, history);
}

}  // namespace uopd
