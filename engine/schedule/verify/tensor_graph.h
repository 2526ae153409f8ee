#ifndef UOPD_ENGINE_SCHEDULE_VERIFY_TENSOR_GRAPH_H_
#define UOPD_ENGINE_SCHEDULE_VERIFY_TENSOR_GRAPH_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

// Verifiers of the forms that are made of tensors. Errors are those of engine/ir/stage_error.h.

namespace uopd {

// `graph` is a valid request that has no Call.
absl::Status VerifyInlinedGraph(const UOp& graph);

// Each node of `graph` is valid. No tensor is on several devices, and each Copy has one source.
absl::Status VerifyExpandedGraph(const Workspace& work);

// `graph` also has only tensor-level ops outside its Kernels: no marker, no Bind and no Bitcast
// that changes an element's size.
absl::Status VerifyPreparedGraph(const Workspace& work);

// Each of `writes` has a pure value that fits its target, which is a view of a state. No two make
// the same version of an alias class, and each state that is read is made by one or exists at
// entry.
absl::Status VerifyWrites(const Workspace& work);

// The same, for one device's writes, in which no Copy remains.
absl::Status VerifyDeviceWrites(const Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_VERIFY_TENSOR_GRAPH_H_
