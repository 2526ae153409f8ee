#ifndef UOPD_HOST_TEXT_H_
#define UOPD_HOST_TEXT_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd {

// Text as UTF-8 with LF line ends, from UTF-8 or UTF-16, with or without a byte order mark.
absl::StatusOr<std::string> DecodeText(absl::string_view bytes);

}  // namespace uopd

#endif  // UOPD_HOST_TEXT_H_
