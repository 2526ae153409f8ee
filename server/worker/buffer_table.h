#ifndef UOPD_SERVER_WORKER_BUFFER_TABLE_H_
#define UOPD_SERVER_WORKER_BUFFER_TABLE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/runtime/device.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

// The buffers of every session. A buffer is found only through its own session, and its number is
// never used again. For one thread at a time, but for the last three methods.
class BufferTable {
 public:
  struct Limits {
    uint64_t session_buffers = 0;
    uint64_t buffer_bytes = 0;
    uint64_t total_bytes = 0;
  };

  // A program's arguments, which stay valid even if their buffers are freed meanwhile.
  struct Arguments {
    std::vector<Region> regions;
    std::vector<std::shared_ptr<Allocation>> owners;
  };

  BufferTable(Device& device, const Limits& limits) : device_(device), limits_(limits) {}

  absl::Status Allocate(uint64_t session, const v1::AllocateRequest& request,
                        v1::AllocateResponse& response);
  absl::Status Upload(uint64_t session, const v1::UploadRequest& request);
  absl::Status Download(uint64_t session, const v1::DownloadRequest& request,
                        v1::DownloadResponse& response) const;
  absl::Status Free(uint64_t session, const v1::FreeRequest& request);
  void CloseSession(uint64_t session);

  absl::StatusOr<Arguments> Resolve(uint64_t session, const v1::ExecuteRequest& request) const;

  // RESOURCE_EXHAUSTED unless the worker may take that much more memory.
  absl::Status CheckRoom(uint64_t bytes) const;

  uint64_t buffers() const { return buffers_; }
  uint64_t bytes() const { return bytes_; }
  bool HasSessionBesides(uint64_t session) const {
    const uint64_t holder = holder_;
    return holder != kNobody && holder != session;
  }

 private:
  using Buffers = absl::flat_hash_map<uint64_t, std::shared_ptr<Allocation>>;

  static constexpr uint64_t kNobody = 0;
  static constexpr uint64_t kSeveral = ~uint64_t{0};

  // Checks that the buffer has the bytes [offset, offset + size).
  absl::StatusOr<std::shared_ptr<Allocation>> Find(uint64_t session, uint64_t buffer,
                                                   uint64_t offset = 0, uint64_t size = 0) const;
  void Forget(const Allocation& allocation);
  void NoteHolder();

  Device& device_;
  const Limits limits_;
  absl::flat_hash_map<uint64_t, Buffers> sessions_;
  uint64_t last_buffer_ = 0;
  std::atomic<uint64_t> buffers_;
  std::atomic<uint64_t> bytes_;
  std::atomic<uint64_t> holder_ = kNobody;  // The one session here, kNobody or kSeveral.
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_BUFFER_TABLE_H_
