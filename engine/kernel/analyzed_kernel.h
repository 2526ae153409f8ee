#ifndef UOPD_ENGINE_KERNEL_ANALYZED_KERNEL_H_
#define UOPD_ENGINE_KERNEL_ANALYZED_KERNEL_H_

#include <string>
#include <variant>

#include "absl/strings/string_view.h"
#include "engine/kernel/families/families.h"
#include "engine/kernel/nest.h"

namespace uopd {

// A scheduled kernel and its family, which is decided here once, before any target is known.
struct AnalyzedKernel : FusedKernel {
  explicit AnalyzedKernel(FusedKernel kernel);

  // Whether it belongs to any of these families.
  template <typename... Families>
  bool Is() const {
    return (std::holds_alternative<Families>(family) || ...);
  }

  // What the recognizer found. The kernel must belong to that family.
  template <typename F>
  const F& As() const {
    return std::get<F>(family);
  }

  absl::string_view FamilyName() const;
  std::string Name() const;

  Family family;
};

// Whether `nest` belongs to a family that must be a kernel by itself.
bool NeedsOwnKernel(const Nest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_ANALYZED_KERNEL_H_
