#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>

#include "client/cpp/recompile_watch.h"
#include "client/cpp/session_internal.h"
#include "engine/program/serialize.h"
#include "engine/runtime/open_device.h"

namespace uopd::client {
namespace {

class LocalBuffer : public Buffer {
 public:
  // `owner` is null for borrowed memory.
  LocalBuffer(Region region, std::unique_ptr<Allocation> owner)
      : region_(region), owner_(std::move(owner)) {}

  char* data() const { return static_cast<char*>(region_.data); }
  int64_t size() const override { return region_.bytes; }

  absl::Status Write(int64_t offset, absl::string_view bytes) override {
    UOPD_RETURN_IF_ERROR(CheckRange(*this, offset, std::ssize(bytes)));
    if (owner_ != nullptr) return owner_->Write(offset, bytes);
    std::ranges::copy(bytes, data() + offset);
    return absl::OkStatus();
  }

  absl::Status Read(int64_t offset, absl::Span<char> bytes) const override {
    UOPD_RETURN_IF_ERROR(CheckRange(*this, offset, std::ssize(bytes)));
    if (owner_ != nullptr) return owner_->Read(offset, bytes);
    std::copy_n(data() + offset, bytes.size(), bytes.data());
    return absl::OkStatus();
  }

 private:
  Region region_;
  std::unique_ptr<Allocation> owner_;
};

class LocalFunction : public Function {
 public:
  LocalFunction(std::shared_ptr<Connection> connection, v1::CompileResponse description,
                std::unique_ptr<Executable> executable)
      : connection_(std::move(connection)),
        description_(std::move(description)),
        executable_(std::move(executable)) {}

  const v1::CompileResponse& description() const override { return description_; }

  absl::StatusOr<double> Run(absl::Span<const Argument> arguments,
                             absl::Span<const int64_t> variables,
                             std::vector<LaunchProfile>* profile) const override {
    std::vector<Region> regions(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].buffer == nullptr) continue;
      const auto* buffer = dynamic_cast<const LocalBuffer*>(arguments[i].buffer);
      if (buffer == nullptr) return ForeignBuffer(i);
      UOPD_ASSIGN_OR_RETURN(regions[i].bytes, SizeOf(arguments[i], i));
      regions[i].data = buffer->data() + arguments[i].offset;
    }
    std::vector<LaunchTime> times;
    const auto start = std::chrono::steady_clock::now();
    UOPD_RETURN_IF_ERROR(
        executable_->Run(regions, variables, profile == nullptr ? nullptr : &times));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (profile != nullptr) *profile = Describe(times);
    CountRun();
    return elapsed.count();
  }

 private:
  // Reports the count to the daemon each time it doubles, so that tuning starts with what runs
  // most. Fallbacks are reported at once.
  void CountRun() const {
    constexpr uint64_t kFirstReport = 4;
    const uint64_t runs = ++runs_;
    uint64_t unreported = 0;
    if (runs >= kFirstReport && std::has_single_bit(runs))
      unreported = runs == kFirstReport ? runs : runs / 2;
    const std::vector<std::string> fallbacks = executable_->TakeFallbacks();
    if (unreported > 0 || !fallbacks.empty())
      connection_->ReportRuns(description_.key(), unreported, fallbacks);
  }

  std::vector<LaunchProfile> Describe(const std::vector<LaunchTime>& times) const {
    const Program& program = executable_->program();
    std::vector<LaunchProfile> profile;
    for (size_t i = 0; i < times.size(); ++i) {
      const size_t number = program.launches[i].kernel;
      const Kernel& kernel = program.kernels[number];
      profile.push_back({.kernel = number,
                         .name = kernel.name,
                         .seconds = 1e-9 * static_cast<double>(times[i].nanoseconds),
                         .threads = times[i].threads,
                         .flops = kernel.flops,
                         .bytes_accessed = kernel.bytes_accessed});
    }
    return profile;
  }

  std::shared_ptr<Connection> connection_;
  v1::CompileResponse description_;
  std::unique_ptr<Executable> executable_;
  mutable std::atomic<uint64_t> runs_ = 0;
};

class LocalSession : public Session {
 public:
  LocalSession(std::shared_ptr<Connection> connection, std::unique_ptr<Device> device,
               const SessionOptions& options)
      : connection_(std::move(connection)),
        device_(std::move(device)),
        target_(options.target.empty() ? device_->target().name : options.target),
        model_(device_->model()),
        job_(options.job) {}

  absl::StatusOr<std::unique_ptr<Buffer>> AllocateOn(uint32_t device, int64_t size) override {
    UOPD_ASSIGN_OR_RETURN(std::unique_ptr<Allocation> allocation,
                          device_->AllocateOn(device, size));
    const Region region = allocation->region();
    return std::make_unique<LocalBuffer>(region, std::move(allocation));
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Borrow(void* data, int64_t size) override {
    if (size < 0) return absl::InvalidArgumentError("a buffer's size can't be negative");
    if (!device_->uses_host_memory()) {
      return absl::FailedPreconditionError("only a session on the CPU can borrow memory");
    }
    return std::make_unique<LocalBuffer>(Region{data, size}, nullptr);
  }

  absl::StatusOr<std::unique_ptr<Function>> Compile(v1::Graph graph,
                                                    const v1::CompileOptions& options) override {
    v1::CompileRequest request;
    *request.mutable_graph() = std::move(graph);
    *request.mutable_options() = options;
    request.set_target(target_);
    request.set_device_model(model_);
    request.set_job(job_);
    return Load(connection_->Compile(request));
  }

  absl::StatusOr<std::unique_ptr<Function>> Fetch(const Key& key) override {
    return Load(FetchProgram(*connection_, key));
  }

 private:
  absl::StatusOr<std::unique_ptr<Function>> Load(absl::StatusOr<v1::CompileResponse> response) {
    if (!response.ok()) return response.status();
    recompiles_.Note(response->miss());
    UOPD_ASSIGN_OR_RETURN(Program program, DeserializeProgram(response->program()));
    UOPD_ASSIGN_OR_RETURN(std::unique_ptr<Executable> loaded, device_->Load(std::move(program)));
    std::string().swap(*response->mutable_program());
    return std::make_unique<LocalFunction>(connection_, *std::move(response), std::move(loaded));
  }

  std::shared_ptr<Connection> connection_;
  std::unique_ptr<Device> device_;
  std::string target_;
  std::string model_;
  std::string job_;
  RecompileWatch recompiles_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> OpenLocalSession(std::shared_ptr<Connection> connection,
                                                          const SessionOptions& options) {
  UOPD_ASSIGN_OR_RETURN(std::unique_ptr<Device> device,
                        OpenDevice(options.device, {.threads = options.threads}));
  return std::make_unique<LocalSession>(std::move(connection), std::move(device), options);
}

}  // namespace uopd::client
