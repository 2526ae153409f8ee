#ifndef UOPD_ENGINE_BACKENDS_GPU_RENDER_C_ARGUMENTS_H_
#define UOPD_ENGINE_BACKENDS_GPU_RENDER_C_ARGUMENTS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/backends/gpu/render/c_dialect.h"

namespace uopd {

// A list in parentheses: `buffer(i)` for each buffer, then each variable after `variable_type`.
inline std::string CArguments(const CFunction& function,
                              absl::FunctionRef<std::string(size_t)> buffer,
                              absl::string_view variable_type) {
  std::vector<std::string> list;
  list.reserve(function.buffers_may_change.size() + function.variables);
  for (size_t i = 0; i < function.buffers_may_change.size(); ++i) list.push_back(buffer(i));
  for (int i = 0; i < function.variables; ++i) list.push_back(absl::StrCat(variable_type, "n", i));
  return absl::StrCat("(", absl::StrJoin(list, ", "), ")");
}

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RENDER_C_ARGUMENTS_H_
