#include "engine/pattern/rule.h"

#include <cstdlib>
#include <iostream>

namespace uopd::rule_internal {
namespace {

OpSet NeededOps(const UPat::Fields& fields) {
  if (fields.early_reject) return *fields.early_reject;
  OpSet needed;
  if (fields.source_kind == UPat::Fields::Sources::kRepeat) return needed;
  for (const UPat& source : fields.sources) {
    if (source.fields().ops.ToList().size() == 1) needed = needed | source.fields().ops;
  }
  return needed;
}

}  // namespace

std::shared_ptr<const RuleData> MakeRule(std::string name, const UPat& pattern,
                                         std::vector<std::string> first_names, int arity,
                                         RuleData::Callback callback, std::source_location where) {
  auto rule = std::make_shared<const RuleData>(RuleData{
      .name = std::move(name),
      .location = pattern.location().value_or(
          SourceLocation{where.file_name(), static_cast<int>(where.line())}),
      .ops = pattern.fields().ops,
      .needed_ops = NeededOps(pattern.fields()),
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

}  // namespace uopd::rule_internal
