#ifndef UOPD_CLIENT_CPP_SESSION_INTERNAL_H_
#define UOPD_CLIENT_CPP_SESSION_INTERNAL_H_

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/connection.h"
#include "client/cpp/session.h"

// The two kinds of session, and what they share.

namespace uopd::client {

absl::StatusOr<std::unique_ptr<Session>> OpenLocalSession(std::shared_ptr<Connection> connection,
                                                          const SessionOptions& options);
absl::StatusOr<std::unique_ptr<Session>> OpenWorkerSession(Connection& connection,
                                                           const SessionOptions& options);

inline absl::Status CheckRange(const Buffer& buffer, int64_t offset, int64_t size) {
  if (offset >= 0 && size >= 0 && offset <= buffer.size() - size) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(size, " bytes from offset ", offset,
                                            " don't lie within a buffer of ", buffer.size()));
}

// The size of a non-null argument, if it lies within its buffer.
inline absl::StatusOr<int64_t> SizeOf(const Argument& argument, size_t position) {
  const bool to_end = argument.size == Argument::kToEnd && argument.offset >= 0;
  const int64_t size = to_end ? argument.buffer->size() - argument.offset : argument.size;
  const absl::Status status = CheckRange(*argument.buffer, argument.offset, size);
  if (status.ok()) return size;
  return absl::InvalidArgumentError(absl::StrCat("argument ", position, ": ", status.message()));
}

inline absl::Status ForeignBuffer(size_t position) {
  return absl::InvalidArgumentError(
      absl::StrCat("argument ", position, " is a buffer of another session"));
}

// For `connection`, a Connection or a Link.
template <typename Caller>
absl::StatusOr<v1::CompileResponse> FetchProgram(Caller& connection, const Key& key) {
  v1::GetProgramRequest request;
  request.set_key(std::string(key.bytes()));
  UOPD_ASSIGN_OR_RETURN(v1::GetProgramResponse found,
                        connection.Call(&v1::Daemon::Stub::GetProgram, request));
  v1::CompileResponse program;
  program.set_key(request.key());
  *program.mutable_program() = std::move(*found.mutable_program());
  *program.mutable_signature() = std::move(*found.mutable_signature());
  return program;
}

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_SESSION_INTERNAL_H_
