#include "server/compile/winners.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cache/derived_key.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int64_t kModels = 256;
constexpr int64_t kVariants = 16'384;
constexpr int64_t kRefreshedPinBytes = 256 << 20;
constexpr int64_t kPinOverhead = 64 << 10;
// How soon a request without a job sees what another daemon has tuned.
constexpr absl::Duration kEditionLife = absl::Seconds(2);

Key WinnerKey(const Key& kernel, absl::string_view model) {
  return DerivedKey("winner", kernel, model);
}

// Steps are keyed by the serialized kernel, since a job's pin may hold a winner that a better one
// has since replaced.
Key StepsKey(absl::string_view kernel) { return DerivedKey("steps", {}, kernel); }

Key EditionKey(absl::string_view model) { return DerivedKey("edition", {}, model); }

Key FamilyKey(absl::string_view family, absl::string_view model) {
  return DerivedKey("family", Sha256(family), model);
}

}  // namespace

Winners::Winners(Cache& cache)
    : cache_(cache), editions_(kModels), variants_(kVariants), pins_(kRefreshedPinBytes) {}

void Winners::Record(const Kernel& winner, absl::string_view model, absl::string_view family,
                     absl::string_view steps) {
  const std::string bytes = SerializeKernel(winner);
  cache_.Put({EntryKind::kTuning, StepsKey(bytes), std::string(steps)});
  cache_.Put({EntryKind::kKernel, WinnerKey(winner.key, model), bytes});
  cache_.Put({EntryKind::kTuning, FamilyKey(family, model), std::string(steps)});
  cache_.Put({EntryKind::kTuning, EditionKey(model), Sha256(bytes).Hex()});
  editions_.Erase(EditionKey(model));
}

std::optional<std::string> Winners::StepsThatWon(absl::string_view family,
                                                 absl::string_view model) {
  const std::optional<Cached> steps = cache_.Find(EntryKind::kTuning, FamilyKey(family, model));
  if (!steps) return std::nullopt;
  return *steps->payload;
}

absl::StatusOr<std::vector<std::string>> Winners::StepsOf(absl::string_view program) {
  UOPD_ASSIGN_OR_RETURN(const std::vector<std::string> kernels, SerializedKernelsOf(program));
  std::vector<std::string> all;
  for (const std::string& kernel : kernels) {
    const std::optional<Cached> steps = cache_.Find(EntryKind::kTuning, StepsKey(kernel));
    all.push_back(steps ? *steps->payload : "");
  }
  return all;
}

// Stored as the best steps and then those that lost, each ending a line; or as nothing, once the
// search has finished.
void Winners::SaveProgress(const Key& kernel, absl::string_view model,
                           const SearchProgress& progress) {
  std::string text;
  if (!progress.finished) {
    text = progress.best + "\n";
    for (const std::string& steps : progress.lost) absl::StrAppend(&text, steps, "\n");
  }
  cache_.Put({EntryKind::kTuning, DerivedKey("searched", kernel, model), std::move(text)});
}

SearchProgress Winners::ProgressOf(const Key& kernel, absl::string_view model) {
  const Key key = DerivedKey("searched", kernel, model);
  const std::optional<Cached> known = cache_.Find(EntryKind::kTuning, key);
  if (!known) return {};
  std::string text = *known->payload;
  if (SharedTier* tier = cache_.shared(); tier != nullptr && !text.empty()) {
    if (const std::optional<Entry> later = tier->Fetch(key)) text = later->payload;
  }
  if (text.empty()) return {.finished = true};
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  return {.best = lines[0], .lost = {lines.begin() + 1, lines.end()}};
}

std::string Winners::EditionOf(absl::string_view model, bool fresh) {
  const Key key = EditionKey(model);
  const absl::Time now = absl::Now();
  const int64_t changes = cache_.administrative_changes();
  const std::optional<Edition> known = editions_.Get(key);
  if (known && !fresh && known->cache_changes == changes) {
    if (now < known->expiry) return known->name;
    // Other callers use the known edition while this one waits for the shared tier.
    editions_.Update(key, [&](Edition& edition) { edition.expiry = now + kEditionLife; });
  }
  // This one entry is rewritten, so the local copy and the shared one may differ.
  std::string name;
  if (const auto local = cache_.FindLocally(EntryKind::kTuning, key)) name = *local->payload;
  if (SharedTier* tier = cache_.shared()) {
    if (const std::optional<Entry> shared = tier->Fetch(key)) {
      if (name.empty()) cache_.Find(EntryKind::kTuning, key);  // Stores a local copy.
      name += shared->payload;
    }
  }
  if (!name.empty()) absl::StrAppend(&name, " ", changes, " ", model);
  editions_.Put(key, {name, changes, now + kEditionLife}, 1);
  return name;
}

absl::StatusOr<Variant> Winners::WithWinners(const Variant& plain, absl::string_view model,
                                             bool fresh) {
  const std::string edition = EditionOf(model, fresh);
  if (edition.empty()) return plain;
  const Key memo = DerivedKey("variant", plain.key, edition);
  if (const std::optional<Key> key = variants_.Get(memo)) {
    if (*key == plain.key) return plain;
    if (const auto kept = cache_.FindLocally(EntryKind::kProgram, *key)) {
      return Variant{*key, kept->payload};
    }
  }
  UOPD_ASSIGN_OR_RETURN(Program program, DeserializeProgram(*plain.program));
  bool changed = false;
  for (Kernel& kernel : program.kernels) {
    if (const auto winner = cache_.Find(EntryKind::kKernel, WinnerKey(kernel.key, model))) {
      UOPD_ASSIGN_OR_RETURN(kernel, DeserializeKernel(*winner->payload));
      changed = true;
    }
  }
  Variant variant = plain;
  if (changed) {
    std::string bytes = SerializeProgram(program);
    variant.key = DerivedKey("tuned", plain.key, bytes);
    variant.program = cache_.Put({EntryKind::kProgram, variant.key, std::move(bytes)});
  }
  variants_.Put(memo, variant.key, 1);
  return variant;
}

absl::StatusOr<Variant> Winners::Select(const Variant& plain, absl::string_view model,
                                        const std::optional<Key>& pin, GaveUp gave_up) {
  if (!pin) return WithWinners(plain, model, /*fresh=*/false);
  const auto choose = [&]() -> absl::StatusOr<std::string> {
    UOPD_ASSIGN_OR_RETURN(const Variant variant, WithWinners(plain, model, /*fresh=*/true));
    // Without the shared tier, daemons can agree only on the default kernels.
    const bool alone = cache_.shared() != nullptr && !cache_.shared()->connected();
    return alone ? *plain.program : *variant.program;
  };
  UOPD_ASSIGN_OR_RETURN(const Cached pinned,
                        cache_.GetOrCompile(EntryKind::kProgram, *pin, gave_up, choose));
  pins_.Put(*pin, *pin, std::ssize(*pinned.payload) + kPinOverhead);
  return Variant{*pin, pinned.payload};
}

void Winners::RefreshPins() {
  SharedTier* tier = cache_.shared();
  const std::vector<Key> pins = pins_.Values();
  if (tier == nullptr || pins.empty()) return;
  for (const Key& pin : tier->Touch(pins).value_or(std::vector<Key>())) {
    if (const std::optional<Entry> entry = cache_.disk().Read(pin)) {
      if (!tier->PublishIfAbsent(*entry).ok()) return;
    } else {
      pins_.Erase(pin);
    }
  }
}

}  // namespace uopd
