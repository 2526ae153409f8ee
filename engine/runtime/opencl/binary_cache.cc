#include "engine/runtime/opencl/binary_cache.h"

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <system_error>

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
}

}  // namespace uopd
