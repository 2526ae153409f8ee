#include <algorithm>
#include <optional>

#include "client/cpp/recompile_watch.h"
#include "client/cpp/session_internal.h"

namespace uopd::client {
namespace {

using Stub = v1::Daemon::Stub;

// A session on the daemon, which lasts as long as this holds its stream open. Every call goes to
// that one daemon.
class RemoteSession {
 public:
  explicit RemoteSession(std::shared_ptr<const Link> link) : link_(std::move(link)) {}
  RemoteSession(const RemoteSession&) = delete;
  RemoteSession& operator=(const RemoteSession&) = delete;

  ~RemoteSession() {
    if (stream_ == nullptr) return;
    context_->TryCancel();
    stream_->Finish();
  }

  absl::Status Open(const std::string& device) {
    v1::OpenSessionRequest request;
    request.set_device(device);
    context_ = link_->NewContext();
    return link_->Await(*context_, [&] {
      stream_ = link_->daemon->OpenSession(context_.get(), request);
      if (stream_->Read(&info_) && info_.max_chunk_bytes() > 0) return grpc::Status::OK;
      grpc::Status status = std::exchange(stream_, nullptr)->Finish();
      if (!status.ok()) return status;
      return grpc::Status(grpc::INTERNAL, "the daemon ended the session without describing it");
    });
  }

  const Link& link() const { return *link_; }
  const std::string& target() const { return info_.target(); }
  const std::string& device_model() const { return info_.device_model(); }
  size_t chunk_bytes() const { return std::min<size_t>(info_.max_chunk_bytes(), 1 << 20); }

  template <typename Request>
  Request NewRequest() const {
    Request request;
    request.set_session(info_.id());
    return request;
  }

 private:
  std::shared_ptr<const Link> link_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientReader<v1::Session>> stream_;
  v1::Session info_;
};

using SharedSession = std::shared_ptr<const RemoteSession>;

class WorkerBuffer : public Buffer {
 public:
  WorkerBuffer(SharedSession session, uint64_t id, int64_t size)
      : session_(std::move(session)), id_(id), size_(size) {}

  ~WorkerBuffer() override {
    auto request = session_->NewRequest<v1::FreeRequest>();
    request.add_buffers(id_);
    // If this fails, the buffer goes with its session.
    session_->link().Call(&Stub::Free, request).IgnoreError();
  }

  const SharedSession& session() const { return session_; }
  uint64_t id() const { return id_; }
  int64_t size() const override { return size_; }

  absl::Status Write(int64_t offset, absl::string_view bytes) override {
    UOPD_RETURN_IF_ERROR(CheckRange(*this, offset, std::ssize(bytes)));
    auto request = session_->NewRequest<v1::UploadRequest>();
    request.set_buffer(id_);
    for (size_t done = 0; done < bytes.size(); done += session_->chunk_bytes()) {
      const absl::string_view chunk = bytes.substr(done, session_->chunk_bytes());
      request.set_offset(offset + done);
      request.set_data(chunk.data(), chunk.size());
      UOPD_RETURN_IF_ERROR(session_->link().Call(&Stub::Upload, request).status());
    }
    return absl::OkStatus();
  }

  absl::Status Read(int64_t offset, absl::Span<char> bytes) const override {
    UOPD_RETURN_IF_ERROR(CheckRange(*this, offset, std::ssize(bytes)));
    auto request = session_->NewRequest<v1::DownloadRequest>();
    request.set_buffer(id_);
    for (size_t done = 0; done < bytes.size(); done += session_->chunk_bytes()) {
      const absl::Span<char> chunk = bytes.subspan(done, session_->chunk_bytes());
      request.set_offset(offset + done);
      request.set_size(chunk.size());
      UOPD_ASSIGN_OR_RETURN(const v1::DownloadResponse response,
                            session_->link().Call(&Stub::Download, request));
      if (response.data().size() != chunk.size()) {
        return absl::DataLossError("the daemon sent a chunk of the wrong size");
      }
      std::ranges::copy(response.data(), chunk.begin());
    }
    return absl::OkStatus();
  }

 private:
  SharedSession session_;
  uint64_t id_;
  int64_t size_;
};

class WorkerFunction : public Function {
 public:
  // `source`, if known, lets the program be compiled again after an eviction.
  WorkerFunction(SharedSession session, v1::CompileResponse description,
                 std::optional<v1::CompileRequest> source)
      : session_(std::move(session)),
        description_(std::move(description)),
        source_(std::move(source)) {}

  const v1::CompileResponse& description() const override { return description_; }

  absl::StatusOr<double> Run(absl::Span<const Argument> arguments,
                             absl::Span<const int64_t> variables,
                             std::vector<LaunchProfile>* profile) const override {
    if (profile != nullptr) {
      return absl::InvalidArgumentError("only a local run can be profiled, not one on a worker");
    }
    auto request = session_->NewRequest<v1::ExecuteRequest>();
    request.set_key(description_.key());
    request.mutable_variables()->Assign(variables.begin(), variables.end());
    for (size_t i = 0; i < arguments.size(); ++i) {
      UOPD_RETURN_IF_ERROR(AddArgument(arguments[i], i, request));
    }
    absl::StatusOr<v1::ExecuteResponse> response = session_->link().Call(&Stub::Execute, request);
    if (absl::IsNotFound(response.status()) && source_.has_value()) {
      UOPD_ASSIGN_OR_RETURN(const v1::CompileResponse again, session_->link().Compile(*source_));
      request.set_key(again.key());  // It may have been tuned, or have lost its winners.
      response = session_->link().Call(&Stub::Execute, request);
    }
    if (!response.ok()) return response.status();
    return response->seconds();
  }

 private:
  absl::Status AddArgument(const Argument& argument, size_t position,
                           v1::ExecuteRequest& request) const {
    const auto* buffer = dynamic_cast<const WorkerBuffer*>(argument.buffer);
    int64_t size = 0;
    if (argument.buffer != nullptr) {
      if (buffer == nullptr || buffer->session() != session_) return ForeignBuffer(position);
      UOPD_ASSIGN_OR_RETURN(size, SizeOf(argument, position));
    }
    request.add_buffers(buffer == nullptr ? 0 : buffer->id());
    request.add_offsets(buffer == nullptr ? 0 : argument.offset);
    request.add_sizes(size);
    return absl::OkStatus();
  }

  SharedSession session_;
  v1::CompileResponse description_;
  std::optional<v1::CompileRequest> source_;
};

class WorkerSession : public Session {
 public:
  WorkerSession(SharedSession session, const SessionOptions& options)
      : session_(std::move(session)),
        target_(options.target.empty() ? session_->target() : options.target),
        job_(options.job) {}

  absl::StatusOr<std::unique_ptr<Buffer>> AllocateOn(uint32_t device, int64_t size) override {
    if (size < 0) return absl::InvalidArgumentError("a buffer's size can't be negative");
    auto request = session_->NewRequest<v1::AllocateRequest>();
    request.add_sizes(size);
    request.add_devices(device);
    UOPD_ASSIGN_OR_RETURN(const v1::AllocateResponse response,
                          session_->link().Call(&Stub::Allocate, request));
    if (response.buffers_size() != 1) return absl::InternalError("the daemon sent no buffer");
    return std::make_unique<WorkerBuffer>(session_, response.buffers(0), size);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Borrow(void* /*data*/, int64_t /*size*/) override {
    return absl::FailedPreconditionError("a worker can't run on this process's memory");
  }

  absl::StatusOr<std::unique_ptr<Function>> Compile(v1::Graph graph,
                                                    const v1::CompileOptions& options) override {
    v1::CompileRequest request;
    *request.mutable_graph() = std::move(graph);
    *request.mutable_options() = options;
    request.set_target(target_);
    request.set_device_model(session_->device_model());
    request.set_job(job_);
    request.set_omit_program(true);
    UOPD_ASSIGN_OR_RETURN(v1::CompileResponse response, session_->link().Compile(request));
    recompiles_.Note(response.miss());
    return std::make_unique<WorkerFunction>(session_, std::move(response), std::move(request));
  }

  absl::StatusOr<std::unique_ptr<Function>> Fetch(const Key& key) override {
    UOPD_ASSIGN_OR_RETURN(v1::CompileResponse response, FetchProgram(session_->link(), key));
    std::string().swap(*response.mutable_program());
    return std::make_unique<WorkerFunction>(session_, std::move(response), std::nullopt);
  }

 private:
  SharedSession session_;
  std::string target_;
  std::string job_;
  RecompileWatch recompiles_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> OpenWorkerSession(Connection& connection,
                                                           const SessionOptions& options) {
  std::shared_ptr<RemoteSession> session;
  const auto open = [&](const std::shared_ptr<const Link>& link) {
    session = std::make_shared<RemoteSession>(link);
    return session->Open(options.device);
  };
  UOPD_RETURN_IF_ERROR(connection.Retry(open, /*for_session=*/true));
  return std::make_unique<WorkerSession>(std::move(session), options);
}

}  // namespace uopd::client
