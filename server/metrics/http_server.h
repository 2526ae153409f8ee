#ifndef UOPD_SERVER_METRICS_HTTP_SERVER_H_
#define UOPD_SERVER_METRICS_HTTP_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

struct mg_connection;
struct mg_context;

namespace uopd {

// Serves a few read-only pages, each made when it is asked for, from threads of its own.
class HttpServer {
 public:
  struct Page {
    std::string media_type;
    std::function<std::string()> make;
    bool is_public = false;  // If not, only this process's user gets it, over loopback.
  };
  using Pages = std::map<std::string, Page>;  // By path.

  // `address` is IP:PORT.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address, Pages pages);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  int port() const;

 private:
  explicit HttpServer(Pages pages) : pages_(std::move(pages)) {}

  static int Answer(mg_connection* connection);

  const Pages pages_;
  mg_context* context_ = nullptr;
};

}  // namespace uopd

#endif  // UOPD_SERVER_METRICS_HTTP_SERVER_H_
