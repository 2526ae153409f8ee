#include "cache/redis_connection.h"

#include <valkey/cluster.h>
#include <valkey/valkey.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cache/entry.h"
#include "cache/redis_tls.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using Server = RedisAddress::Server;
using Topology = RedisAddress::Topology;
using Words = absl::Span<const absl::string_view>;

constexpr size_t kCommandsInFlight = 1000;

// The errors by which a server says that it serves no command of ours, or no write.
constexpr absl::string_view kNotServing[] = {"NOAUTH", "READONLY", "MASTERDOWN", "LOADING",
                                             "UNBLOCKED"};

// NOLINTNEXTLINE(misc-no-recursion): libvalkey bounds nesting.
RedisReply Convert(const valkeyReply& reply) {
  RedisReply converted;
  if (reply.type == VALKEY_REPLY_INTEGER) converted.text = absl::StrCat(reply.integer);
  if (reply.str != nullptr) converted.text.emplace(reply.str, reply.len);
  for (size_t i = 0; i < reply.elements; ++i) {
    converted.elements.push_back(Convert(*reply.element[i]));
  }
  return converted;
}

absl::Status ErrorOf(absl::string_view error) {
  for (const absl::string_view code : {"MOVED ", "CLUSTERDOWN ", "CROSSSLOT "}) {
    // A connection to a whole cluster never returns these.
    if (absl::StartsWith(error, code)) {
      return absl::UnavailableError("it is a cluster's node; use redis[s]+cluster://");
    }
  }
  const auto has = [&](absl::string_view code) { return absl::StartsWith(error, code); };
  return std::ranges::any_of(kNotServing, has) ? absl::UnavailableError(error)
                                               : absl::FailedPreconditionError(error);
}

absl::Status Broken(const char* why) {
  return absl::UnavailableError(
      absl::StrReplaceAll(why, {{"Resource temporarily unavailable", "no answer in time"},
                                {"too many cluster retries", "the cluster is down"}}));
}

// Frees the valkeyReply.
absl::StatusOr<RedisReply> Take(void* raw) {
  const std::unique_ptr<valkeyReply, void (*)(void*)> reply(static_cast<valkeyReply*>(raw),
                                                            freeReplyObject);
  if (reply->type == VALKEY_REPLY_ERROR) return ErrorOf({reply->str, reply->len});
  return Convert(*reply);
}

// `send` is valkeyCommandArgv or its twin for clusters.
template <typename Context>
absl::StatusOr<RedisReply> SendWith(void* (*send)(Context*, int, const char**, const size_t*),
                                    Context& context, Words words) {
  std::vector<const char*> starts;
  std::vector<size_t> sizes;
  for (const absl::string_view word : words) {
    starts.push_back(word.data());
    sizes.push_back(word.size());
  }
  void* reply = send(&context, static_cast<int>(words.size()), starts.data(), sizes.data());
  return reply == nullptr ? Broken(context.errstr) : Take(reply);
}

absl::StatusOr<RedisReply> Send(valkeyContext& context, Words words) {
  return SendWith(valkeyCommandArgv, context, words);
}

absl::StatusOr<std::shared_ptr<valkeyContext>> Dial(const RedisOptions& options,
                                                    const Server& server, const std::string& user,
                                                    const std::string& password) {
  const timeval timeout = absl::ToTimeval(options.timeout);
  valkeyOptions settings = {.connect_timeout = &timeout, .command_timeout = &timeout};
  VALKEY_OPTIONS_SET_TCP(&settings, server.host.c_str(), server.port);
  std::shared_ptr<valkeyContext> context(valkeyConnectWithOptions(&settings), valkeyFree);
  if (context == nullptr) return absl::UnavailableError("out of memory");
  if (context->err != 0 || (options.tls && !options.tls->Start(*context))) {
    return absl::UnavailableError(context->errstr);
  }
  if (password.empty()) return context;
  const absl::Status status =
      (user.empty() ? Send(*context, {"AUTH", password}) : Send(*context, {"AUTH", user, password}))
          .status();
  // The server's own words may quote the command.
  if (absl::IsFailedPrecondition(status)) return absl::UnavailableError("password refused");
  UOPD_RETURN_IF_ERROR(status);
  return context;
}

absl::StatusOr<Server> AskSentinel(const RedisOptions& options, const Server& sentinel) {
  const std::string& name = options.address.primary_name;
  UOPD_ASSIGN_OR_RETURN(const auto context, Dial(options, sentinel, "", options.sentinel_password));
  UOPD_ASSIGN_OR_RETURN(const RedisReply reply,
                        Send(*context, {"SENTINEL", "GET-MASTER-ADDR-BY-NAME", name}));
  Server primary;
  if (reply.elements.size() != 2 ||
      !absl::SimpleAtoi(reply.elements[1].text.value_or(""), &primary.port)) {
    return absl::UnavailableError(absl::StrCat("the Sentinel knows no primary named ", name));
  }
  primary.host = reply.elements[0].text.value_or("");
  return primary;
}

absl::StatusOr<std::shared_ptr<valkeyContext>> DialPrimary(const RedisOptions& options,
                                                           Server server) {
  const RedisAddress& address = options.address;
  if (address.topology == Topology::kSentinel) {
    UOPD_ASSIGN_OR_RETURN(server, AskSentinel(options, server));
  }
  UOPD_ASSIGN_OR_RETURN(auto context, Dial(options, server, address.user, options.password));
  if (address.database != 0) {
    UOPD_RETURN_IF_ERROR(Send(*context, {"SELECT", absl::StrCat(address.database)}).status());
  }
  return context;
}

absl::StatusOr<std::shared_ptr<valkeyClusterContext>> DialCluster(const RedisOptions& options,
                                                                  const Server& server) {
  const timeval timeout = absl::ToTimeval(options.timeout);
  const std::string node = absl::StrCat(server.host, ":", server.port);
  const auto unless_empty = [](const std::string& text) {
    return text.empty() ? nullptr : text.c_str();
  };
  const valkeyClusterOptions settings = {
      .initial_nodes = node.c_str(),
      .connect_timeout = &timeout,
      .command_timeout = &timeout,
      .username = unless_empty(options.address.user),
      .password = unless_empty(options.password),
      // libvalkey only passes this pointer on to the function.
      .tls = const_cast<RedisTls*>(options.tls.get()),
      .tls_init_fn =
          [](valkeyContext* context, valkeyTLSContext* tls) {
            return reinterpret_cast<const RedisTls*>(tls)->Start(*context) ? VALKEY_OK : VALKEY_ERR;
          },
  };
  std::shared_ptr<valkeyClusterContext> cluster(valkeyClusterConnectWithOptions(&settings),
                                                valkeyClusterFree);
  if (cluster == nullptr) return absl::UnavailableError("out of memory");
  if (cluster->err == 0) return cluster;
  // The server's own words may quote the password.
  const absl::string_view error = cluster->errstr;
  const bool is_password = absl::StrContains(error, "AUTH") || absl::StartsWith(error, "WRONGPASS");
  return absl::UnavailableError(is_password ? "password refused" : error);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RedisConnection>> RedisConnection::Open(const RedisOptions& options,
                                                                       const Server& server) {
  auto connection = std::make_unique<RedisConnection>();
  if (options.address.topology == Topology::kCluster) {
    UOPD_ASSIGN_OR_RETURN(connection->cluster_, DialCluster(options, server));
  } else {
    UOPD_ASSIGN_OR_RETURN(connection->server_, DialPrimary(options, server));
  }
  UOPD_RETURN_IF_ERROR(connection->Probe());
  return connection;
}

absl::StatusOr<RedisReply> RedisConnection::Command(Words words) {
  return cluster_ ? SendWith(valkeyClusterCommandArgv, *cluster_, words) : Send(*server_, words);
}

absl::StatusOr<std::vector<absl::StatusOr<RedisReply>>> RedisConnection::Pipeline(
    absl::string_view command, absl::Span<const std::string> keys) {
  const char* const why = cluster_ ? cluster_->errstr : server_->errstr;
  for (const std::string& key : keys) {
    const char* starts[] = {command.data(), key.data()};
    const size_t sizes[] = {command.size(), key.size()};
    const int outcome = cluster_ ? valkeyClusterAppendCommandArgv(cluster_.get(), 2, starts, sizes)
                                 : valkeyAppendCommandArgv(server_.get(), 2, starts, sizes);
    if (outcome != VALKEY_OK) return Broken(why);
  }
  std::vector<absl::StatusOr<RedisReply>> replies;
  while (replies.size() < keys.size()) {
    void* reply = nullptr;
    const int outcome = cluster_ ? valkeyClusterGetReply(cluster_.get(), &reply)
                                 : valkeyGetReply(server_.get(), &reply);
    if (outcome != VALKEY_OK || reply == nullptr) return Broken(why);
    replies.push_back(Take(reply));
  }
  if (cluster_) valkeyClusterReset(cluster_.get());  // Reloads the slots if one has moved.
  return replies;
}

absl::StatusOr<std::vector<RedisReply>> RedisConnection::ForEachKey(
    absl::string_view command, absl::Span<const std::string> keys) {
  std::vector<RedisReply> replies;
  while (replies.size() < keys.size()) {
    UOPD_ASSIGN_OR_RETURN(auto batch,
                          Pipeline(command, keys.subspan(replies.size(), kCommandsInFlight)));
    for (absl::StatusOr<RedisReply>& reply : batch) {
      // A single command follows a slot that has moved or is moving.
      if (!reply.ok() && cluster_) reply = Command({command, keys[replies.size()]});
      UOPD_RETURN_IF_ERROR(reply.status());
      replies.push_back(*std::move(reply));
    }
  }
  return replies;
}

absl::StatusOr<std::vector<valkeyContext*>> RedisConnection::Primaries() {
  if (!cluster_) return std::vector{server_.get()};
  std::vector<valkeyContext*> primaries;
  valkeyClusterNodeIterator nodes;
  valkeyClusterInitNodeIterator(&nodes, cluster_.get());
  while (valkeyClusterNode* node = valkeyClusterNodeNext(&nodes)) {
    valkeyContext* context = valkeyClusterGetValkeyContext(cluster_.get(), node);
    if (context == nullptr) {
      return absl::UnavailableError(absl::StrCat("node ", node->addr, ": ", cluster_->errstr));
    }
    primaries.push_back(context);
  }
  return primaries;
}

absl::StatusOr<std::vector<std::string>> RedisConnection::Scan(absl::string_view pattern) {
  if (cluster_ && valkeyClusterUpdateSlotmap(cluster_.get()) != VALKEY_OK) {
    return absl::UnavailableError(cluster_->errstr);
  }
  UOPD_ASSIGN_OR_RETURN(const std::vector<valkeyContext*> primaries, Primaries());
  std::vector<std::string> keys;
  for (valkeyContext* primary : primaries) {
    std::string cursor = "0";
    do {
      UOPD_ASSIGN_OR_RETURN(RedisReply page,
                            Send(*primary, {"SCAN", cursor, "MATCH", pattern, "COUNT", "1000"}));
      if (page.elements.size() != 2) return absl::UnavailableError("malformed reply to SCAN");
      for (RedisReply& key : page.elements[1].elements) {
        if (key.text) keys.push_back(*std::move(key.text));
      }
      cursor = page.elements[0].text.value_or("0");
    } while (cursor != "0");
  }
  return keys;
}

absl::Status RedisConnection::Probe() {
  // A replica refuses to delete even a key that does not exist, and a full primary does not.
  // Keys in two slots expose a cluster's node, which would otherwise serve only a share of them.
  const std::string key = absl::StrCat("uopd:", kCacheFormat, ":probe");
  absl::Status status =
      (cluster_ ? Command({"UNLINK", key}) : Command({"UNLINK", key + "{a}", key + "{b}"}))
          .status();
  // An account that may not purge can still share entries.
  if (!status.ok() && !absl::StartsWith(status.message(), "NOPERM")) {
    return absl::UnavailableError(status.message());
  }
  if (!cluster_) return absl::OkStatus();
  UOPD_ASSIGN_OR_RETURN(const std::vector<valkeyContext*> primaries, Primaries());
  for (valkeyContext* primary : primaries) {
    status = Send(*primary, {"PING"}).status();
    if (absl::IsUnavailable(status)) return status;
  }
  return absl::OkStatus();
}

}  // namespace uopd
