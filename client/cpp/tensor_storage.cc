#include "client/cpp/tensor_storage.h"

#include <memory>
#include <vector>

#include "client/cpp/session.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd::client {
namespace {

using Storage = std::shared_ptr<Buffer>;

Buffer& BufferOf(const UOp& leaf) { return **leaf.metadata<Storage>(); }

absl::StatusOr<UOp> NewLeaf(Session& session, DType dtype, int64_t elements) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(elements, dtype.bytes(), &bytes)) {
    return absl::ResourceExhaustedError("the tensor's size in bytes overflows");
  }
  UOPD_ASSIGN_OR_RETURN(Storage storage, session.Allocate(bytes));
  return Param(0, dtype, elements).WithMetadata(std::move(storage));
}

}  // namespace

absl::StatusOr<UOp> UploadLeaf(Session& session, DType dtype, absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(UOp leaf, NewLeaf(session, dtype, std::ssize(bytes) / dtype.bytes()));
  UOPD_RETURN_IF_ERROR(BufferOf(leaf).Write(0, bytes));
  return leaf;
}

absl::StatusOr<UOp> ComputeLeaf(Session& session, const UOp& value) {
  UOp source = value;
  while (source.is(Op::kReshape)) source = source.source(0);
  if (source.is(Op::kParam)) return source;

  const int64_t elements = MaxElementCount(value.shape()).value_or(INT64_MAX);
  UOPD_ASSIGN_OR_RETURN(UOp result, NewLeaf(session, value.dtype().base(), elements));
  if (elements == 0) return result;
  const UOp work = Sink({Assign(Reshape(result, value.shape()), value)});
  // Numbered in the order that they are met, equal formulas are equal graphs, and hit the cache.
  UOpMap parameters;
  std::vector<Argument> arguments;
  for (const UOp& leaf : CollectNodes(work, [](const UOp& u) { return u.is(Op::kParam); })) {
    parameters[leaf] =
        Param(static_cast<int32_t>(arguments.size()), leaf.dtype().base(), leaf.dtype().ptr_size());
    arguments.push_back({&BufferOf(leaf)});
  }
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Function> function,
                        session.Compile(EncodeGraph(Substitute(work, parameters))));
  UOPD_RETURN_IF_ERROR(function->Run(arguments).status());
  return result;
}

absl::StatusOr<std::string> DownloadLeaf(const UOp& leaf) {
  std::string bytes(BufferOf(leaf).size(), '\0');
  UOPD_RETURN_IF_ERROR(BufferOf(leaf).Read(0, absl::MakeSpan(bytes)));
  return bytes;
}

}  // namespace uopd::client
