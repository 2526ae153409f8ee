#include "server/compile/history.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>
#include <ranges>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cache/derived_key.h"
#include "engine/fingerprint.h"
#include "server/compile/graph_difference.h"
#include "server/compile/operation_difference.h"

namespace uopd {
namespace {

using v1::Miss;

constexpr int64_t kRequestBytes = 32 << 20;
constexpr int64_t kRequestOverhead = 2048 + sizeof(Sketch);
constexpr int64_t kIndexItems = 16'384;
constexpr size_t kNeighbours = 3;
constexpr size_t kSketchesCompared = 256;
// Also bounds how much larger than a request the one that it is compared with can be.
constexpr double kLeastSimilarity = 0.1;
constexpr size_t kMisses = 200;
constexpr size_t kDetailBytes = 300;
constexpr uint64_t kLedgerRows = 4096;

// A row's place follows from its graph, and a later graph with the same place takes it over.
struct LedgerRow {
  uint64_t graph = 0;
  uint64_t compiler = 0;

  off_t offset() const { return static_cast<off_t>(graph % kLedgerRows * sizeof(LedgerRow)); }
};

uint64_t ShortHash(absl::string_view text) {
  uint64_t hash = 0;
  std::memcpy(&hash, Sha256(text).digest.data(), sizeof hash);
  return hash;
}

std::string Switches(const CompileOptions& options) {
  std::vector<absl::string_view> on;
  if (options.stable_sigmoid) on.emplace_back("stable_sigmoid");
  if (options.tf32) on.emplace_back("tf32");
  return absl::StrCat("{", absl::StrJoin(on, ", "), "}");
}

LedgerRow RowOf(const GraphRequest& request) {
  return {ShortHash(absl::StrCat(request.graph().content_hash(), request.options().target.name,
                                 Switches(request.options()))),
          ShortHash(CompilerFingerprint())};
}

Key SkeletonKey(uint64_t skeleton) { return Sha256(absl::StrCat(skeleton)); }

Miss Because(Miss::Cause cause, absl::string_view detail) {
  Miss miss;
  miss.set_cause(cause);
  // A cut within a UTF-8 character would make the whole response unreadable.
  size_t size = std::min(detail.size(), kDetailBytes);
  while (size > 0 && size < detail.size() && (detail[size] & 0xC0) == 0x80) --size;
  miss.set_detail(std::string(detail.substr(0, size)));
  return miss;
}

GraphDifference CompareRequests(const GraphRequest& now, const GraphRequest& before) {
  GraphDifference difference = CompareGraphs(now.graph(), before.graph());
  const auto note = [&](Miss::Cause cause, const char* what, const std::string& is,
                        const std::string& was) {
    if (is == was || difference.count++ > 0) return;
    difference.cause = cause;
    difference.detail = absl::StrCat("the ", what, " went from ", was, " to ", is);
  };
  note(Miss::TARGET, "target", now.options().target.name, before.options().target.name);
  note(Miss::OPTION, "options", Switches(now.options()), Switches(before.options()));
  if (difference.count == 0) return {Miss::ARGUMENTS, "its nodes are shared differently", 0, 1};
  return difference;
}

}  // namespace

History::History(const std::string& ledger_path)
    : ledger_(open(ledger_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)),
      requests_(kRequestBytes),
      variants_(kIndexItems),
      by_skeleton_(2 * kIndexItems) {}

History::~History() {
  if (ledger_ >= 0) close(ledger_);
}

Miss History::CompareWithLedger(const GraphRequest& request) const {
  const LedgerRow ours = RowOf(request);
  LedgerRow row;
  const bool listed =
      pread(ledger_, &row, sizeof row, ours.offset()) == sizeof row && row.graph == ours.graph;
  if (listed && row.compiler != ours.compiler) {
    return Because(Miss::COMPILER_VERSION, "another version of the compiler last served it");
  }
  if (!listed && !requests_.Peek(request.key())) return {};
  return Because(Miss::EVICTION, "it was served before, and has been evicted, purged or damaged");
}

std::vector<std::shared_ptr<History::Request>> History::Neighbours(const Key& skeleton,
                                                                   const Sketch& sketch) const {
  std::vector<std::shared_ptr<Request>> neighbours;
  for (const Key& key : by_skeleton_.Peek(skeleton).value_or(std::vector<Key>())) {
    if (const auto earlier = requests_.Peek(key)) neighbours.push_back(*earlier);
  }
  if (!neighbours.empty()) return neighbours;
  double best = kLeastSimilarity;
  const std::vector<std::shared_ptr<Request>> latest = requests_.Values();
  for (const auto& earlier : latest | std::views::take(kSketchesCompared)) {
    const double similarity = sketch.SimilarityTo(earlier->sketch);
    if (similarity <= best) continue;
    best = similarity;
    neighbours = {earlier};
  }
  return neighbours;
}

Miss History::CompareWithNearest(const GraphRequest& request) const {
  Miss miss = Because(Miss::NEW_GRAPH, "no recent request had similar operations");
  const Outline outline = OutlineOf(request.graph());
  const auto [exact, loose] = outline.skeletons;
  const Key skeleton = SkeletonKey(by_skeleton_.Peek(SkeletonKey(exact)) ? exact : loose);
  int64_t fewest = std::numeric_limits<int64_t>::max();
  for (const std::shared_ptr<Request>& earlier : Neighbours(skeleton, Sketch(outline))) {
    if (fewest == 1) break;
    const absl::StatusOr<GraphRequest> before = GraphRequest::Parse(earlier->bytes, {});
    if (!before.ok()) continue;
    const std::optional<GraphDifference> difference = earlier->loose_skeleton == loose
                                                          ? CompareRequests(request, *before)
                                                          : CompareOperations(request, *before);
    if (!difference || difference->count >= fewest) continue;
    fewest = difference->count;
    miss = Because(difference->cause, difference->detail);
    miss.set_place(ShortHash(absl::StrCat(skeleton.bytes(), difference->place)));
    miss.set_node(request.FirstNumberOf(difference->computations));
    miss.set_nearest_key(std::string(earlier->key.bytes()));
  }
  return miss;
}

Miss History::ExplainMiss(const GraphRequest& request, absl::string_view request_id) {
  Miss miss = CompareWithLedger(request);
  if (miss.cause() == Miss::CAUSE_UNSPECIFIED) miss = CompareWithNearest(request);
  List(miss, request.key().bytes(), request_id);
  return miss;
}

void History::NoteFallbacks(absl::string_view key,
                            const google::protobuf::RepeatedPtrField<std::string>& lines,
                            absl::string_view request_id) {
  // A missing library concerns every product of a model, and must not push out all the real misses.
  constexpr int kMostLines = 20;
  for (int i = std::min(lines.size(), kMostLines + 1); i-- > 0;) {
    Miss miss = Because(
        Miss::LIBRARY_FALLBACK,
        i < kMostLines ? lines[i]
                       : absl::StrCat(lines.size() - i, " more kernels run without their library"));
    List(miss, key, request_id);
  }
}

void History::List(Miss& miss, absl::string_view key, absl::string_view request_id) {
  miss.set_key(std::string(key));
  miss.set_request_id(std::string(request_id));
  miss.set_unix_seconds(absl::ToUnixSeconds(absl::Now()));
  const absl::MutexLock lock(&mutex_);
  // Every process of a job reports the same fallbacks.
  if (miss.cause() == Miss::LIBRARY_FALLBACK) {
    std::erase_if(misses_, [&](const Miss& old) {
      return old.key() == key && old.detail() == miss.detail();
    });
  }
  misses_.push_front(miss);
  if (misses_.size() > kMisses) misses_.pop_back();
}

void History::Remember(const GraphRequest& request, absl::string_view bytes) {
  const Key& key = request.key();
  if (requests_.Get(key)) return;
  const LedgerRow row = RowOf(request);
  std::ignore = pwrite(ledger_, &row, sizeof row, row.offset());  // A full disk costs a cause.
  if (std::ssize(bytes) > kRequestBytes / 4) return;
  const Outline outline = OutlineOf(request.graph());
  requests_.Put(key,
                std::make_shared<Request>(key, request.options().target.name, std::string(bytes),
                                          outline.skeletons[1], Sketch(outline)),
                std::ssize(bytes) + kRequestOverhead);

  for (const uint64_t hash : outline.skeletons) {
    const Key skeleton = SkeletonKey(hash);
    std::vector<Key> latest = by_skeleton_.Peek(skeleton).value_or(std::vector<Key>());
    latest.insert(latest.begin(), key);
    latest.resize(std::min(latest.size(), kNeighbours));
    by_skeleton_.Put(skeleton, std::move(latest), 1);
  }
}

void History::Touch(const Key& key, const Key& variant) {
  requests_.Get(key);
  if (variant != key && !variants_.Get(variant)) variants_.Put(variant, key, 1);
}

std::shared_ptr<History::Request> History::Find(const Key& key) {
  return requests_.Get(variants_.Get(key).value_or(key)).value_or(nullptr);
}

void History::CountRuns(absl::string_view key_bytes, uint64_t runs) {
  const absl::StatusOr<Key> key = Key::FromBytes(key_bytes);
  const std::shared_ptr<Request> request = key.ok() ? Find(*key) : nullptr;
  if (request != nullptr) request->runs += static_cast<int64_t>(std::min<uint64_t>(runs, 1 << 30));
}

std::vector<Miss> History::Misses() const {
  const absl::MutexLock lock(&mutex_);
  return {misses_.begin(), misses_.end()};
}

}  // namespace uopd
