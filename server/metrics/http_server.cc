#include "server/metrics/http_server.h"

#include <civetweb.h>

#include <filesystem>
#include <optional>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "host/endpoint.h"
#include "host/socket_owner.h"
#include "host/users.h"

namespace uopd {
namespace {

// CivetWeb keeps a request's socket to itself, so this judges every socket that has its ports.
bool IsFromOwnUser(const mg_request_info& request) {
  const auto remote = Resolve(request.remote_addr, request.remote_port);
  if (!remote.ok() || !remote->front().is_loopback()) return false;
  bool found = false;
  std::error_code error;
  for (std::filesystem::directory_iterator it("/proc/self/fd", error), end; it != end;
       it.increment(error)) {
    int socket = 0;
    if (!absl::SimpleAtoi(it->path().filename().string(), &socket) ||
        Endpoint::OfPeer(socket) != remote->front() ||
        Endpoint::OfSocket(socket).value_or(Endpoint()).port != request.server_port) {
      continue;
    }
    const std::optional<uid_t> user = PeerUser(socket);
    if (!user || !IsOwnUser(*user)) return false;
    found = true;
  }
  return found;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address,
                                                              Pages pages) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(pages)));
  const char* options[] = {"listening_ports",    address.c_str(), "num_threads", "4",
                           "request_timeout_ms", "5000",          nullptr};
  const mg_callbacks callbacks = {.begin_request = Answer};
  mg_init_library(0);
  server->context_ = mg_start(&callbacks, server.get(), options);
  if (server->context_ == nullptr) return absl::UnavailableError("cannot serve HTTP on " + address);
  return server;
}

HttpServer::~HttpServer() {
  if (context_ != nullptr) mg_stop(context_);
}

int HttpServer::port() const {
  mg_server_port listening = {};
  mg_get_server_ports(context_, 1, &listening);
  return listening.port;
}

int HttpServer::Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const Pages& pages = static_cast<const HttpServer*>(request.user_data)->pages_;
  const auto page = pages.find(request.local_uri == nullptr ? "" : request.local_uri);
  if (page == pages.end() || absl::string_view(request.request_method) != "GET") {
    const int code = page == pages.end() ? 404 : 405;
    mg_send_http_error(connection, code, "%s", "GET / or /metrics");
    return code;
  }
  if (!page->second.is_public && !IsFromOwnUser(request)) {
    mg_send_http_error(connection, 403, "%s",
                       "Without --public_status_page, only the daemon's own user sees this page.");
    return 403;
  }
  const std::string body = page->second.make();
  const std::string response =
      absl::StrCat("HTTP/1.1 200 OK\r\nContent-Type: ", page->second.media_type,
                   "; charset=utf-8\r\nContent-Length: ", body.size(),
                   "\r\nContent-Security-Policy: default-src 'none'; style-src 'unsafe-inline'"
                   "\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
                   body);
  mg_write(connection, response.data(), response.size());
  return 200;
}

}  // namespace uopd
