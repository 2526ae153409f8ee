#include "server/rpc/health_service.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>

#include "absl/time/time.h"
#include "grpc/health/v1/health.pb.h"

namespace uopd {
namespace {

using Request = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;
using Stream = grpc::ServerReaderWriter<Response, Request>;

constexpr absl::Duration kCancelPoll = absl::Milliseconds(250);

Response Answer(bool is_draining) {
  Response response;
  response.set_status(is_draining ? Response::NOT_SERVING : Response::SERVING);
  return response;
}

}  // namespace

HealthService::HealthService() {
  // gRPC leaves reading to the handler only in a streaming method. The wire format is the same.
  const auto add = [this](const char* path, auto handle) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        path, grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<HealthService, Request, Response>(handle, this)));
  };
  add(kCheck, [](HealthService* self, grpc::ServerContext* /*context*/, Stream* stream) {
    stream->WriteLast(Answer(self->draining_.HasBeenNotified()), {});
    return grpc::Status::OK;
  });
  add("/grpc.health.v1.Health/Watch",
      [](HealthService* self, grpc::ServerContext* context, Stream* stream) {
        if (!self->draining_.HasBeenNotified()) stream->Write(Answer(false));
        while (!self->draining_.WaitForNotificationWithTimeout(kCancelPoll)) {
          if (context->IsCancelled()) return grpc::Status::CANCELLED;
        }
        stream->Write(Answer(true));
        return grpc::Status::OK;
      });
}

}  // namespace uopd
