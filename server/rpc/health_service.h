#ifndef UOPD_SERVER_RPC_HEALTH_SERVICE_H_
#define UOPD_SERVER_RPC_HEALTH_SERVICE_H_

#include <grpcpp/impl/service_type.h>

#include "absl/synchronization/notification.h"

namespace uopd {

// gRPC's standard health service, answering for the whole daemon whatever service is asked about.
// Anyone may call Check, so it never reads a request: gRPC buffers a whole message before it looks
// at its size.
class HealthService final : public grpc::Service {
 public:
  static constexpr char kCheck[] = "/grpc.health.v1.Health/Check";

  HealthService();

  // At most once.
  void ReportNotServing() { draining_.Notify(); }

 private:
  absl::Notification draining_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_HEALTH_SERVICE_H_
