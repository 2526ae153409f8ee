#include "engine/schedule/graph/inline_calls.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/range_scope.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int64_t kMaxInlinedNodes = 1 << 20;
constexpr OpSet kScratch = {Op::kAlloc, Op::kDefineLocal, Op::kDefineReg};

UOp Flattened(UOp tensor, UOpSpan shape) {
  while (tensor.is(Op::kReshape)) tensor = UOp(tensor.source(0));
  return tensor.shape() == shape ? tensor : Reshape(tensor, shape);
}

// Whether a hand-written loop, branch or access stands outside the Kernels.
bool HasLooseKernelCode(const UOp& root) {
  bool found = false;
  VisitPostOrder(
      root, [&](const UOp& u) { return u == root || !u.is(Op::kSink); },
      [&](const UOp& u) { found |= u.is({Op::kEnd, Op::kIf, Op::kLoad, Op::kStore}); });
  return found;
}

class Inliner {
 public:
  // `callers` is Call or Kernel.
  explicit Inliner(Op callers) : callers_(callers) {}

  absl::StatusOr<UOp> Run(const UOp& root) {
    for (const UOp& u : CollectNodes(root, [](const UOp& u) { return u.is(kScratch); })) {
      last_slot_ = std::max<int64_t>(last_slot_, ParamSlot(u));
    }
    // Inner calls come first, so a body holds none by the time it is copied.
    UOp result = Transform(
        root, [&](const UOp& u) { return status_.ok() && u.reaches(callers_) ? UOp() : u; },
        [&](const UOp& u, UOpSpan sources) {
          if (!u.is(callers_) || !status_.ok()) return Rebuild(u, sources);
          return Instantiate(u, sources[0], sources.subspan(1));
        });
    if (!status_.ok()) return status_;
    return result;
  }

 private:
  UOp Instantiate(const UOp& call, const UOp& body, UOpSpan arguments) {
    // A Contiguous that is assigned to is scratch storage too. A tag keeps each call's distinct.
    const bool writes = body.reaches(ops::kEffectful);
    const OpSet copied =
        kScratch | OpSet{Op::kParam, Op::kRefparam} | (writes ? OpSet(Op::kContiguous) : OpSet());
    // A Kernel reads its buffers afresh in each iteration of the loops around it.
    const UOps loops = call.is(Op::kKernel) ? scopes_.At(call) : UOps();
    UOp result = Transform(
        body,
        [&](const UOp& u) {
          const bool is_kernel_body = u.is(Op::kSink) && u != body;
          if (is_kernel_body || !u.reaches(copied)) return u;
          if (!u.is({Op::kParam, Op::kRefparam})) return UOp();
          const UOp flat = Flattened(arguments[ParamSlot(u)], u.shape());
          return loops.empty() ? flat : After(flat, loops);
        },
        [&](const UOp& u, UOpSpan sources) {
          ++inlined_nodes_;
          if (u.is(kScratch)) return u.WithArg(ParamArg{static_cast<int32_t>(++last_slot_)});
          UOp copy = Rebuild(u, sources);
          return writes && u.is(Op::kContiguous) ? copy.WithTag(Ints{inlined_nodes_}) : copy;
        });
    if (inlined_nodes_ > kMaxInlinedNodes) {
      status_.Update(absl::InvalidArgumentError(absl::StrCat(
          Describe(call), ": the graph's calls expand to more than ", kMaxInlinedNodes, " nodes")));
    }
    return result.is(Op::kSink) ? Group(result.sources()) : result;
  }

  // An argument may be a tensor where the parameter was a buffer, or the reverse. Ops whose type
  // follows their first source's are typed anew.
  UOp Rebuild(const UOp& u, UOpSpan sources) {
    if (!status_.ok()) return u;
    if (sources.empty() || sources[0].dtype() == u.source(0).dtype()) return u.WithSources(sources);
    if (u.is(Op::kBufferView) && !sources[0].dtype().is_ptr()) {
      const auto [size, offset] = u.arg_as<ViewArg>();
      return Shrink(sources[0], {offset}, {size});
    }
    const bool follows_source = u.is(
        {Op::kAfter, Op::kBarrier, Op::kBufferView, Op::kIndex, Op::kPointerIndex, Op::kPtrCat});
    absl::StatusOr<UOp> rebuilt =
        TryMake(u.op(), follows_source ? std::nullopt : std::optional(u.dtype()), sources, u.arg(),
                u.tag());
    status_.Update(rebuilt.status());
    return std::move(rebuilt).value_or(u);
  }

  const Op callers_;
  RangeScopes scopes_;
  absl::Status status_;
  int64_t last_slot_ = -1;
  int64_t inlined_nodes_ = 0;
};

}  // namespace

absl::StatusOr<UOp> InlineCalls(const UOp& root) {
  UOPD_ASSIGN_OR_RETURN(UOp flat, root.reaches(Op::kCall) ? Inliner(Op::kCall).Run(root) : root);
  if (!flat.reaches(Op::kKernel) || !HasLooseKernelCode(flat)) return flat;
  return Inliner(Op::kKernel).Run(flat);
}

}  // namespace uopd
