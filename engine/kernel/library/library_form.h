#ifndef UOPD_ENGINE_KERNEL_LIBRARY_LIBRARY_FORM_H_
#define UOPD_ENGINE_KERNEL_LIBRARY_LIBRARY_FORM_H_

#include <optional>
#include <vector>

#include "engine/ir/uop.h"
#include "engine/kernel/nest.h"
#include "engine/program/library_call.h"

namespace uopd {

// A LibraryTensor whose buffer and sizes are still nodes.
struct StridedArray {
  struct Dimension {
    UOp size;
    UOp stride;
  };

  LibraryTensor::Role role = LibraryTensor::Role::kOutput;
  UOp buffer;
  UOp offset;
  std::vector<Dimension> dimensions;
};

// Work that is exactly one library call.
struct LibraryForm {
  LibraryCall call;  // Without its tensors.
  std::vector<StridedArray> arrays;

  bool is_product() const { return call.operation == LibraryCall::Operation::kProduct; }
};

// None unless `nest` is a large product or convolution of plain arrays, in layouts and with an
// epilogue that cuBLASLt or cuDNN has fast code for. The scheduler asks this of the nests that it
// builds, and the library emitters of the finished kernels.
std::optional<LibraryForm> FindLibraryForm(const Nest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_LIBRARY_LIBRARY_FORM_H_
