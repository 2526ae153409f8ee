#include "server/worker/buffer_table.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

uint64_t SizeOf(const Allocation& allocation) {
  return static_cast<uint64_t>(allocation.region().bytes);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Allocation>> BufferTable::Find(uint64_t session, uint64_t buffer,
                                                              uint64_t offset,
                                                              uint64_t size) const {
  const auto owner = sessions_.find(session);
  if (owner == sessions_.end() || !owner->second.contains(buffer)) {
    return absl::InvalidArgumentError(absl::StrCat("this session has no buffer ", buffer));
  }
  const std::shared_ptr<Allocation>& allocation = owner->second.at(buffer);
  const uint64_t bytes = SizeOf(*allocation);
  if (offset > bytes || size > bytes - offset) {
    return absl::InvalidArgumentError(absl::StrCat(size, " bytes at offset ", offset,
                                                   " do not fit in buffer ", buffer, ", which has ",
                                                   bytes, " bytes"));
  }
  return allocation;
}

absl::Status BufferTable::CheckRoom(uint64_t bytes) const {
  if (bytes <= limits_.total_bytes - bytes_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the worker has no room for ", bytes, " more bytes: ", bytes_.load(), " of ",
                   limits_.total_bytes, " are taken (--memory_limit)"));
}

absl::Status BufferTable::Allocate(uint64_t session, const v1::AllocateRequest& request,
                                   v1::AllocateResponse& response) {
  if (!request.devices().empty() && request.devices_size() != request.sizes_size()) {
    return absl::InvalidArgumentError("devices must be empty or have one item for each size");
  }
  Buffers& owned = sessions_[session];
  NoteHolder();
  if (owned.size() + request.sizes_size() > limits_.session_buffers) {
    return absl::ResourceExhaustedError(absl::StrCat("a session may hold ", limits_.session_buffers,
                                                     " buffers (--max_session_buffers)"));
  }
  uint64_t total = 0;
  for (const uint64_t size : request.sizes()) {
    if (size > limits_.buffer_bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a buffer of ", size, " bytes is over the limit of ", limits_.buffer_bytes,
                       " (--max_tensor_bytes)"));
    }
    total += size;
    UOPD_RETURN_IF_ERROR(CheckRoom(total));
  }
  std::vector<std::shared_ptr<Allocation>> made;
  for (const uint64_t size : request.sizes()) {
    const uint32_t device =
        request.devices().empty() ? 0 : request.devices(static_cast<int>(made.size()));
    UOPD_ASSIGN_OR_RETURN(made.emplace_back(),
                          device_.AllocateOn(device, static_cast<int64_t>(size)));
  }
  for (std::shared_ptr<Allocation>& allocation : made) {
    bytes_ += SizeOf(*allocation);
    ++buffers_;
    owned[++last_buffer_] = std::move(allocation);
    response.add_buffers(last_buffer_);
  }
  return absl::OkStatus();
}

absl::Status BufferTable::Upload(uint64_t session, const v1::UploadRequest& request) {
  UOPD_ASSIGN_OR_RETURN(const std::shared_ptr<Allocation> allocation,
                        Find(session, request.buffer(), request.offset(), request.data().size()));
  return allocation->Write(static_cast<int64_t>(request.offset()), request.data());
}

absl::Status BufferTable::Download(uint64_t session, const v1::DownloadRequest& request,
                                   v1::DownloadResponse& response) const {
  UOPD_ASSIGN_OR_RETURN(const std::shared_ptr<Allocation> allocation,
                        Find(session, request.buffer(), request.offset(), request.size()));
  std::string& data = *response.mutable_data();
  data.resize(request.size());
  return allocation->Read(static_cast<int64_t>(request.offset()), absl::MakeSpan(data));
}

void BufferTable::NoteHolder() {
  holder_ = sessions_.empty()       ? kNobody
            : sessions_.size() == 1 ? sessions_.begin()->first
                                    : kSeveral;
}

void BufferTable::Forget(const Allocation& allocation) {
  bytes_ -= SizeOf(allocation);
  --buffers_;
}

absl::Status BufferTable::Free(uint64_t session, const v1::FreeRequest& request) {
  for (const uint64_t buffer : request.buffers()) {
    UOPD_RETURN_IF_ERROR(Find(session, buffer).status());
  }
  for (const uint64_t buffer : request.buffers()) {
    if (const auto item = sessions_[session].extract(buffer)) Forget(*item.mapped());
  }
  return absl::OkStatus();
}

void BufferTable::CloseSession(uint64_t session) {
  if (const auto item = sessions_.extract(session)) {
    for (const auto& [number, allocation] : item.mapped()) Forget(*allocation);
  }
  NoteHolder();
}

absl::StatusOr<BufferTable::Arguments> BufferTable::Resolve(
    uint64_t session, const v1::ExecuteRequest& request) const {
  const int count = request.buffers_size();
  for (const int given : {request.offsets_size(), request.sizes_size()}) {
    if (given != 0 && given != count) {
      return absl::InvalidArgumentError(absl::StrCat(
          "offsets and sizes must each be empty or have ", count, " items, one for each buffer"));
    }
  }
  Arguments arguments;
  arguments.regions.resize(count);
  arguments.owners.resize(count);
  for (int i = 0; i < count; ++i) {
    if (request.buffers(i) == 0) continue;
    const uint64_t offset = request.offsets().empty() ? 0 : request.offsets(i);
    uint64_t size = request.sizes().empty() ? 0 : request.sizes(i);
    UOPD_ASSIGN_OR_RETURN(arguments.owners[i], Find(session, request.buffers(i), offset, size));
    if (request.sizes().empty()) size = SizeOf(*arguments.owners[i]) - offset;
    arguments.regions[i] = {static_cast<char*>(arguments.owners[i]->region().data) + offset,
                            static_cast<int64_t>(size)};
  }
  return arguments;
}

}  // namespace uopd
