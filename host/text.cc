#include "host/text.h"

#include <cstdint>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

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

}  // namespace uopd
