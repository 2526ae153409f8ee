#include "engine/backends/lower.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/backends/backend.h"
#include "engine/backends/backends.h"
#include "engine/kernel/work.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr Step kEmitterStep = {steps::kEmitter, OneLessOrMore};

absl::Status CheckHints(const Hints& hints) {
  static const auto* const kKnown = [] {
    auto* names = new std::set<absl::string_view>({kEmitterStep.name});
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

absl::StatusOr<const Emitter*> ChooseEmitter(const AnalyzedKernel& kernel,
                                             const CompileOptions& options, Steps& steps) {
  std::vector<const Emitter*> willing;
  for (const Emitter* emitter : options.target.backend->Emitters()) {
    if (emitter->accepts(kernel, options)) willing.push_back(emitter);
  }
  if (willing.empty()) {
    return absl::InternalError(absl::StrCat(options.target.name,
                                            " has no emitter for a kernel of the ",
                                            kernel.FamilyName(), " family"));
  }
  if (willing.size() == 1) return willing[0];
  return willing[steps.Choose(kEmitterStep.name, 1, std::ssize(willing)) - 1];
}

}  // namespace

absl::StatusOr<LoweredKernel> LowerKernel(const AnalyzedKernel& kernel,
                                          const CompileOptions& options, const Hints& steps) {
  Hints hints = steps;
  hints.insert(hints.end(), kernel.nests[0].hints.begin(), kernel.nests[0].hints.end());
  UOPD_RETURN_IF_ERROR(CheckHints(hints));
  Steps choices(std::move(hints));
  UOPD_ASSIGN_OR_RETURN(const Emitter* emitter, ChooseEmitter(kernel, options, choices));
  UOPD_ASSIGN_OR_RETURN(LoopNest nest, emitter->lower(kernel, options, choices));
  for (const Hint& chosen : choices.chosen()) {
    if (chosen.step == kEmitterStep.name ||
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
  return LoweredKernel{std::move(nest), emitter, choices.chosen()};
}

std::vector<Hints> NeighbouringSteps(const LoweredKernel& lowered, const Hints& steps) {
  std::vector<Step> tunable(lowered.emitter->steps.begin(), lowered.emitter->steps.end());
  tunable.push_back(kEmitterStep);
  return NeighbouringSteps(tunable, steps, lowered.steps);
}

}  // namespace uopd
