#include "cache/redis_client.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kConnections = 8;

}  // namespace

RedisClient::RedisClient(RedisOptions options)
    : options_(std::move(options)), idle_(kConnections) {}

absl::StatusOr<std::unique_ptr<RedisConnection>> RedisClient::Connect() {
  const std::vector<RedisAddress::Server>& servers = options_.address.servers;
  const size_t first = first_server_;
  std::vector<std::string> causes;
  for (size_t i = 0; i < servers.size(); ++i) {
    const size_t index = (first + i) % servers.size();
    auto connection = RedisConnection::Open(options_, servers[index]);
    if (connection.ok()) {
      first_server_ = index;
      return connection;
    }
    causes.push_back(absl::StrCat(servers[index].host, ":", servers[index].port, " (",
                                  connection.status().message(), ")"));
  }
  return absl::UnavailableError(absl::StrJoin(causes, ", "));
}

absl::Status RedisClient::RunAndReconnect(std::unique_ptr<RedisConnection>& connection, Task task) {
  if (connection != nullptr) {
    const absl::Time start = absl::Now();
    absl::Status status = task(*connection);
    if (!absl::IsUnavailable(status)) return status;
    {
      // The others lead to the same place, and a former primary would go on answering their reads.
      const absl::MutexLock lock(&mutex_);
      for (std::unique_ptr<RedisConnection>& other : idle_) other.reset();
    }
    // A silent server gets no second wait.
    if (absl::Now() - start >= options_.timeout) return status;
  }
  UOPD_ASSIGN_OR_RETURN(connection, Connect());
  return task(*connection);
}

absl::Status RedisClient::Run(Task task) {
  std::unique_ptr<RedisConnection> connection;
  {
    const absl::MutexLock lock(&mutex_);
    const auto any_idle = [this] { return !idle_.empty(); };
    if (!mutex_.AwaitWithTimeout(absl::Condition(&any_idle), options_.timeout)) {
      return absl::UnavailableError("every connection is busy");
    }
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  absl::Status status = RunAndReconnect(connection, task);
  if (absl::IsUnavailable(status)) connection.reset();
  const absl::MutexLock lock(&mutex_);
  idle_.push_back(std::move(connection));
  return status;
}

}  // namespace uopd
