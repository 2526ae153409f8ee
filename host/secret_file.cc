#include "host/secret_file.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "host/text.h"

namespace uopd {
namespace {

constexpr size_t kMaxBytes = 4 << 20;

}  // namespace

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  if (path.empty()) return "";
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path);
  std::string bytes;
  char piece[4096];
  while (const size_t size = std::fread(piece, 1, sizeof piece, file.get())) {
    bytes.append(piece, size);
    if (bytes.size() > kMaxBytes) return absl::InvalidArgumentError(path + " is too large");
  }
  if (std::ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, "cannot read " + path);
  absl::StatusOr<std::string> text = DecodeText(bytes);
  if (!text.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", text.status().message()));
  }
  absl::StripAsciiWhitespace(&*text);
  if (text->empty()) return absl::InvalidArgumentError(path + ": the file is empty");
  return text;
}

absl::StatusOr<std::string> ReadTokenFile(const std::string& path) {
  UOPD_ASSIGN_OR_RETURN(std::string token, ReadSecretFile(path));
  if (std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return absl::InvalidArgumentError(path + " must hold one token, in ASCII, and nothing else");
}

}  // namespace uopd
