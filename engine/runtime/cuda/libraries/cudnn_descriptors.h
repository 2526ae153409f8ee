#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_DESCRIPTORS_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_DESCRIPTORS_H_

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/runtime/cuda/libraries/cudnn_api.h"

namespace uopd::cudnn {

absl::Status Check(const Functions& api, int status, const char* call);

// A name, and values of one of cuDNN's types. It refers to the values, so it lasts only as long as
// they do: usually, for the expression that makes a descriptor.
struct Attribute {
  template <typename T>
  Attribute(int32_t name, int32_t type, const T& value)
      : name(name), type(type), values(static_cast<const void*>(&value)) {}
  Attribute(int32_t name, void* const& descriptor) : Attribute(name, kDescriptorType, descriptor) {}
  Attribute(int32_t name, const int64_t& value) : Attribute(name, kInt64Type, value) {}

  template <typename List>
  static Attribute Of(int32_t name, int32_t type, const List& list) {
    Attribute attribute(name, type, list.front());
    attribute.count = static_cast<int64_t>(list.size());
    return attribute;
  }

  int32_t name;
  int32_t type;
  int64_t count = 1;
  const void* values;
};

// Makes and owns descriptors. After the first error every call does nothing, and status() has it.
class Descriptors {
 public:
  explicit Descriptors(const Functions& api) : api_(api) {}
  Descriptors(const Descriptors&) = delete;
  ~Descriptors();

  const absl::Status& status() const { return status_; }

  // One that is not finalized, for Get to fill.
  void* Empty(int32_t kind);
  void* Make(int32_t kind, absl::Span<const Attribute> attributes);

  // Reads up to `most` values, and returns how many there are.
  int64_t Get(void* descriptor, int32_t name, int32_t type, int64_t most, void* values);

 private:
  const Functions& api_;
  std::vector<void*> owned_;
  absl::Status status_;
};

}  // namespace uopd::cudnn

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_DESCRIPTORS_H_
