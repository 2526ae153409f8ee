#include <glog/logging.h>

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cache/archive.h"
#include "cache/cache.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "server/compile/program_source.h"
#include "server/rpc/call_gate.h"
#include "server/rpc/services.h"
#include "uopd/v1/cache_admin.grpc.pb.h"

namespace uopd {
namespace {

using Context = grpc::ServerContext;

constexpr int kEntriesPerBatch = 4096;
constexpr size_t kChunkBytes = 512 << 10;

void Describe(const EntryInfo& info, v1::CacheEntry& entry) {
  entry.set_key(std::string(info.key.bytes()));
  entry.set_kind(static_cast<v1::CacheEntry::Kind>(info.kind));
  entry.set_bytes(info.bytes);
  entry.set_last_used_unix_seconds(absl::ToUnixSeconds(info.last_used));
}

void Describe(const Kernel& kernel, v1::KernelSummary& summary) {
  summary.set_key(std::string(kernel.key.bytes()));
  summary.set_name(kernel.name);
  summary.set_code_bytes(kernel.code.size());
  summary.set_tasks(kernel.tasks);
  summary.set_flops(kernel.flops);
  summary.set_bytes_accessed(kernel.bytes_accessed);
}

absl::Status DescribeContents(const Entry& entry, v1::ShowEntryResponse& response) {
  if (entry.kind == EntryKind::kTuning || entry.kind == EntryKind::kTrace) return absl::OkStatus();
  if (entry.kind == EntryKind::kKernel) {
    UOPD_ASSIGN_OR_RETURN(const Kernel kernel, DeserializeKernel(entry.payload));
    Describe(kernel, *response.add_kernels());
    return absl::OkStatus();
  }
  UOPD_ASSIGN_OR_RETURN(const Program program, DeserializeProgram(entry.payload));
  *response.mutable_signature() = SignatureOf(program);
  for (const Kernel& kernel : program.kernels) Describe(kernel, *response.add_kernels());
  return absl::OkStatus();
}

absl::StatusOr<EntryInfo> FindByPrefix(const std::vector<EntryInfo>& infos,
                                       absl::string_view text) {
  const std::string prefix = absl::AsciiStrToLower(text);
  if (prefix.empty() || !std::ranges::all_of(prefix, absl::ascii_isxdigit)) {
    return absl::InvalidArgumentError(absl::StrCat("'", text, "' is not a key in hexadecimal"));
  }
  std::vector<EntryInfo> found;
  for (const EntryInfo& info : infos) {
    if (absl::StartsWith(info.key.Hex(), prefix)) found.push_back(info);
  }
  if (found.size() == 1) return found[0];
  if (found.empty()) return absl::NotFoundError("no entry's key starts with " + prefix);
  return absl::InvalidArgumentError(
      absl::StrCat(found.size(), " keys start with ", prefix, "; give more digits"));
}

class CacheAdminService final : public v1::CacheAdmin::Service {
 public:
  CacheAdminService(CallGate& gate, Cache& cache) : gate_(gate), cache_(cache) {}

  grpc::Status ListEntries(Context* context, const v1::ListEntriesRequest* /*request*/,
                           grpc::ServerWriter<v1::ListEntriesResponse>* writer) override {
    return gate_.Serve(*context, {"ListEntries", Role::kAdmin}, [&](const AdmittedCall&) {
      const std::vector<EntryInfo> infos = cache_.disk().List();
      v1::ListEntriesResponse batch;
      for (const EntryInfo& info : infos) {
        Describe(info, *batch.add_entries());
        if (batch.entries_size() < kEntriesPerBatch && &info != &infos.back()) continue;
        if (!writer->Write(batch)) return GaveUpError();
        batch.Clear();
      }
      return absl::OkStatus();
    });
  }

  grpc::Status ShowEntry(Context* context, const v1::ShowEntryRequest* request,
                         v1::ShowEntryResponse* response) override {
    return gate_.Serve(
        *context, {"ShowEntry", Role::kAdmin}, [&](const AdmittedCall&) -> absl::Status {
          UOPD_ASSIGN_OR_RETURN(const EntryInfo info,
                                FindByPrefix(cache_.disk().List(), request->key_prefix()));
          const std::optional<Entry> entry = cache_.disk().Read(info.key);
          if (!entry) return absl::NotFoundError("the entry was damaged, or has just been evicted");
          Describe(info, *response->mutable_entry());
          return DescribeContents(*entry, *response);
        });
  }

  grpc::Status Export(Context* context, const v1::ExportRequest* /*request*/,
                      grpc::ServerWriter<v1::ArchiveChunk>* writer) override {
    return gate_.Serve(*context, {"Export", Role::kAdmin}, [&](const AdmittedCall&) {
      return WriteArchive(*writer) ? absl::OkStatus() : GaveUpError();
    });
  }

  grpc::Status Import(Context* context, grpc::ServerReader<v1::ArchiveChunk>* reader,
                      v1::ImportResponse* response) override {
    const auto import = [&](const Entry& entry) -> absl::Status {
      UOPD_ASSIGN_OR_RETURN(const bool is_new, cache_.Import(entry));
      response->set_imported(response->imported() + is_new);
      response->set_already_present(response->already_present() + !is_new);
      return absl::OkStatus();
    };
    return gate_.Serve(*context, {"Import", Role::kAdmin}, [&](const AdmittedCall& call) {
      ArchiveReader archive;
      for (v1::ArchiveChunk chunk; reader->Read(&chunk);) {
        UOPD_RETURN_IF_ERROR(archive.Feed(chunk.data(), import));
      }
      LOG(INFO) << "[" << call.id << "] imported " << response->imported() << " entries";
      return archive.Finish();
    });
  }

  grpc::Status Purge(Context* context, const v1::PurgeRequest* request,
                     v1::PurgeResponse* response) override {
    return gate_.Serve(
        *context, {"Purge", Role::kAdmin}, [&](const AdmittedCall& call) -> absl::Status {
          if (request->all() != request->key_prefixes().empty()) {
            return absl::InvalidArgumentError("name some entries or all of them, and not both");
          }
          const std::vector<EntryInfo> infos = cache_.ListLocal();
          std::vector<Key> keys;
          for (const std::string& prefix : request->key_prefixes()) {
            UOPD_ASSIGN_OR_RETURN(const EntryInfo info, FindByPrefix(infos, prefix));
            if (std::ranges::find(keys, info.key) == keys.end()) keys.push_back(info.key);
          }
          response->set_removed(request->all() ? infos.size() : keys.size());
          LOG(INFO) << "[" << call.id << "] purging " << response->removed() << " entries";
          return request->all() ? cache_.PurgeAll() : cache_.Purge(keys);
        });
  }

  grpc::Status Verify(Context* context, const v1::VerifyRequest* /*request*/,
                      v1::VerifyResponse* response) override {
    return gate_.Serve(*context, {"Verify", Role::kAdmin}, [&](const AdmittedCall&) {
      response->set_checked(cache_.disk().entries());
      for (const Key& key : cache_.disk().Verify()) {
        response->add_damaged_keys(std::string(key.bytes()));
      }
      return absl::OkStatus();
    });
  }

 private:
  // Least recently used first, so that an import keeps the order.
  bool WriteArchive(grpc::ServerWriter<v1::ArchiveChunk>& writer) {
    std::string pending = ArchiveHeader();
    const auto send_all_but = [&](size_t kept) {
      absl::string_view rest = pending;
      for (v1::ArchiveChunk chunk; rest.size() > kept; rest.remove_prefix(chunk.data().size())) {
        chunk.set_data(std::string(rest.substr(0, kChunkBytes)));
        if (!writer.Write(chunk)) return false;
      }
      pending.erase(0, pending.size() - rest.size());
      return true;
    };
    std::vector<EntryInfo> infos = cache_.disk().List();
    std::ranges::reverse(infos);
    for (const EntryInfo& info : infos) {
      if (const auto entry = cache_.disk().Read(info.key)) pending += ArchiveRecord(*entry);
      if (!send_all_but(kChunkBytes)) return false;
    }
    pending += ArchiveTrailer();
    return send_all_but(0);
  }

  CallGate& gate_;
  Cache& cache_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeCacheAdminService(CallGate& gate, Cache& cache) {
  return std::make_unique<CacheAdminService>(gate, cache);
}

}  // namespace uopd
