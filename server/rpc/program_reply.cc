#include "server/rpc/program_reply.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/slice.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace uopd {
namespace {

using Output = google::protobuf::io::CodedOutputStream;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr size_t kMaxFieldHeaderBytes = 5 + 10;  // A tag and a length, as varints.

void AppendField(int number, const Blob& value, std::vector<grpc::Slice>& slices) {
  if (value == nullptr) return;
  uint8_t header[kMaxFieldHeaderBytes];
  uint8_t* end = Wire::WriteTagToArray(number, Wire::WIRETYPE_LENGTH_DELIMITED, header);
  end = Output::WriteVarint64ToArray(value->size(), end);
  slices.emplace_back(header, static_cast<size_t>(end - header));
  const auto release = [](void* blob) { delete static_cast<Blob*>(blob); };
  slices.emplace_back(const_cast<char*>(value->data()), value->size(), release, new Blob(value));
}

}  // namespace

grpc::ByteBuffer AsCompileResponse(const ServedProgram& served) {
  std::vector<grpc::Slice> slices = {grpc::Slice(served.details.SerializeAsString())};
  AppendField(v1::CompileResponse::kProgramFieldNumber, served.program, slices);
  AppendField(v1::CompileResponse::kSignatureFieldNumber, served.signature, slices);
  return {slices.data(), slices.size()};
}

grpc::ByteBuffer AsGetProgramResponse(const ServedProgram& served) {
  std::vector<grpc::Slice> slices;
  AppendField(v1::GetProgramResponse::kProgramFieldNumber, served.program, slices);
  AppendField(v1::GetProgramResponse::kSignatureFieldNumber, served.signature, slices);
  return {slices.data(), slices.size()};
}

grpc::ByteBuffer AsClaimTraceResponse(const Blob& trace) {
  v1::ClaimTraceResponse details;
  details.set_claimed(trace == nullptr);
  std::vector<grpc::Slice> slices = {grpc::Slice(details.SerializeAsString())};
  AppendField(v1::ClaimTraceResponse::kTraceFieldNumber, trace, slices);
  return {slices.data(), slices.size()};
}

}  // namespace uopd
