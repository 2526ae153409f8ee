#ifndef UOPD_HOST_GRPC_LIFETIME_H_
#define UOPD_HOST_GRPC_LIFETIME_H_

namespace uopd {

// Call before making a channel that may be short-lived. gRPC 1.51 takes its poller down with the
// last channel, and can abort the process if the poller's thread has yet to start.
void KeepGrpcRunning();

}  // namespace uopd

#endif  // UOPD_HOST_GRPC_LIFETIME_H_
