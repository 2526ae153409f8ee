#include "cache/redis_client.h"

#include <hiredis/hiredis.h>

#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int kConnections = 8;

RedisReply Convert(const redisReply& reply) {  // NOLINT(misc-no-recursion): hiredis bounds nesting.
  RedisReply converted;
  if (reply.type == REDIS_REPLY_INTEGER) converted.text = absl::StrCat(reply.integer);
  if (reply.str != nullptr) converted.text.emplace(reply.str, reply.len);
  for (size_t i = 0; i < reply.elements; ++i)
    converted.elements.push_back(Convert(*reply.element[i]));
  return converted;
}

absl::StatusOr<RedisReply> Send(redisContext& connection,
                                absl::Span<const absl::string_view> words) {
  std::vector<const char*> starts;
  std::vector<size_t> sizes;
  for (const absl::string_view word : words) {
    starts.push_back(word.data());
    sizes.push_back(word.size());
  }
  const std::unique_ptr<redisReply, void (*)(void*)> reply(
      static_cast<redisReply*>(redisCommandArgv(&connection, static_cast<int>(words.size()),
                                                starts.data(), sizes.data())),
      freeReplyObject);
  if (reply == nullptr) {
    return connection.err == REDIS_ERR_IO && errno == EAGAIN
               ? absl::DeadlineExceededError("no answer in time")
               : absl::UnavailableError(connection.errstr);
  }
  if (reply->type != REDIS_REPLY_ERROR) return Convert(*reply);
  const absl::string_view error(reply->str, reply->len);
  return absl::StartsWith(error, "NOAUTH") ? absl::UnavailableError(error)
                                           : absl::FailedPreconditionError(error);
}

}  // namespace

absl::StatusOr<RedisAddress> RedisAddress::Parse(absl::string_view url) {
  absl::Status malformed =
      absl::InvalidArgumentError("the shared cache must be redis://[USER@]HOST[:PORT][/DATABASE]");
  if (!absl::ConsumePrefix(&url, "redis://")) return malformed;
  RedisAddress address;
  if (const size_t at = url.rfind('@'); at != absl::string_view::npos) {
    address.user = std::string(url.substr(0, at));
    if (absl::StrContains(address.user, ':')) {
      return absl::InvalidArgumentError(
          "a password in the shared cache's URL would show in the process list; put it in a file");
    }
    url.remove_prefix(at + 1);
  }
  auto [host, database] =
      std::pair<absl::string_view, absl::string_view>(absl::StrSplit(url, absl::MaxSplits('/', 1)));
  if (!database.empty() && !absl::SimpleAtoi(database, &address.database)) return malformed;
  if (const size_t colon = host.rfind(':');
      colon != absl::string_view::npos && !absl::EndsWith(host, "]")) {
    if (!absl::SimpleAtoi(host.substr(colon + 1), &address.port)) return malformed;
    host = host.substr(0, colon);
  }
  address.host = std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  if (address.host.empty() || address.port < 1 || address.port > 65535) return malformed;
  return address;
}

RedisClient::RedisClient(RedisAddress address, std::string password, absl::Duration timeout)
    : address_(std::move(address)), password_(std::move(password)), timeout_(timeout) {
  for (int i = 0; i < kConnections; ++i) idle_.emplace_back(nullptr, redisFree);
}

absl::StatusOr<RedisClient::Connection> RedisClient::Connect() const {
  const timeval timeout = absl::ToTimeval(timeout_);
  Connection connection(redisConnectWithTimeout(address_.host.c_str(), address_.port, timeout),
                        redisFree);
  if (connection == nullptr) return absl::UnavailableError("out of memory");
  if (connection->err != 0 || redisSetTimeout(connection.get(), timeout) != REDIS_OK) {
    return absl::UnavailableError(connection->errstr);
  }
  if (!password_.empty()) {
    const absl::Status status =
        (address_.user.empty() ? Send(*connection, {"AUTH", password_})
                               : Send(*connection, {"AUTH", address_.user, password_}))
            .status();
    // The server's own words may quote the command.
    if (absl::IsFailedPrecondition(status)) return absl::UnavailableError("password refused");
    UOPD_RETURN_IF_ERROR(status);
  }
  if (address_.database != 0) {
    const auto selected = Send(*connection, {"SELECT", absl::StrCat(address_.database)});
    if (!selected.ok()) return absl::UnavailableError(selected.status().message());
  }
  return connection;
}

absl::StatusOr<RedisReply> RedisClient::SendAndReconnect(
    Connection& connection, absl::Span<const absl::string_view> words) const {
  if (connection != nullptr) {
    // The server may have restarted, or closed the connection for being idle.
    absl::StatusOr<RedisReply> reply = Send(*connection, words);
    if (!absl::IsUnavailable(reply.status())) return reply;
  }
  UOPD_ASSIGN_OR_RETURN(connection, Connect());
  return Send(*connection, words);
}

absl::StatusOr<RedisReply> RedisClient::Command(absl::Span<const absl::string_view> words) {
  Connection connection(nullptr, redisFree);
  {
    const absl::MutexLock lock(&mutex_);
    const auto any_idle = [this] { return !idle_.empty(); };
    if (!mutex_.AwaitWithTimeout(absl::Condition(&any_idle), timeout_)) {
      return absl::UnavailableError("every connection is busy");
    }
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  absl::StatusOr<RedisReply> reply = SendAndReconnect(connection, words);
  if (!reply.ok() && !absl::IsFailedPrecondition(reply.status())) {
    connection.reset();
    reply = absl::UnavailableError(reply.status().message());
  }
  const absl::MutexLock lock(&mutex_);
  idle_.push_back(std::move(connection));
  return reply;
}

}  // namespace uopd
