// The project's own clang-tidy checks.

#include <vector>

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"
#include "clang-tidy/ClangTidyModuleRegistry.h"

namespace uopd {
namespace {

using clang::ast_matchers::MatchFinder;

// Keeps every check out of the system's headers. clang-tidy 19 matches them all and then discards
// what it found there, which is most of its run time.
class SkipSystemHeaders : public clang::tidy::ClangTidyCheck {
 public:
  using ClangTidyCheck::ClangTidyCheck;

  // The translation unit is matched before its children are visited.
  void registerMatchers(MatchFinder* finder) override {
    finder->addMatcher(clang::ast_matchers::translationUnitDecl(), this);
  }

  void check(const MatchFinder::MatchResult& result) override {
    const clang::SourceManager& sources = *result.SourceManager;
    std::vector<clang::Decl*> ours;
    // What a precompiled header declares is the system's, and is not worth loading.
    for (clang::Decl* decl : result.Context->getTranslationUnitDecl()->noload_decls()) {
      const clang::SourceLocation location = sources.getExpansionLoc(decl->getLocation());
      if (location.isValid() && !sources.isInSystemHeader(location)) ours.push_back(decl);
    }
    result.Context->setTraversalScope(ours);
  }
};

// Reports a type that a source file defines with external linkage, although no header declares it.
// Another file may define one of the same name, and the linker would then mix up their members.
class ExposedType : public clang::tidy::ClangTidyCheck {
 public:
  using ClangTidyCheck::ClangTidyCheck;

  void registerMatchers(MatchFinder* finder) override {
    namespace m = clang::ast_matchers;
    finder->addMatcher(m::tagDecl(m::isDefinition(), m::isExpansionInMainFile()).bind("type"),
                       this);
  }

  void check(const MatchFinder::MatchResult& result) override {
    const auto* type = result.Nodes.getNodeAs<clang::TagDecl>("type");
    const clang::SourceManager& sources = *result.SourceManager;
    const clang::SourceLocation first =
        sources.getExpansionLoc(type->getFirstDecl()->getLocation());
    if (type->getDeclContext()->isFileContext() && type->getIdentifier() != nullptr &&
        !clang::isa<clang::ClassTemplateSpecializationDecl>(type) && type->isExternallyVisible() &&
        sources.isInMainFile(first) && sources.getFilename(first).ends_with(".cc")) {
      diag(type->getLocation(), "%0 belongs in an unnamed namespace or a header") << type;
    }
  }
};

class Module : public clang::tidy::ClangTidyModule {
 public:
  void addCheckFactories(clang::tidy::ClangTidyCheckFactories& factories) override {
    factories.registerCheck<SkipSystemHeaders>("uopd-skip-system-headers");
    factories.registerCheck<ExposedType>("uopd-exposed-type");
  }
};

const clang::tidy::ClangTidyModuleRegistry::Add<Module> kRegistration("uopd", "uopd's checks");

}  // namespace
}  // namespace uopd
