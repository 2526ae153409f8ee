#ifndef UOPD_CLIENT_CPP_CLIENT_H_
#define UOPD_CLIENT_CPP_CLIENT_H_

#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "client/cpp/session.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd::client {

class Connection;

// A handle to a daemon, or to several equivalent ones. Cheap to copy, and thread-safe. Its calls
// wait out an unreachable daemon as ConnectionOptions describes, and then fail with UNAVAILABLE.
class Client {
 public:
  // Checks the options and reads the credentials. The first call makes the connection.
  static absl::StatusOr<Client> Create(ConnectionOptions options);

  absl::StatusOr<std::unique_ptr<Session>> OpenSession(const SessionOptions& options = {}) const;

  // Compiles for any target without loading the program, as when warming the cache.
  absl::StatusOr<v1::CompileResponse> Compile(const v1::CompileRequest& request) const;

  // By a key's 32 bytes. A daemon keeps the graphs of recent requests only.
  absl::StatusOr<v1::GetProgramResponse> GetProgram(absl::string_view key) const;
  absl::StatusOr<v1::GetGraphResponse> GetGraph(absl::string_view key) const;

  // OK if a daemon answers and accepts the credentials.
  absl::Status Ping() const;
  absl::StatusOr<v1::StatsResponse> Stats() const;
  absl::StatusOr<v1::ListWorkersResponse> ListWorkers() const;
  absl::StatusOr<v1::ExplainResponse> Explain() const;

  // Has the daemon search for faster kernels, and passes on each result as it comes.
  absl::Status Tune(absl::Duration budget,
                    absl::FunctionRef<void(const v1::TunedKernel&)> report) const;

 private:
  friend class CacheAdmin;

  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

// A session as the UOPD_* environment variables describe it.
absl::StatusOr<std::unique_ptr<Session>> OpenSessionFromEnvironment();

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_CLIENT_H_
