#include "client/cpp/client.h"

#include "client/cpp/connection.h"
#include "client/cpp/session_internal.h"

namespace uopd::client {

absl::StatusOr<Client> Client::Create(ConnectionOptions options) {
  UOPD_ASSIGN_OR_RETURN(auto connection, Connection::Create(std::move(options)));
  return Client(std::move(connection));
}

absl::StatusOr<std::unique_ptr<Session>> Client::OpenSession(const SessionOptions& options) const {
  return options.placement == Placement::kLocal ? OpenLocalSession(connection_, options)
                                                : OpenWorkerSession(*connection_, options);
}

absl::StatusOr<v1::CompileResponse> Client::Compile(const v1::CompileRequest& request) const {
  return connection_->Compile(request);
}

absl::StatusOr<v1::GetProgramResponse> Client::GetProgram(absl::string_view key) const {
  v1::GetProgramRequest request;
  request.set_key(std::string(key));
  return connection_->Call(&v1::Daemon::Stub::GetProgram, request);
}

absl::StatusOr<v1::GetGraphResponse> Client::GetGraph(absl::string_view key) const {
  v1::GetGraphRequest request;
  request.set_key(std::string(key));
  return connection_->Call(&v1::Daemon::Stub::GetGraph, request);
}

absl::Status Client::Ping() const { return connection_->Reach().status(); }

absl::StatusOr<v1::StatsResponse> Client::Stats() const {
  return connection_->Call(&v1::Daemon::Stub::Stats, v1::StatsRequest());
}

absl::StatusOr<v1::ListWorkersResponse> Client::ListWorkers() const {
  return connection_->Call(&v1::Daemon::Stub::ListWorkers, v1::ListWorkersRequest());
}

absl::StatusOr<v1::ExplainResponse> Client::Explain() const {
  return connection_->Call(&v1::Daemon::Stub::Explain, v1::ExplainRequest());
}

absl::Status Client::Tune(absl::Duration budget,
                          absl::FunctionRef<void(const v1::TunedKernel&)> report) const {
  UOPD_ASSIGN_OR_RETURN(const std::shared_ptr<const Link> link, connection_->Reach());
  v1::TuneRequest request;
  request.set_budget_seconds(absl::ToDoubleSeconds(budget));
  const std::unique_ptr<grpc::ClientContext> context = link->NewContext();
  const auto stream = link->daemon->Tune(context.get(), request);
  for (v1::TunedKernel kernel; stream->Read(&kernel);) report(kernel);
  return FromGrpc(stream->Finish());
}

absl::StatusOr<std::unique_ptr<Session>> OpenSessionFromEnvironment() {
  UOPD_ASSIGN_OR_RETURN(ConnectionOptions connection, ConnectionOptionsFromEnvironment());
  UOPD_ASSIGN_OR_RETURN(const SessionOptions session, SessionOptionsFromEnvironment());
  UOPD_ASSIGN_OR_RETURN(const Client client, Client::Create(std::move(connection)));
  return client.OpenSession(session);
}

}  // namespace uopd::client
