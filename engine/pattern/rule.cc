#include "engine/pattern/rule.h"

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"

namespace uopd {

std::string RuleData::Label() const {
  return absl::StrCat(name, " (", location.file, ":", location.line, ")");
}

namespace rule_internal {
namespace {

OpSet NeededOps(const UPat::Fields& fields) {
  if (fields.early_reject) return *fields.early_reject;
  OpSet needed = fields.alternatives.empty() ? OpSet() : ops::kAll;
  for (const UPat& alternative : fields.alternatives) {
    needed = needed & NeededOps(alternative.fields());
  }
  if (fields.source_kind == UPat::Fields::Sources::kRepeat) return needed;
  for (const UPat& source : fields.sources) {
    const OpSet allowed = source.fields().ops;
    if (allowed != ops::kAll && allowed.ToList().size() == 1) needed = needed | allowed;
  }
  return needed;
}

OpSet FirstOps(const UPat::Fields& fields) {
  OpSet first = fields.alternatives.empty() ? ops::kAll : OpSet();
  for (const UPat& alternative : fields.alternatives)
    first = first | FirstOps(alternative.fields());
  const bool is_ordered = fields.source_kind != UPat::Fields::Sources::kPerms;
  return is_ordered && !fields.sources.empty() ? first & fields.sources[0].fields().ops : first;
}

Screen ScreenOf(const UPat::Fields& fields) {
  const bool is_leaf = fields.source_kind == UPat::Fields::Sources::kAny &&
                       fields.alternatives.empty() && !fields.gate;
  return {.types = fields.types,
          .needed_ops = NeededOps(fields),
          .first_ops = FirstOps(fields),
          .test = is_leaf && !fields.tests.empty() ? fields.tests.data() : nullptr};
}

}  // namespace

std::shared_ptr<const RuleData> MakeRule(std::string name, const UPat& pattern,
                                         std::vector<std::string> first_names, int arity,
                                         RuleData::Callback callback, std::source_location where) {
  auto rule = std::make_shared<const RuleData>(RuleData{
      .name = std::move(name),
      .location = pattern.location().value_or(
          SourceLocation{where.file_name(), static_cast<int>(where.line())}),
      .screen = ScreenOf(pattern.fields()),
      .pattern = CompiledPattern(pattern, std::move(first_names)),
      .callback = std::move(callback),
  });
  if (arity != kTakesBindings && arity != std::ssize(rule->pattern.names())) {
    std::cerr << rule->location.file << ":" << rule->location.line << ": rule " << rule->name
              << " captures " << rule->pattern.names().size() << " nodes, but its callback takes "
              << arity << "\n";
    std::abort();
  }
  return rule;
}

}  // namespace rule_internal
}  // namespace uopd
