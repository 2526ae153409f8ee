// A clang-tidy plugin that keeps every check out of the system's headers. clang-tidy 19 matches
// them all and then discards what it found there, which is most of its run time.

#include <vector>

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"
#include "clang-tidy/ClangTidyModuleRegistry.h"

namespace uopd {
namespace {

using clang::ast_matchers::MatchFinder;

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

class Module : public clang::tidy::ClangTidyModule {
 public:
  void addCheckFactories(clang::tidy::ClangTidyCheckFactories& factories) override {
    factories.registerCheck<SkipSystemHeaders>("uopd-skip-system-headers");
  }
};

const clang::tidy::ClangTidyModuleRegistry::Add<Module> kRegistration("uopd", "uopd's checks");

}  // namespace
}  // namespace uopd
