#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "engine/program/status_macros.h"

namespace uopd::cli {

absl::StatusOr<client::Client> Connect(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(client::ConnectionOptions options,
                        client::ConnectionOptionsFromEnvironment());
  if (line.Has("address")) options.addresses = client::SplitAddresses(line.Get("address"));
  options.token_file = line.Get("token_file", options.token_file);
  options.tls_ca = line.Get("tls_ca", options.tls_ca);
  options.tls_cert = line.Get("tls_cert", options.tls_cert);
  options.tls_key = line.Get("tls_key", options.tls_key);
  options.tls_server_name = line.Get("tls_server_name", options.tls_server_name);
  return client::Client::Create(std::move(options));
}

absl::Status ShowStats(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  UOPD_ASSIGN_OR_RETURN(const v1::StatsResponse stats, client.Stats());
  Record record;
  for (const auto& [name, value] :
       std::map<std::string, int64_t>(stats.values().begin(), stats.values().end())) {
    record.emplace_back(name, Cell::Number(value));
  }
  PrintRecord(record, line.Has("json"));
  return absl::OkStatus();
}

absl::Status ListWorkers(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  UOPD_ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, client.ListWorkers());
  std::vector<Record> records;
  for (const v1::Worker& worker : list.workers()) {
    records.push_back({{"id", Cell::Number(worker.id())},
                       {"name", Cell::Text(worker.name())},
                       {"device", Cell::Text(worker.device())},
                       {"device_model", Cell::Text(worker.device_model())},
                       {"target", Cell::Text(worker.target())},
                       {"threads", Cell::Number(worker.threads())},
                       {"pid", Cell::Number(worker.pid())},
                       {"sessions", Cell::Number(worker.sessions())},
                       {"calls_in_flight", Cell::Number(worker.calls_in_flight())},
                       {"executions", Cell::Number(worker.executions())},
                       {"buffers", Cell::Number(worker.buffers())},
                       {"buffer_bytes", Cell::Bytes(worker.buffer_bytes())}});
  }
  PrintTable(records, line.Has("json"));
  if (records.empty() && !line.Has("json")) absl::PrintF("No workers are attached.\n");
  return absl::OkStatus();
}

absl::Status Ping(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  return client.Ping();
}

}  // namespace uopd::cli
