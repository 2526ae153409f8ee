#include "engine/runtime/cuda/libraries/cudnn_descriptors.h"

#include "absl/strings/str_cat.h"

namespace uopd::cudnn {

absl::Status Check(const Functions& api, int status, const char* call) {
  if (status == 0) return absl::OkStatus();
  // The thousands are the status's category.
  const bool is_refusal = status / 1000 * 1000 == kNotSupported;
  return absl::Status(is_refusal ? absl::StatusCode::kUnimplemented : absl::StatusCode::kInternal,
                      absl::StrCat(call, " failed with ", api.cudnnGetErrorString(status)));
}

Descriptors::~Descriptors() {
  for (; !owned_.empty(); owned_.pop_back()) api_.cudnnBackendDestroyDescriptor(owned_.back());
}

void* Descriptors::Empty(int32_t kind) {
  void* descriptor = nullptr;
  if (!status_.ok()) return nullptr;
  status_ = Check(api_, api_.cudnnBackendCreateDescriptor(kind, &descriptor),
                  "cudnnBackendCreateDescriptor");
  return status_.ok() ? owned_.emplace_back(descriptor) : nullptr;
}

void* Descriptors::Make(int32_t kind, absl::Span<const Attribute> attributes) {
  void* descriptor = Empty(kind);
  for (const auto& [name, type, count, values] : attributes) {
    if (!status_.ok()) break;
    status_ = Check(api_, api_.cudnnBackendSetAttribute(descriptor, name, type, count, values),
                    "cudnnBackendSetAttribute");
  }
  if (status_.ok()) {
    status_ = Check(api_, api_.cudnnBackendFinalize(descriptor), "cudnnBackendFinalize");
  }
  return descriptor;
}

int64_t Descriptors::Get(void* descriptor, int32_t name, int32_t type, int64_t most, void* values) {
  int64_t count = 0;
  if (!status_.ok()) return 0;
  status_ = Check(api_, api_.cudnnBackendGetAttribute(descriptor, name, type, most, &count, values),
                  "cudnnBackendGetAttribute");
  return status_.ok() ? count : 0;
}

}  // namespace uopd::cudnn
