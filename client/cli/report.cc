#include "client/cli/report.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace uopd::cli {
namespace {

std::string Quoted(absl::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&json, "\\u%04x", c);
    } else {
      if (c == '"' || c == '\\') json += '\\';
      json += c;
    }
  }
  return json + '"';
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string printable;
  while (!text.empty()) {
    // Terminals also obey U+0080 to U+009F.
    const bool is_c1 = text.size() > 1 && text[0] == '\xc2' && (text[1] & 0xe0) == 0x80;
    const absl::string_view next = text.substr(0, is_c1 ? 2 : 1);
    printable += is_c1 || absl::ascii_iscntrl(text[0]) ? absl::CHexEscape(next) : std::string(next);
    text.remove_prefix(next.size());
  }
  return printable;
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; ++prefix) size /= 1024;
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

Cell Cell::Text(absl::string_view text) { return {Printable(text), Quoted(text)}; }

Cell Cell::Number(int64_t number) { return {absl::StrCat(number), absl::StrCat(number)}; }

Cell Cell::Bytes(uint64_t bytes) { return {FormatBytes(bytes), absl::StrCat(bytes)}; }

Cell Cell::Decimal(double number, int digits) {
  return {absl::StrFormat("%.*f", digits, number), absl::StrCat(number)};
}

Cell Cell::ShortKey(absl::string_view digest) {
  const std::string hex = absl::BytesToHexString(digest);
  return {hex.substr(0, 16), Quoted(hex)};
}

std::string ToJson(const Record& record) {
  std::string json;
  for (const auto& [name, cell] : record) {
    absl::StrAppend(&json, json.empty() ? "" : ", ", Quoted(name), ": ", cell.json);
  }
  return "{" + json + "}";
}

std::string ToJson(const std::vector<Record>& records) {
  std::string json;
  for (const Record& record : records) {
    absl::StrAppend(&json, json.empty() ? "" : ",\n ", ToJson(record));
  }
  return "[" + json + "]";
}

void PrintRecord(const Record& record, bool json) {
  if (json) {
    absl::PrintF("%s\n", ToJson(record));
    return;
  }
  int width = 0;
  for (const auto& field : record) width = std::max<int>(width, field.first.size());
  for (const auto& [name, cell] : record) {
    absl::PrintF("%-*s  %s\n", width, Printable(name), cell.text);
  }
}

void PrintTable(const std::vector<Record>& records, bool json) {
  if (json) absl::PrintF("%s\n", ToJson(records));
  if (json || records.empty()) return;
  Record heading = records.front();
  std::vector<int> widths;
  for (auto& [name, cell] : heading) {
    cell.text = name;
    widths.push_back(static_cast<int>(name.size()));
  }
  for (const Record& record : records) {
    for (size_t i = 0; i < widths.size(); ++i) {
      widths[i] = std::max<int>(widths[i], record[i].second.text.size());
    }
  }
  const auto print = [&](const Record& record) {
    std::string line;
    for (size_t i = 0; i < widths.size(); ++i) {
      const bool is_text = heading[i].second.json.starts_with('"');
      absl::StrAppendFormat(&line, "%*s  ", is_text ? -widths[i] : widths[i],
                            record[i].second.text);
    }
    absl::PrintF("%s\n", absl::StripTrailingAsciiWhitespace(line));
  };
  print(heading);
  std::ranges::for_each(records, print);
}

}  // namespace uopd::cli
