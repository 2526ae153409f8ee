#ifndef UOPD_SERVER_RPC_SESSION_STREAM_H_
#define UOPD_SERVER_RPC_SESSION_STREAM_H_

#include <cstdint>

#include "uopd/v1/daemon.grpc.pb.h"

namespace uopd {

class CallGate;
class CallQueue;
class Dispatcher;

using DaemonServiceBase = v1::Daemon::WithAsyncMethod_OpenSession<v1::Daemon::Service>;

// What the OpenSession call uses. All of it must outlive the server.
struct SessionHost {
  DaemonServiceBase& service;
  CallQueue& queue;
  CallGate& gate;
  Dispatcher& dispatcher;
  uint64_t max_chunk_bytes;
};

// Serves OpenSession until the server shuts down, and returns at once. An open session holds no
// thread and is never polled: it ends when gRPC reports that the call is over, or the dispatcher
// that the worker is lost.
void AcceptSessions(const SessionHost& host);

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_SESSION_STREAM_H_
