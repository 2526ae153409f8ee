#ifndef UOPD_SERVER_RPC_PROGRAM_REPLY_H_
#define UOPD_SERVER_RPC_PROGRAM_REPLY_H_

#include <grpcpp/support/byte_buffer.h>

#include "server/compile/program_source.h"

// Responses in the wire format, whose program, signature or trace is the cache's own bytes. A hit
// then copies them only into its socket, and a thousand replies in flight share one copy.

namespace uopd {

grpc::ByteBuffer AsCompileResponse(const ServedProgram& served);
grpc::ByteBuffer AsGetProgramResponse(const ServedProgram& served);
grpc::ByteBuffer AsClaimTraceResponse(const Blob& trace);  // Says "claimed" if it is null.

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_PROGRAM_REPLY_H_
