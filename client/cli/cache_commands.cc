#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "client/cpp/cache_admin.h"
#include "engine/program/status_macros.h"

namespace uopd::cli {
namespace {

absl::StatusOr<client::CacheAdmin> OpenCache(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  return client::CacheAdmin::Open(client);
}

Record Describe(const v1::CacheEntry& entry) {
  const absl::Time used = absl::FromUnixSeconds(entry.last_used_unix_seconds());
  return {{"key", Cell::ShortKey(entry.key())},
          {"kind", Cell::Text(absl::AsciiStrToLower(v1::CacheEntry::Kind_Name(entry.kind())))},
          {"bytes", Cell::Bytes(entry.bytes())},
          {"last_used", Cell::Text(absl::FormatTime("%FT%TZ", used, absl::UTCTimeZone()))}};
}

Record Describe(const v1::Signature::Parameter& parameter) {
  const char* kAccess[2][2] = {{"unused", "write"}, {"read", "read-write"}};
  return {{"dtype", Cell::Text(parameter.dtype())},
          {"bytes", Cell::Bytes(parameter.bytes())},
          {"access", Cell::Text(kAccess[parameter.read()][parameter.written()])},
          {"alias_group", Cell::Number(parameter.alias_group())}};
}

Record Describe(const v1::Signature::Variable& variable) {
  return {{"min", Cell::Number(variable.min())}, {"max", Cell::Number(variable.max())}};
}

Record Describe(const v1::KernelSummary& kernel) {
  return {{"key", Cell::ShortKey(kernel.key())},
          {"name", Cell::Text(kernel.name())},
          {"code_bytes", Cell::Bytes(kernel.code_bytes())},
          {"tasks", Cell::Number(kernel.tasks())},
          {"flops", Cell::Number(kernel.flops())},
          {"bytes_accessed", Cell::Bytes(kernel.bytes_accessed())}};
}

// A record of each item, which starts with its position under the heading `numbered`, if given.
template <typename Items>
std::vector<Record> DescribeEach(const Items& items, const char* numbered = nullptr) {
  std::vector<Record> records;
  for (const auto& item : items) {
    Record& record = records.emplace_back(Describe(item));
    if (numbered == nullptr) continue;
    record.emplace(record.begin(), numbered, Cell::Number(std::ssize(records) - 1));
  }
  return records;
}

}  // namespace

absl::Status ListCache(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::CacheAdmin cache, OpenCache(line));
  UOPD_ASSIGN_OR_RETURN(const std::vector<v1::CacheEntry> entries, cache.List());
  PrintTable(DescribeEach(entries), line.Has("json"));
  if (entries.empty() && !line.Has("json")) absl::PrintF("The cache is empty.\n");
  return absl::OkStatus();
}

absl::Status ShowCacheEntry(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::CacheAdmin cache, OpenCache(line));
  UOPD_ASSIGN_OR_RETURN(const v1::ShowEntryResponse shown, cache.Show(line.operands()[0]));
  const v1::Signature& signature = shown.signature();
  Record record = Describe(shown.entry());
  record.front().second = Cell::Text(absl::BytesToHexString(shown.entry().key()));
  if (shown.has_signature()) {
    record.emplace_back("target", Cell::Text(signature.target()));
    record.emplace_back("arena_bytes", Cell::Bytes(signature.arena_bytes()));
    record.emplace_back("launches", Cell::Number(signature.launches()));
  }
  const std::pair<const char*, std::vector<Record>> tables[] = {
      {"parameters", DescribeEach(signature.parameters(), "parameter")},
      {"variables", DescribeEach(signature.variables(), "variable")},
      {"kernels", DescribeEach(shown.kernels())}};
  if (line.Has("json")) {
    for (const auto& [name, rows] : tables) record.emplace_back(name, Cell{.json = ToJson(rows)});
    PrintRecord(record, true);
    return absl::OkStatus();
  }
  PrintRecord(record, false);
  for (const auto& [name, rows] : tables) {
    if (!rows.empty()) absl::PrintF("\n");
    PrintTable(rows, false);
  }
  return absl::OkStatus();
}

absl::Status ExportCache(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::CacheAdmin cache, OpenCache(line));
  return client::WriteFile(line.operands()[0],
                           [&](const client::ChunkSink& sink) { return cache.Export(sink); });
}

absl::Status ImportCache(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::CacheAdmin cache, OpenCache(line));
  UOPD_ASSIGN_OR_RETURN(const v1::ImportResponse counts,
                        cache.Import([&](const client::ChunkSink& sink) {
                          return client::ReadFileInChunks(line.operands()[0], sink);
                        }));
  absl::PrintF("%d imported, %d already present\n", counts.imported(), counts.already_present());
  return absl::OkStatus();
}

absl::Status PurgeCache(const CommandLine& line) {
  if (line.Has("all") != line.operands().empty()) {
    return absl::InvalidArgumentError("give either keys or --all");
  }
  v1::PurgeRequest request;
  request.set_all(line.Has("all"));
  for (const std::string& key : line.operands()) request.add_key_prefixes(key);
  UOPD_ASSIGN_OR_RETURN(const client::CacheAdmin cache, OpenCache(line));
  UOPD_ASSIGN_OR_RETURN(const v1::PurgeResponse counts, cache.Purge(request));
  absl::PrintF("%d removed\n", counts.removed());
  return absl::OkStatus();
}

absl::Status VerifyCache(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::CacheAdmin cache, OpenCache(line));
  UOPD_ASSIGN_OR_RETURN(const v1::VerifyResponse result, cache.Verify());
  absl::PrintF("%d checked, %d damaged\n", result.checked(), result.damaged_keys_size());
  for (const std::string& key : result.damaged_keys()) {
    absl::PrintF("%s\n", absl::BytesToHexString(key));
  }
  if (result.damaged_keys().empty()) return absl::OkStatus();
  return absl::DataLossError("the damaged entries were removed, and will be compiled again");
}

}  // namespace uopd::cli
