#include "cache/redis_address.h"

#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace uopd {
namespace {

constexpr int kRedisPort = 6379;
constexpr int kSentinelPort = 26379;

using Halves = std::pair<absl::string_view, absl::string_view>;

std::optional<RedisAddress::Server> ParseServer(absl::string_view text, int port) {
  if (const size_t colon = text.rfind(':');
      colon != absl::string_view::npos && !absl::EndsWith(text, "]")) {
    if (!absl::SimpleAtoi(text.substr(colon + 1), &port)) return std::nullopt;
    text = text.substr(0, colon);
  }
  text = absl::StripSuffix(absl::StripPrefix(text, "["), "]");
  if (text.empty() || text.find_first_of(" ?") != text.npos || port < 1 || port > 65535) {
    return std::nullopt;
  }
  return RedisAddress::Server{std::string(text), port};
}

}  // namespace

absl::StatusOr<RedisAddress> RedisAddress::Parse(absl::string_view url) {
  absl::Status malformed = absl::InvalidArgumentError(
      "the shared cache must be redis[s]://[USER@]HOSTS[/DATABASE], "
      "redis[s]+sentinel://[USER@]HOSTS/NAME[/DATABASE] or redis[s]+cluster://[USER@]HOSTS, "
      "where HOSTS is HOST[:PORT], or several with commas between");
  RedisAddress address;
  if (!absl::ConsumePrefix(&url, "redis")) return malformed;
  address.has_tls = absl::ConsumePrefix(&url, "s");
  if (absl::ConsumePrefix(&url, "+sentinel")) {
    address.topology = Topology::kSentinel;
  } else if (absl::ConsumePrefix(&url, "+cluster")) {
    address.topology = Topology::kCluster;
  }
  if (!absl::ConsumePrefix(&url, "://")) return malformed;

  if (const size_t at = url.rfind('@'); at != absl::string_view::npos) {
    address.user = std::string(url.substr(0, at));
    if (absl::StrContains(address.user, ':')) {
      return absl::InvalidArgumentError(
          "a password in the shared cache's URL would show in the process list; put it in a file");
    }
    url.remove_prefix(at + 1);
  }

  const bool is_sentinel = address.topology == Topology::kSentinel;
  auto [hosts, path] = Halves(absl::StrSplit(url, absl::MaxSplits('/', 1)));
  for (const absl::string_view host : absl::StrSplit(hosts, ',')) {
    std::optional<Server> server = ParseServer(host, is_sentinel ? kSentinelPort : kRedisPort);
    if (!server) return malformed;
    address.servers.push_back(*std::move(server));
  }
  if (is_sentinel) {
    const auto [name, rest] = Halves(absl::StrSplit(path, absl::MaxSplits('/', 1)));
    if (name.empty()) return malformed;
    address.primary_name = std::string(name);
    path = rest;
  }
  if (!path.empty() && !absl::SimpleAtoi(path, &address.database)) return malformed;
  if (address.topology == Topology::kCluster && address.database != 0) return malformed;
  return address;
}

}  // namespace uopd
