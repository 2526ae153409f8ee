#ifndef UOPD_CLIENT_CPP_TENSOR_STORAGE_H_
#define UOPD_CLIENT_CPP_TENSOR_STORAGE_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"

// The leaves of a Tensor's graph: flat nodes that carry a session's buffer as metadata, and so keep
// it for as long as any graph needs it.

namespace uopd::client {

class Session;

absl::StatusOr<UOp> UploadLeaf(Session& session, DType dtype, absl::string_view bytes);

// A leaf with the elements of `value`, a graph of leaves with a constant shape.
absl::StatusOr<UOp> ComputeLeaf(Session& session, const UOp& value);

absl::StatusOr<std::string> DownloadLeaf(const UOp& leaf);

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_TENSOR_STORAGE_H_
