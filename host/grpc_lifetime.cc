#include "host/grpc_lifetime.h"

#include <memory>

#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace uopd {

void KeepGrpcRunning() {
  // Nothing is called on it, so it never connects.
  [[maybe_unused]] static const auto* const idle = new std::shared_ptr<grpc::Channel>(
      grpc::CreateChannel("unix:/dev/null", grpc::InsecureChannelCredentials()));
}

}  // namespace uopd
