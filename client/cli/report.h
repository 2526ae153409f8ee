#ifndef UOPD_CLIENT_CLI_REPORT_H_
#define UOPD_CLIENT_CLI_REPORT_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

// Output for people, as aligned columns, and for programs, as JSON.

namespace uopd::cli {

// With control characters escaped, so that text from elsewhere can't drive the terminal.
std::string Printable(absl::string_view text);

// Such as "1.5 MiB".
std::string FormatBytes(uint64_t bytes);

// A value in both of its forms.
struct Cell {
  static Cell Text(absl::string_view text);
  static Cell Number(int64_t number);
  static Cell Bytes(uint64_t bytes);
  static Cell Decimal(double number, int digits);
  // For people, only the start of it, which every command accepts in its place.
  static Cell ShortKey(absl::string_view digest);

  std::string text;
  std::string json;
};

using Record = std::vector<std::pair<std::string, Cell>>;

std::string ToJson(const Record& record);
std::string ToJson(const std::vector<Record>& records);

// A line for each field, or one JSON object.
void PrintRecord(const Record& record, bool json);

// Columns under a heading, or one JSON array. The records have the same fields.
void PrintTable(const std::vector<Record>& records, bool json);

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_REPORT_H_
