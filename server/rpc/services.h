#ifndef UOPD_SERVER_RPC_SERVICES_H_
#define UOPD_SERVER_RPC_SERVICES_H_

#include <cstdint>
#include <memory>

// The daemon's gRPC services. Each call in flight has a thread, so one that waits holds up no
// other; an open session has none. What they are given must outlive them.

namespace grpc {
class Service;
}  // namespace grpc

namespace uopd {

class Cache;
class CallGate;
class Dispatcher;
class History;
class LocalWorkers;
class Metrics;
class ProgramSource;
class TraceStore;
class Tuner;

std::unique_ptr<grpc::Service> MakeDaemonService(CallGate& gate, ProgramSource& programs,
                                                 TraceStore& traces, Dispatcher& dispatcher,
                                                 Tuner& tuner, const Metrics& metrics,
                                                 int64_t max_message_bytes);
std::unique_ptr<grpc::Service> MakeCacheAdminService(CallGate& gate, Cache& cache);
std::unique_ptr<grpc::Service> MakeWorkerPoolService(CallGate& gate, Dispatcher& dispatcher,
                                                     LocalWorkers& local_workers, History& history);

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_SERVICES_H_
