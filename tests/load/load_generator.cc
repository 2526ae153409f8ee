// Measures a daemon's hits per second beside its rate of empty calls. Each client has its own
// connection and one call in flight.

#include <google/protobuf/text_format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <memory>
#include <thread>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "server/process/command_line.h"
#include "uopd/v1/daemon.pb.h"

ABSL_FLAG(std::string, daemon, "", "The daemon's address. It must need no credentials.");
ABSL_FLAG(std::string, graph, "", "A binary uopd.v1.Graph. By default, the sum of two vectors.");
ABSL_FLAG(std::vector<std::string>, clients, std::vector<std::string>({"1", "64", "512"}),
          "The numbers of clients to try.");
ABSL_FLAG(uopd::Period, time, {absl::Seconds(2)}, "How long each row is measured for.");
ABSL_FLAG(int, threads, 1, "Threads that drive the clients.");

namespace uopd {
namespace {

using Clock = std::chrono::steady_clock;

constexpr char kSum[] = R"(
    nodes { op: PARAM dtype: FLOAT32 param { slot: 0 size: 1024 } }
    nodes { op: PARAM dtype: FLOAT32 param { slot: 1 size: 1024 } }
    nodes { op: PARAM dtype: FLOAT32 param { slot: 2 size: 1024 } }
    nodes { op: ADD src: [1, 2] }
    nodes { op: ASSIGN src: [0, 3] }
    nodes { op: SINK src: 4 })";

struct Workload {
  std::string name;
  std::string method;
  grpc::Slice request;
  bool vary = false;  // Makes each request's bytes new, so that the daemon must decode it.
};

class Client {
 public:
  Client() : stub_(Dial()) {}

  void Start(const Workload& workload, grpc::CompletionQueue& queue) {
    std::vector<grpc::Slice> slices = {workload.request};
    if (workload.vary) {
      const std::string text = absl::StrCat(Clock::now().time_since_epoch().count());
      // Field 2047, which no message has.
      slices.emplace_back("\xfa\x7f" + std::string(1, static_cast<char>(text.size())) + text);
    }
    call_.reset();
    context_ = std::make_unique<grpc::ClientContext>();
    start_ = Clock::now();
    call_ = stub_.PrepareUnaryCall(context_.get(), "/uopd.v1.Daemon/" + workload.method,
                                   grpc::ByteBuffer(slices.data(), slices.size()), &queue);
    call_->StartCall();
    call_->Finish(&response_, &status_, this);
  }

  // Returns the call's time in microseconds.
  double Finish() const {
    if (!status_.ok()) ExitWithError(1, status_.error_message());
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }

  std::string Response() const {
    grpc::Slice bytes;
    if (!response_.DumpToSingleSlice(&bytes).ok()) return "";
    return {bytes.begin(), bytes.end()};
  }

 private:
  static std::shared_ptr<grpc::Channel> Dial() {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    return grpc::CreateCustomChannel(absl::GetFlag(FLAGS_daemon),
                                     grpc::InsecureChannelCredentials(), arguments);
  }

  grpc::GenericStub stub_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> call_;
  grpc::ByteBuffer response_;
  grpc::Status status_;
  Clock::time_point start_;
};

// Each client calls once, and again until `end`. Returns every call's time.
std::vector<double> Drive(absl::Span<Client> clients, const Workload& workload,
                          Clock::time_point end) {
  grpc::CompletionQueue queue;
  for (Client& client : clients) client.Start(workload, queue);
  std::vector<double> times;
  for (size_t active = clients.size(); active > 0;) {
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    Client& client = *static_cast<Client*>(tag);
    times.push_back(client.Finish());
    if (Clock::now() < end) {
      client.Start(workload, queue);
    } else {
      --active;
    }
  }
  return times;
}

std::string Measure(absl::Span<Client> clients, const Workload& workload) {
  Drive(clients, workload, Clock::now());
  const size_t threads = std::clamp<size_t>(absl::GetFlag(FLAGS_threads), 1, clients.size());
  const Clock::time_point start = Clock::now();
  const Clock::time_point end =
      start + absl::ToChronoNanoseconds(absl::GetFlag(FLAGS_time).duration);
  std::vector<std::vector<double>> shares(threads);
  std::vector<std::jthread> drivers(threads);
  for (size_t i = 0; i < threads; ++i) {
    const size_t first = clients.size() * i / threads;
    const auto share = clients.subspan(first, clients.size() * (i + 1) / threads - first);
    drivers[i] = std::jthread([&, i, share] { shares[i] = Drive(share, workload, end); });
  }
  drivers.clear();
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  std::vector<double> times;
  for (const auto& share : shares) times.insert(times.end(), share.begin(), share.end());
  std::ranges::sort(times);
  return absl::StrFormat(
      R"({"call": "%s", "clients": %d, "per_second": %.0f, "p50_us": %.0f, "p99_us": %.0f})",
      workload.name, clients.size(), static_cast<double>(times.size()) / seconds,
      times[times.size() / 2], times[times.size() * 99 / 100]);
}

v1::Graph ReadGraph(const std::string& path) {
  v1::Graph graph;
  std::ifstream file(path, std::ios::binary);
  const bool read = path.empty() ? google::protobuf::TextFormat::ParseFromString(kSum, &graph)
                                 : file && graph.ParseFromIstream(&file);
  if (!read) ExitWithError(kExitBadFlags, path + " is missing or is not a binary graph");
  return graph;
}

void Main() {
  if (absl::GetFlag(FLAGS_daemon).empty()) ExitWithError(kExitBadFlags, "--daemon is needed");
  v1::CompileRequest request;
  *request.mutable_graph() = ReadGraph(absl::GetFlag(FLAGS_graph));
  const Workload by_graph = {"by_graph", "Compile", grpc::Slice(request.SerializeAsString())};
  Client first;
  Drive({&first, 1}, by_graph, Clock::now());
  v1::CompileResponse compiled;
  compiled.ParseFromString(first.Response());
  v1::GetProgramRequest by_key;
  by_key.set_key(compiled.key());

  const Workload workloads[] = {
      {"empty", "Ping", grpc::Slice(std::string())},
      {"by_key", "GetProgram", grpc::Slice(by_key.SerializeAsString())},
      by_graph,
      {"by_graph_decoded", "Compile", by_graph.request, /*vary=*/true},
  };
  std::vector<std::string> rows;
  for (const std::string& text : absl::GetFlag(FLAGS_clients)) {
    size_t count = 0;
    if (!absl::SimpleAtoi(text, &count) || count < 1 || count > 4096) {
      ExitWithError(kExitBadFlags, "--clients takes numbers from 1 to 4096");
    }
    std::vector<Client> clients(count);
    for (const Workload& load : workloads) rows.push_back(Measure(absl::MakeSpan(clients), load));
  }
  std::cout << absl::StrFormat("{\"nodes\": %d, \"program_bytes\": %d, \"rows\": [\n  %s\n]}\n",
                               request.graph().nodes_size(), compiled.program().size(),
                               absl::StrJoin(rows, ",\n  "));
}

}  // namespace
}  // namespace uopd

int main(int argc, char** argv) {
  uopd::ParseCommandLine(argc, argv, "uopd-load measures a daemon's rate of cache hits.", __FILE__);
  uopd::Main();
}
