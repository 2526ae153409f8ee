#ifndef UOPD_ENGINE_PROGRAM_STATUS_MACROS_H_
#define UOPD_ENGINE_PROGRAM_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define UOPD_RETURN_IF_ERROR(expr)                                                \
  do {                                                                            \
    if (absl::Status uopd_status = (expr); !uopd_status.ok()) return uopd_status; \
  } while (false)

#define UOPD_CONCAT_INNER(a, b) a##b
#define UOPD_CONCAT(a, b) UOPD_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `lhs` may be a declaration.
#define UOPD_ASSIGN_OR_RETURN_INNER(result, lhs, expr) \
  auto result = (expr);                                \
  if (!result.ok()) return std::move(result).status(); \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define UOPD_ASSIGN_OR_RETURN(lhs, expr) \
  UOPD_ASSIGN_OR_RETURN_INNER(UOPD_CONCAT(uopd_result_, __LINE__), lhs, expr)

#endif  // UOPD_ENGINE_PROGRAM_STATUS_MACROS_H_
