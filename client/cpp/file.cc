#include "client/cpp/file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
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

void AppendUtf8(char32_t code, std::string& text) {
  constexpr int kLeadBits[] = {0x00, 0xC0, 0xE0, 0xF0};
  int continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeadBits[continuations] | code >> 6 * continuations);
  while (continuations-- > 0) text += static_cast<char>(0x80 | (code >> 6 * continuations & 0x3F));
}

absl::StatusOr<std::string> Utf16ToUtf8(absl::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) return absl::InvalidArgumentError("UTF-16 text is cut short");
  const auto unit_at = [&](size_t i) -> char32_t {
    if (i >= bytes.size()) return 0;
    return static_cast<uint8_t>(bytes[i + !big_endian]) << 8 |
           static_cast<uint8_t>(bytes[i + big_endian]);
  };
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    char32_t code = unit_at(i);
    if (code >> 10 == 0xD800 >> 10 && unit_at(i + 2) >> 10 == 0xDC00 >> 10) {
      i += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit_at(i) & 0x3FF));
    }
    AppendUtf8(code, text);
  }
  return text;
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

absl::StatusOr<std::string> DecodeText(absl::string_view bytes) {
  std::string text(bytes);
  // Without a mark, UTF-16 shows in the zero byte of its first character.
  const bool big = absl::StartsWith(bytes, "\xFE\xFF") || (bytes.size() >= 2 && bytes[0] == 0);
  const bool little = absl::StartsWith(bytes, "\xFF\xFE") || (bytes.size() >= 2 && bytes[1] == 0);
  if (big || little) {
    UOPD_ASSIGN_OR_RETURN(text, Utf16ToUtf8(bytes, big));
  }
  if (text.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("not UTF-8 or UTF-16 text: it holds a NUL character");
  }
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::Status AboutFile(absl::string_view path, const absl::Status& status) {
  return {status.code(), absl::StrCat(path, ": ", status.message())};
}

}  // namespace uopd::client
