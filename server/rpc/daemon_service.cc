#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "server/compile/program_source.h"
#include "server/compile/trace_store.h"
#include "server/dispatch/dispatcher.h"
#include "server/rpc/call_gate.h"
#include "server/rpc/call_queue.h"
#include "server/rpc/program_reply.h"
#include "server/rpc/screening.h"
#include "server/rpc/services.h"
#include "server/rpc/session_stream.h"
#include "server/tuning/tuner.h"
#include "uopd/v1/daemon.grpc.pb.h"

namespace uopd {
namespace {

using Context = grpc::ServerContext;
using Result = WorkerLink::Result;

// Half of what gRPC clients take by default.
constexpr int64_t kChunkBytes = 2 << 20;

template <typename Message>
absl::StatusOr<Message> Parsed(absl::string_view bytes) {
  Message message;
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return message;
  return absl::InvalidArgumentError("the request is not a valid " + message.GetTypeName());
}

int MethodIndex(const char* name) {
  const auto* service = v1::CompileRequest::descriptor()->file()->FindServiceByName("Daemon");
  return service->FindMethodByName(name)->index();
}

class DaemonService final : public DaemonServiceBase, public QueuedService {
 public:
  DaemonService(CallGate& gate, ProgramSource& programs, TraceStore& traces, Dispatcher& dispatcher,
                Tuner& tuner, const Metrics& metrics, int64_t max_message_bytes)
      : gate_(gate),
        programs_(programs),
        traces_(traces),
        dispatcher_(dispatcher),
        tuner_(tuner),
        metrics_(metrics),
        max_chunk_bytes_(std::min(kChunkBytes, max_message_bytes / 2)) {
    // Compile takes its request as bytes: a known one need not be parsed, and any other is measured
    // against the limits first.
    ServeBytes("Compile", &DaemonService::AnswerCompile);
    ServeBytes("CompileByDigest", &DaemonService::AnswerCompileByDigest);
    ServeBytes("GetProgram", &DaemonService::AnswerGetProgram);
    MarkMethodStreamed(
        MethodIndex("ClaimTrace"),
        new grpc::internal::SplitServerStreamingHandler<v1::ClaimTraceRequest, grpc::ByteBuffer>(
            [this](Context* context, TraceStream* stream) {
              return ServeClaim(*context, *stream);
            }));
  }

  void AcceptCallsOn(CallQueue& queue) override {
    AcceptSessions({*this, queue, gate_, dispatcher_, max_chunk_bytes_});
  }

  grpc::Status PutTrace(Context* context, const v1::PutTraceRequest* request,
                        v1::PutTraceResponse* /*response*/) override {
    return gate_.Serve(*context, {"PutTrace"}, [&](const AdmittedCall&) -> absl::Status {
      UOPD_ASSIGN_OR_RETURN(const std::string owner, gate_.IdentityOf(*context));
      return traces_.Put(owner, request->key(), request->trace());
    });
  }

  grpc::Status Allocate(Context* context, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    return gate_.Serve(*context, {"Allocate"}, [&](const AdmittedCall& call) -> absl::Status {
      UOPD_ASSIGN_OR_RETURN(Result result,
                            Forward(*request, &v1::WorkerCommand::mutable_allocate, call));
      response->Swap(result.mutable_allocate());
      return absl::OkStatus();
    });
  }

  grpc::Status Upload(Context* context, const v1::UploadRequest* request,
                      v1::UploadResponse* /*response*/) override {
    return gate_.Serve(*context, {"Upload"}, [&](const AdmittedCall& call) {
      UOPD_RETURN_IF_ERROR(CheckChunk(request->data().size()));
      return Forward(*request, &v1::WorkerCommand::mutable_upload, call).status();
    });
  }

  grpc::Status Download(Context* context, const v1::DownloadRequest* request,
                        v1::DownloadResponse* response) override {
    return gate_.Serve(*context, {"Download"}, [&](const AdmittedCall& call) -> absl::Status {
      UOPD_RETURN_IF_ERROR(CheckChunk(request->size()));
      UOPD_ASSIGN_OR_RETURN(Result result,
                            Forward(*request, &v1::WorkerCommand::mutable_download, call));
      response->Swap(result.mutable_download());
      return absl::OkStatus();
    });
  }

  grpc::Status Free(Context* context, const v1::FreeRequest* request,
                    v1::FreeResponse* /*response*/) override {
    return gate_.Serve(*context, {"Free"}, [&](const AdmittedCall& call) {
      return Forward(*request, &v1::WorkerCommand::mutable_free, call).status();
    });
  }

  grpc::Status Execute(Context* context, const v1::ExecuteRequest* request,
                       v1::ExecuteResponse* response) override {
    const auto program_bytes = [&]() -> absl::StatusOr<std::string> {
      UOPD_ASSIGN_OR_RETURN(const Cached program, programs_.FindProgram(request->key()));
      return *program.payload;
    };
    return gate_.Serve(*context, {"Execute"}, [&](const AdmittedCall& call) -> absl::Status {
      UOPD_ASSIGN_OR_RETURN(*response, dispatcher_.Execute(*request, program_bytes, call.gave_up));
      programs_.history().CountRuns(request->key(), 1);
      programs_.history().NoteFallbacks(request->key(), response->fallbacks(), call.id);
      return absl::OkStatus();
    });
  }

  grpc::Status GetGraph(Context* context, const v1::GetGraphRequest* request,
                        v1::GetGraphResponse* response) override {
    return gate_.Serve(*context, {"GetGraph"}, [&](const AdmittedCall& call) {
      const std::string owner = gate_.IdentityOf(*context).value_or("");
      return programs_.GetGraph(request->key(), owner, call.gave_up, *response);
    });
  }

  grpc::Status Explain(Context* context, const v1::ExplainRequest* /*request*/,
                       v1::ExplainResponse* response) override {
    return gate_.Serve(*context, {"Explain"}, [&](const AdmittedCall&) {
      const std::string owner = gate_.IdentityOf(*context).value_or("");
      for (v1::Miss& miss : programs_.history().Misses()) {
        programs_.origins().AddTo(owner, miss);
        response->add_misses()->Swap(&miss);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status NoteOrigins(Context* context, const v1::NoteOriginsRequest* request,
                           v1::NoteOriginsResponse* /*response*/) override {
    return gate_.Serve(*context, {"NoteOrigins"}, [&](const AdmittedCall&) -> absl::Status {
      UOPD_ASSIGN_OR_RETURN(const std::string owner, gate_.IdentityOf(*context));
      return programs_.origins().Note(owner, *request);
    });
  }

  grpc::Status ReportRuns(Context* context, const v1::ReportRunsRequest* request,
                          v1::ReportRunsResponse* /*response*/) override {
    return gate_.Serve(*context, {"ReportRuns"}, [&](const AdmittedCall& call) {
      UOPD_RETURN_IF_ERROR(Key::FromBytes(request->key()).status());
      programs_.history().CountRuns(request->key(), request->runs());
      programs_.history().NoteFallbacks(request->key(), request->fallbacks(), call.id);
      return absl::OkStatus();
    });
  }

  grpc::Status Tune(Context* context, const v1::TuneRequest* request,
                    grpc::ServerWriter<v1::TunedKernel>* writer) override {
    return gate_.Serve(
        *context, {"Tune", Role::kAdmin}, [&](const AdmittedCall& call) -> absl::Status {
          const absl::Duration budget = absl::Seconds(request->budget_seconds());
          if (budget <= absl::ZeroDuration() || budget > absl::Hours(24)) {
            return absl::InvalidArgumentError("the budget must be above 0 and at most 24 hours");
          }
          const auto report = [&](const v1::TunedKernel& kernel) { writer->Write(kernel); };
          std::optional<Key> program;
          if (!request->program_key().empty()) {
            UOPD_ASSIGN_OR_RETURN(program, Key::FromBytes(request->program_key()));
          }
          return tuner_.Tune(budget, program, report, call.gave_up);
        });
  }

  grpc::Status Stats(Context* context, const v1::StatsRequest* /*request*/,
                     v1::StatsResponse* response) override {
    return gate_.Serve(*context, {"Stats"}, [&](const AdmittedCall&) {
      for (const auto& [name, value] : metrics_.Values())
        (*response->mutable_values())[name] = value;
      return absl::OkStatus();
    });
  }

  grpc::Status ListWorkers(Context* context, const v1::ListWorkersRequest* /*request*/,
                           v1::ListWorkersResponse* response) override {
    return gate_.Serve(*context, {"ListWorkers"}, [&](const AdmittedCall&) {
      for (v1::Worker& worker : dispatcher_.ListWorkers()) response->add_workers()->Swap(&worker);
      return absl::OkStatus();
    });
  }

  grpc::Status Ping(Context* context, const v1::PingRequest* /*request*/,
                    v1::PingResponse* /*response*/) override {
    return gate_.Serve(*context, {"Ping"}, [](const AdmittedCall&) { return absl::OkStatus(); });
  }

 private:
  using TraceStream = grpc::ServerSplitStreamer<v1::ClaimTraceRequest, grpc::ByteBuffer>;
  using Reply = absl::StatusOr<grpc::ByteBuffer>;
  using Answer = Reply (DaemonService::*)(absl::string_view request, const Caller& caller);

  // Has `answer` serve a unary method, with both of its messages in the wire format.
  void ServeBytes(const char* name, Answer answer) {
    using Stream = grpc::ServerUnaryStreamer<grpc::ByteBuffer, grpc::ByteBuffer>;
    const auto handler = [this, name, answer](Context* context, Stream* stream) {
      return gate_.Serve(*context, {name}, [&](const AdmittedCall& call) -> absl::Status {
        grpc::ByteBuffer request;
        grpc::Slice bytes;
        if (!stream->Read(&request)) return GaveUpError();
        if (!request.TrySingleSlice(&bytes).ok() && !request.DumpToSingleSlice(&bytes).ok()) {
          return absl::InvalidArgumentError("the request cannot be decompressed");
        }
        request.Clear();
        UOPD_ASSIGN_OR_RETURN(
            const grpc::ByteBuffer reply,
            (this->*answer)({reinterpret_cast<const char*>(bytes.begin()), bytes.size()},
                            {call.id, ConnectionOf(*context), call.gave_up}));
        stream->WriteLast(reply, {});
        return absl::OkStatus();
      });
    };
    MarkMethodStreamed(
        MethodIndex(name),
        new grpc::internal::StreamedUnaryHandler<grpc::ByteBuffer, grpc::ByteBuffer>(handler));
  }

  Reply AnswerCompile(absl::string_view bytes, const Caller& caller) {
    UOPD_ASSIGN_OR_RETURN(const ServedProgram served, programs_.Compile(bytes, caller));
    return AsCompileResponse(served);
  }

  Reply AnswerCompileByDigest(absl::string_view bytes, const Caller& caller) {
    UOPD_ASSIGN_OR_RETURN(const auto request, Parsed<v1::CompileByDigestRequest>(bytes));
    UOPD_ASSIGN_OR_RETURN(const ServedProgram served,
                          programs_.CompileByDigest(request.digest(), caller.gave_up));
    return AsCompileResponse(served);
  }

  Reply AnswerGetProgram(absl::string_view bytes, const Caller& /*caller*/) {
    UOPD_ASSIGN_OR_RETURN(const auto request, Parsed<v1::GetProgramRequest>(bytes));
    UOPD_ASSIGN_OR_RETURN(const ServedProgram served, programs_.GetProgram(request.key()));
    return AsGetProgramResponse(served);
  }

  grpc::Status ServeClaim(Context& context, TraceStream& stream) {
    const auto claim = [&](const AdmittedCall& call) -> absl::Status {
      v1::ClaimTraceRequest request;
      if (!stream.Read(&request)) {
        return absl::InvalidArgumentError("the request is not a valid uopd.v1.ClaimTraceRequest");
      }
      UOPD_ASSIGN_OR_RETURN(const std::string owner, gate_.IdentityOf(context));
      const auto on_claim = [&] { stream.Write(AsClaimTraceResponse(nullptr)); };
      UOPD_ASSIGN_OR_RETURN(const Blob trace,
                            traces_.FindOrClaim(owner, request.key(), on_claim, call.gave_up));
      if (trace != nullptr) stream.WriteLast(AsClaimTraceResponse(trace), {});
      return absl::OkStatus();
    };
    return gate_.Serve(context, {.name = "ClaimTrace", .life = CallGate::Life::kPeer}, claim);
  }

  absl::Status CheckChunk(uint64_t bytes) const {
    if (bytes <= max_chunk_bytes_) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("a chunk of ", bytes, " bytes is over the limit of ", max_chunk_bytes_));
  }

  template <typename Request>
  absl::StatusOr<Result> Forward(const Request& request, Request* (v1::WorkerCommand::*field)(),
                                 const AdmittedCall& call) {
    v1::WorkerCommand command;
    Request& forwarded = *(command.*field)();
    forwarded = request;
    forwarded.clear_session();
    return dispatcher_.Call(request.session(), command, call.gave_up);
  }

  CallGate& gate_;
  ProgramSource& programs_;
  TraceStore& traces_;
  Dispatcher& dispatcher_;
  Tuner& tuner_;
  const Metrics& metrics_;
  const uint64_t max_chunk_bytes_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeDaemonService(CallGate& gate, ProgramSource& programs,
                                                 TraceStore& traces, Dispatcher& dispatcher,
                                                 Tuner& tuner, const Metrics& metrics,
                                                 int64_t max_message_bytes) {
  return std::make_unique<DaemonService>(gate, programs, traces, dispatcher, tuner, metrics,
                                         max_message_bytes);
}

}  // namespace uopd
