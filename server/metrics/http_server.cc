#include "server/metrics/http_server.h"

#include <civetweb.h>

#include "absl/strings/str_cat.h"

namespace uopd {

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
