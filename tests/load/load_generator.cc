// Measures a daemon's hits per second beside its rate of empty calls, or starts a job's ranks at
// once. Each client has its own connection and one call in flight.

#include <google/protobuf/text_format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cache/derived_key.h"
#include "server/process/command_line.h"
#include "uopd/v1/daemon.pb.h"

ABSL_FLAG(std::vector<std::string>, daemon, {},
          "Addresses, which the clients take in turn. They must need no credentials.");
ABSL_FLAG(bool, burst, false,
          "Each client asks once, all at the same time, as the ranks of a new job do.");
ABSL_FLAG(std::string, graph, "", "A binary uopd.v1.Graph. By default, the sum of two vectors.");
ABSL_FLAG(std::vector<std::string>, clients, std::vector<std::string>({"1", "64", "512"}),
          "The numbers of clients to try.");
ABSL_FLAG(std::vector<std::string>, calls,
          std::vector<std::string>({"empty", "by_key", "by_digest", "by_graph",
                                    "by_graph_decoded"}),
          "The kinds of call to try.");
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

  const Workload& workload() const { return *workload_; }
  bool is_asked_to_send() const { return status_.error_code() == grpc::StatusCode::NOT_FOUND; }

  void Start(const Workload& workload, grpc::CompletionQueue& queue) {
    std::vector<grpc::Slice> slices = {workload.request};
    if (workload.vary) {
      const std::string text = absl::StrCat(Clock::now().time_since_epoch().count());
      // Field 2047, which no message has.
      slices.emplace_back("\xfa\x7f" + std::string(1, static_cast<char>(text.size())) + text);
    }
    workload_ = &workload;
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

  std::string TakeResponse() {
    grpc::Slice bytes;
    if (!response_.DumpToSingleSlice(&bytes).ok()) return "";
    response_.Clear();
    return {bytes.begin(), bytes.end()};
  }

 private:
  static std::shared_ptr<grpc::Channel> Dial() {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // The client libraries ping this often while a call waits. A hit would be over before that,
    // were it not for the one thread here that reads every client's replies.
    if (absl::GetFlag(FLAGS_burst)) {
      arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 1000);
      arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    }
    static size_t dialed = 0;
    const std::vector<std::string> daemons = absl::GetFlag(FLAGS_daemon);
    return grpc::CreateCustomChannel(daemons[dialed++ % daemons.size()],
                                     grpc::InsecureChannelCredentials(), arguments);
  }

  grpc::GenericStub stub_;
  const Workload* workload_ = nullptr;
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
  return absl::StrFormat(R"({"call": "%s", "clients": %d, "calls": %d, )"
                         R"("per_second": %.0f, "p50_us": %.0f, "p99_us": %.0f})",
                         workload.name, clients.size(), clients.size() + times.size(),
                         static_cast<double>(times.size()) / seconds, times[times.size() / 2],
                         times[times.size() * 99 / 100]);
}

Workload ByDigest(const v1::CompileRequest& request) {
  v1::CompileByDigestRequest by_digest;
  by_digest.set_digest(std::string(Sha256(request.SerializeAsString()).bytes()));
  return {"by_digest", "CompileByDigest", grpc::Slice(by_digest.SerializeAsString())};
}

// Each client makes the calls that a client library would. Exits if their programs differ.
std::string Burst(absl::Span<Client> clients, v1::CompileRequest request) {
  request.set_job("burst");
  const Workload greeting = {"empty", "Ping", grpc::Slice(std::string())};
  const Workload by_digest = ByDigest(request);
  const Workload by_graph = {"by_graph", "Compile", grpc::Slice(request.SerializeAsString())};
  const Clock::time_point start = Clock::now();
  grpc::CompletionQueue queue;
  for (Client& client : clients) client.Start(greeting, queue);
  std::string program;
  int senders = 0;
  for (size_t active = clients.size(); active > 0;) {
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    Client& client = *static_cast<Client*>(tag);
    if (&client.workload() == &by_digest && client.is_asked_to_send()) {
      ++senders;
      client.Start(by_graph, queue);
      continue;
    }
    client.Finish();
    if (&client.workload() == &greeting) {
      client.Start(by_digest, queue);
      continue;
    }
    v1::CompileResponse response;
    response.ParseFromString(client.TakeResponse());
    if (program.empty()) program = response.program();
    if (program.empty() || program != response.program()) ExitWithError(1, "the programs differ");
    --active;
  }
  return absl::StrFormat(R"({"call": "burst", "clients": %d, "senders": %d, "seconds": %.3f})",
                         clients.size(), senders,
                         std::chrono::duration<double>(Clock::now() - start).count());
}

v1::Graph ReadGraph(const std::string& path) {
  v1::Graph graph;
  std::ifstream file(path, std::ios::binary);
  const bool read = path.empty() ? google::protobuf::TextFormat::ParseFromString(kSum, &graph)
                                 : file && graph.ParseFromIstream(&file);
  if (!read) ExitWithError(kExitBadFlags, path + " is missing or is not a binary graph");
  return graph;
}

std::vector<std::string> Rates(absl::Span<Client> clients, const v1::CompileRequest& request) {
  const Workload by_graph = {"by_graph", "Compile", grpc::Slice(request.SerializeAsString())};
  Drive(clients.first(1), by_graph, Clock::now());
  v1::CompileResponse compiled;
  compiled.ParseFromString(clients[0].TakeResponse());
  v1::GetProgramRequest by_key;
  by_key.set_key(compiled.key());

  const Workload workloads[] = {
      {"empty", "Ping", grpc::Slice(std::string())},
      {"by_key", "GetProgram", grpc::Slice(by_key.SerializeAsString())},
      ByDigest(request),
      by_graph,
      {"by_graph_decoded", "Compile", by_graph.request, /*vary=*/true},
  };
  std::vector<std::string> rows;
  for (const std::string& name : absl::GetFlag(FLAGS_calls)) {
    const Workload* load = std::ranges::find(workloads, name, &Workload::name);
    if (load == std::end(workloads)) ExitWithError(kExitBadFlags, "no call is named " + name);
    rows.push_back(Measure(clients, *load));
  }
  return rows;
}

void Main() {
  if (absl::GetFlag(FLAGS_daemon).empty()) ExitWithError(kExitBadFlags, "--daemon is needed");
  v1::CompileRequest request;
  *request.mutable_graph() = ReadGraph(absl::GetFlag(FLAGS_graph));
  std::vector<std::string> rows;
  for (const std::string& text : absl::GetFlag(FLAGS_clients)) {
    size_t count = 0;
    if (!absl::SimpleAtoi(text, &count) || count < 1 || count > 4096) {
      ExitWithError(kExitBadFlags, "--clients takes numbers from 1 to 4096");
    }
    std::vector<Client> clients(count);
    if (absl::GetFlag(FLAGS_burst)) {
      rows.push_back(Burst(absl::MakeSpan(clients), request));
    } else {
      for (std::string& row : Rates(absl::MakeSpan(clients), request))
        rows.push_back(std::move(row));
    }
  }
  std::cout << absl::StrFormat("{\"nodes\": %d, \"rows\": [\n  %s\n]}\n",
                               request.graph().nodes_size(), absl::StrJoin(rows, ",\n  "));
}

}  // namespace
}  // namespace uopd

int main(int argc, char** argv) {
  uopd::ParseCommandLine(argc, argv, "uopd-load measures a daemon's rate of cache hits.", __FILE__);
  uopd::Main();
}
