#include "client/cpp/cache_admin.h"

#include "client/cpp/connection.h"
#include "uopd/v1/cache_admin.grpc.pb.h"

namespace uopd::client {
namespace {

using Stub = v1::CacheAdmin::Stub;

template <typename Request, typename Response>
absl::StatusOr<Response> Call(const Link& link,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              const Request& request) {
  Response response;
  Stub stub(link.channel);
  UOPD_RETURN_IF_ERROR(FromGrpc((stub.*method)(link.NewContext().get(), request, &response)));
  return response;
}

// Ends a streaming call. `ours` is how this side fared; an error there cancels the call.
template <typename Stream>
absl::Status Finish(grpc::ClientContext& context, Stream& stream, absl::Status ours) {
  if (!ours.ok()) context.TryCancel();
  ours.Update(FromGrpc(stream.Finish()));
  return ours;
}

}  // namespace

absl::StatusOr<CacheAdmin> CacheAdmin::Open(const Client& client) {
  UOPD_ASSIGN_OR_RETURN(std::shared_ptr<const Link> link, client.connection_->Reach());
  return CacheAdmin(std::move(link));
}

absl::StatusOr<std::vector<v1::CacheEntry>> CacheAdmin::List() const {
  Stub stub(link_->channel);
  const auto context = link_->NewContext();
  const auto stream = stub.ListEntries(context.get(), {});
  std::vector<v1::CacheEntry> entries;
  for (v1::ListEntriesResponse batch; stream->Read(&batch);) {
    entries.insert(entries.end(), batch.entries().begin(), batch.entries().end());
  }
  UOPD_RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  return entries;
}

absl::StatusOr<v1::ShowEntryResponse> CacheAdmin::Show(const std::string& key_prefix) const {
  v1::ShowEntryRequest request;
  request.set_key_prefix(key_prefix);
  return Call(*link_, &Stub::ShowEntry, request);
}

absl::Status CacheAdmin::Export(const ChunkSink& archive) const {
  Stub stub(link_->channel);
  const auto context = link_->NewContext();
  const auto stream = stub.Export(context.get(), {});
  absl::Status status;
  for (v1::ArchiveChunk chunk; status.ok() && stream->Read(&chunk);) status = archive(chunk.data());
  return Finish(*context, *stream, status);
}

absl::StatusOr<v1::ImportResponse> CacheAdmin::Import(const ChunkSource& archive) const {
  Stub stub(link_->channel);
  const auto context = link_->NewContext();
  v1::ImportResponse response;
  const auto stream = stub.Import(context.get(), &response);
  bool ended_by_daemon = false;
  const absl::Status status = archive([&](absl::string_view bytes) {
    v1::ArchiveChunk chunk;
    chunk.set_data(bytes.data(), bytes.size());
    ended_by_daemon = !stream->Write(chunk);
    return ended_by_daemon ? absl::CancelledError() : absl::OkStatus();
  });
  if (status.ok()) stream->WritesDone();
  UOPD_RETURN_IF_ERROR(Finish(*context, *stream, ended_by_daemon ? absl::OkStatus() : status));
  return response;
}

absl::StatusOr<v1::PurgeResponse> CacheAdmin::Purge(const v1::PurgeRequest& request) const {
  return Call(*link_, &Stub::Purge, request);
}

absl::StatusOr<v1::VerifyResponse> CacheAdmin::Verify() const {
  return Call(*link_, &Stub::Verify, v1::VerifyRequest());
}

}  // namespace uopd::client
