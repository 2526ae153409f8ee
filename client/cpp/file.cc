#include "client/cpp/file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"

namespace uopd::client {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

absl::Status LastError(const std::string& path) { return absl::ErrnoToStatus(errno, path); }

absl::Status WriteAll(FILE* file, const std::string& path, const ChunkSource& source) {
  UOPD_RETURN_IF_ERROR(source([&](absl::string_view chunk) {
    const bool written = chunk.empty() || std::fwrite(chunk.data(), chunk.size(), 1, file) == 1;
    return written ? absl::OkStatus() : LastError(path);
  }));
  return std::fflush(file) == 0 ? absl::OkStatus() : LastError(path);
}

}  // namespace

absl::Status ReadFileInChunks(const std::string& path, const ChunkSink& sink) {
  const File file(path == "-" ? fdopen(dup(STDIN_FILENO), "rb") : std::fopen(path.c_str(), "rbe"),
                  std::fclose);
  if (file == nullptr) return LastError(path);
  std::string chunk(1 << 20, '\0');
  bool is_empty = true;
  while (std::feof(file.get()) == 0) {
    const size_t size = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) return LastError(path);
    if (size == 0) continue;
    is_empty = false;
    UOPD_RETURN_IF_ERROR(sink({chunk.data(), size}));
  }
  if (!is_empty) return absl::OkStatus();
  return absl::InvalidArgumentError(path == "-" ? "-: standard input is empty"
                                                : path + ": the file is empty");
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::string bytes;
  UOPD_RETURN_IF_ERROR(ReadFileInChunks(path, [&](absl::string_view chunk) {
    bytes.append(chunk.data(), chunk.size());
    return absl::OkStatus();
  }));
  return bytes;
}

absl::Status WriteFile(const std::string& path, const ChunkSource& source) {
  namespace fs = std::filesystem;
  if (path == "-") return WriteAll(stdout, path, source);
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    const File device(std::fopen(path.c_str(), "wbe"), std::fclose);
    return device == nullptr ? LastError(path) : WriteAll(device.get(), path, source);
  }
  const std::string resolved = fs::exists(old) ? fs::canonical(path, error).string() : path;
  const std::string draft = absl::StrCat(resolved, ".", getpid(), ".partial");
  const File file(std::fopen(draft.c_str(), "wbxe"), std::fclose);
  if (file == nullptr) return LastError(path);
  if (fs::exists(old)) fs::permissions(draft, old.permissions(), error);
  absl::Status status = WriteAll(file.get(), path, source);
  if (status.ok() && std::rename(draft.c_str(), resolved.c_str()) != 0) status = LastError(path);
  if (!status.ok()) fs::remove(draft, error);
  return status;
}

absl::Status AboutFile(absl::string_view path, const absl::Status& status) {
  return {status.code(), absl::StrCat(path, ": ", status.message())};
}

}  // namespace uopd::client
