#include "proto/origins.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace {

constexpr size_t kMaxBytes = 4 << 20;
constexpr size_t kMaxTextBytes = 1024;

uint64_t EndOf(const v1::Origins::Run& run) { return uint64_t{run.first_node()} + run.nodes(); }

}  // namespace

absl::Status CheckOrigins(const v1::Origins& origins) {
  const auto is_long = [](const std::string& text) { return text.size() > kMaxTextBytes; };
  if (origins.ByteSizeLong() > kMaxBytes || std::ranges::any_of(origins.texts(), is_long)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("origins have at most ", kMaxBytes, " bytes, and each text ", kMaxTextBytes));
  }
  for (int i = 0; i < origins.runs_size(); ++i) {
    const v1::Origins::Run& run = origins.runs(i);
    const uint32_t text = std::max({run.module(), run.file(), run.op()});
    if (std::cmp_greater_equal(text, origins.texts_size())) {
      return absl::InvalidArgumentError(absl::StrCat("run ", i, " of the origins names text ", text,
                                                     ", but there are ", origins.texts_size()));
    }
    if (i > 0 && run.first_node() < EndOf(origins.runs(i - 1))) {
      return absl::InvalidArgumentError(
          absl::StrCat("run ", i, " of the origins starts before the previous one ends"));
    }
  }
  return absl::OkStatus();
}

const v1::Origins::Run* RunFrom(const v1::Origins& origins, uint32_t node) {
  const auto is_earlier = [&](const v1::Origins::Run& run) { return EndOf(run) <= node; };
  const auto found = std::partition_point(origins.runs().begin(), origins.runs().end(), is_earlier);
  return found == origins.runs().end() ? nullptr : &*found;
}

OriginText TextOf(const v1::Origins& origins, const v1::Origins::Run& run) {
  const auto text = [&](uint32_t position) { return origins.texts(static_cast<int>(position)); };
  OriginText result = {text(run.module()), text(run.file()), text(run.op())};
  if (run.line() > 0) absl::StrAppend(&result.line, ":", run.line());
  if (run.backward()) result.op += " (backward)";
  return result;
}

absl::flat_hash_map<UOp, std::vector<uint32_t>> NodeNumbers(const UOps& nodes,
                                                            const UOp& canonical) {
  // Canonicalizing keeps each node's sources in place, except that Binds and Buffers lose theirs.
  UOpMap became;
  std::vector<std::pair<UOp, UOp>> pending = {{nodes.back(), canonical}};
  while (!pending.empty()) {
    const auto [node, result] = std::move(pending.back());
    pending.pop_back();
    if (!became.try_emplace(node, result).second) continue;
    if (node.sources().size() != result.sources().size()) continue;
    for (size_t i = 0; i < node.sources().size(); ++i) {
      pending.emplace_back(node.source(i), result.source(i));
    }
  }
  absl::flat_hash_map<UOp, std::vector<uint32_t>> numbers;
  for (uint32_t number = 0; number < nodes.size(); ++number) {
    const auto found = became.find(nodes[number]);
    if (found != became.end()) numbers[found->second].push_back(number);
  }
  return numbers;
}

}  // namespace uopd
