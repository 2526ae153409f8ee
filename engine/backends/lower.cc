#include "engine/backends/lower.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/backends/backend.h"
#include "engine/backends/backends.h"
#include "engine/kernel/work.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

absl::Status CheckHints(const Hints& hints) {
  static const auto* const kKnown = [] {
    auto* names = new std::set<absl::string_view>({steps::kEmitter});
    for (const Backend* backend : AllBackends()) {
      for (const Emitter* emitter : backend->Emitters()) {
        for (const Step& step : emitter->steps) names->insert(step.name);
      }
    }
    return names;
  }();
  for (const Hint& hint : hints) {
    if (!kKnown->contains(hint.step) || hint.amount < 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Contiguous: the hint \"", absl::CHexEscape(hint.step.substr(0, 64)), "\" = ",
          hint.amount, " is not a positive amount for one of ", absl::StrJoin(*kKnown, ", ")));
    }
  }
  return absl::OkStatus();
}

bool GeneratesCode(const Emitter* emitter) { return emitter->lower != nullptr; }

// The emitters that accept `kernel`, the preferred first. At least one of them generates code.
absl::StatusOr<std::vector<const Emitter*>> WillingEmitters(const AnalyzedKernel& kernel,
                                                            const CompileOptions& options) {
  std::vector<const Emitter*> willing;
  for (const Emitter* emitter : options.target.backend->Emitters()) {
    if (emitter->accepts(kernel, options)) willing.push_back(emitter);
  }
  if (std::ranges::none_of(willing, GeneratesCode)) {
    return absl::InternalError(absl::StrCat(options.target.name,
                                            " has no emitter for a kernel of the ",
                                            kernel.FamilyName(), " family"));
  }
  return willing;
}

}  // namespace

absl::StatusOr<LoweredKernel> LowerKernel(const AnalyzedKernel& kernel,
                                          const CompileOptions& options, const Hints& steps) {
  Hints hints = steps;
  hints.insert(hints.end(), kernel.nests[0].hints.begin(), kernel.nests[0].hints.end());
  UOPD_RETURN_IF_ERROR(CheckHints(hints));
  Steps choices(std::move(hints));
  UOPD_ASSIGN_OR_RETURN(const std::vector<const Emitter*> willing,
                        WillingEmitters(kernel, options));
  const int64_t count = std::ssize(willing);
  const Emitter* emitter = willing[count == 1 ? 0 : choices.Choose(steps::kEmitter, 1, count) - 1];
  std::optional<LibraryCall> library;
  if (!GeneratesCode(emitter)) library = emitter->call(kernel, options, choices);
  // The code behind a library call seldom runs, so its steps are not recorded for tuning.
  Steps unrecorded = choices;
  const Emitter* generator = library ? *std::ranges::find_if(willing, GeneratesCode) : emitter;
  UOPD_ASSIGN_OR_RETURN(LoopNest nest,
                        generator->lower(kernel, options, library ? unrecorded : choices));
  for (const Hint& chosen : choices.chosen()) {
    if (chosen.step == steps::kEmitter ||
        std::ranges::count(emitter->steps, chosen.step, &Step::name) > 0)
      continue;
    return absl::InternalError(
        absl::StrCat("the ", emitter->name, " emitter does not list its step ", chosen.step));
  }
  nest.name = kernel.Name();
  // A hand-written kernel has no nests to count, and its emitter has counted for it.
  const KernelWork work = CountWork(kernel);
  nest.flops += work.flops;
  nest.bytes_accessed += work.bytes;
  return LoweredKernel{std::move(nest), emitter, choices.chosen(), std::move(library), count};
}

std::vector<Hints> NeighbouringSteps(const LoweredKernel& lowered, const Hints& steps) {
  std::vector<Hints> neighbours = NeighbouringSteps(lowered.emitter->steps, steps, lowered.steps);
  // Emitters have no order of speed, so each of the others is a neighbour, with its own defaults.
  for (int64_t other = 1; lowered.emitters > 1 && other <= lowered.emitters; ++other) {
    if (other != AmountOf(lowered.steps, steps::kEmitter)) {
      neighbours.push_back({{std::string(steps::kEmitter), other}});
    }
  }
  return neighbours;
}

}  // namespace uopd
