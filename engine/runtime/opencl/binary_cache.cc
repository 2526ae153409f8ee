#include "engine/runtime/opencl/binary_cache.h"

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace uopd {
namespace {

constexpr size_t kDigits = 16;

// FNV-1a. The runtime links no library that has a better one.
std::string Checksum(absl::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

// A file holds this heading, the binary's checksum, and the binary.
std::string Heading(absl::string_view recipe) {
  return absl::StrCat("uopd binary 1 ", recipe.size(), "\n", recipe);
}

// Whether `name` is that of a binary or of its draft. A user may keep other files in the folder.
bool IsOwnFile(absl::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kDigits &&
         absl::StartsWith(name.substr(kDigits), ".bin");
}

}  // namespace

std::string BinaryCache::PathOf(absl::string_view recipe) const {
  return absl::StrCat(folder_, "/", Checksum(recipe), ".bin");
}

std::optional<std::string> BinaryCache::Get(absl::string_view recipe) const {
  std::error_code error;
  if (!enabled() || !std::filesystem::is_regular_file(PathOf(recipe), error)) return std::nullopt;
  std::ifstream file(PathOf(recipe), std::ios::binary);
  const std::string contents(std::istreambuf_iterator<char>(file), {});
  absl::string_view rest = contents;
  if (!absl::ConsumePrefix(&rest, Heading(recipe)) || rest.size() <= kDigits ||
      rest.substr(0, kDigits) != Checksum(rest.substr(kDigits))) {
    return std::nullopt;
  }
  std::filesystem::last_write_time(PathOf(recipe), std::filesystem::file_time_type::clock::now(),
                                   error);
  return std::string(rest.substr(kDigits));
}

void BinaryCache::Put(absl::string_view recipe, absl::string_view binary) const {
  if (!enabled()) return;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  const std::string draft = absl::StrCat(PathOf(recipe), ".", gettid());
  std::ofstream file(draft, std::ios::binary);
  file << absl::StrCat(Heading(recipe), Checksum(binary), binary);
  file.close();
  if (file) std::filesystem::rename(draft, PathOf(recipe), error);
  std::filesystem::remove(draft, error);
  // Trimming reads the whole folder, so it waits for a sixteenth of the size to be written.
  bytes_until_trim_ -= std::ssize(recipe) + std::ssize(binary);
  if (bytes_until_trim_ >= 0) return;
  bytes_until_trim_ = most_bytes_ / 16;
  Trim();
}

void BinaryCache::Trim() const {
  namespace fs = std::filesystem;
  std::multimap<fs::file_time_type, std::pair<fs::path, int64_t>, std::greater<>> latest_first;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    const auto bytes = static_cast<int64_t>(entry->file_size(error));
    if (error || !IsOwnFile(entry->path().filename().string())) continue;
    latest_first.insert({entry->last_write_time(error), {entry->path(), bytes}});
  }
  int64_t total = 0;
  for (const auto& [time, file] : latest_first) {
    total += file.second;
    if (total > most_bytes_) fs::remove(file.first, error);
  }
}

}  // namespace uopd
