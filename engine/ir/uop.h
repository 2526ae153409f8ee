#ifndef UOPD_ENGINE_IR_UOP_H_
#define UOPD_ENGINE_IR_UOP_H_

#include <any>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "engine/ir/arg.h"
#include "engine/ir/dtype.h"
#include "engine/ir/op.h"
#include "engine/ir/op_set.h"

namespace uopd {

class UOp;
using UOps = std::vector<UOp>;
using UOpSpan = absl::Span<const UOp>;
using MaybeUOp = std::optional<UOp>;

namespace ir_internal {

// One allocation holds this header, the sources, the payload if there is one, any dimensions that
// the shape does not borrow from a source, and the annotations if there are any. Only `references`
// and `has_slice` change once it is made.
//
// Large graphs do not fit in the caches, so a compile's time follows this struct's size. The fields
// that every walk reads come last, beside the sources.
struct Node {
  uint64_t content_hash = 0;
  int64_t vmin = 0;
  int64_t vmax = 0;
  const UOp* shape = nullptr;
  DType dtype;
  uint32_t rank = 0;
  uint32_t table_hash = 0;
  OpSet reachable_ops;
  std::atomic<uint32_t> references = 1;
  uint32_t source_count = 0;
  Op op = Op::kNoop;
  bool has_arg = false;
  bool owns_shape = false;
  bool has_annotations = false;
  bool has_tag = false;
  std::atomic<bool> has_slice = false;  // Whether DependsOn has kept its answers.
};

extern const Arg kNoArg;

// Frees a node that has no references, and without recursion whatever only it kept alive.
void Destroy(Node* node);

class NodeFactory;

}  // namespace ir_internal

// A counted handle to an immutable, interned node: equal structure is equal identity. Thread-safe.
// Shape and bounds are computed when a node is made, so every accessor is O(1).
class UOp {
 public:
  UOp() = default;  // Null.
  UOp(const UOp& other) : node_(other.node_) {
    if (node_ != nullptr) node_->references.fetch_add(1, std::memory_order_relaxed);
  }
  UOp(UOp&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  UOp& operator=(UOp other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~UOp() {
    if (node_ != nullptr && node_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      ir_internal::Destroy(node_);
    }
  }

  // Unchecked, and folds nothing. engine/ir/verify.h has the checked form.
  static UOp Make(Op op, DType dtype, UOpSpan sources = {}, Arg arg = {});
  static UOp Make(Op op, DType dtype, UOpSpan sources, Arg arg, Tag tag);

  // The number of nodes in the process.
  static int64_t LiveCount();
  // How often the process has asked for a node, whether new or not. Tests bound a pass's work by
  // it.
  static int64_t InternCount();

  explicit operator bool() const { return node_ != nullptr; }
  Op op() const { return node_->op; }
  bool is(Op op) const { return node_->op == op; }
  bool is(OpSet set) const { return set.contains(node_->op); }
  DType dtype() const { return node_->dtype; }
  UOpSpan sources() const { return {reinterpret_cast<const UOp*>(node_ + 1), node_->source_count}; }
  const UOp& source(size_t i) const { return sources().data()[i]; }
  const Arg& arg() const {
    return node_->has_arg ? *reinterpret_cast<const Arg*>(sources().end()) : ir_internal::kNoArg;
  }
  template <typename T>
  const T& arg_as() const {
    return std::get<T>(arg());
  }
  const Tag& tag() const;
  bool has_tag() const { return node_->has_tag; }

  // Of the op, type, payload and the sources' hashes, but not of tags. The same in every process.
  uint64_t content_hash() const { return node_->content_hash; }

  // The ops of this node and of all that it depends on.
  OpSet reachable_ops() const { return node_->reachable_ops; }
  bool reaches(OpSet set) const { return node_->reachable_ops.intersects(set); }

  // Whether `other` is this node or one that it depends on. The first call walks the graph and
  // leaves the answers on this node alone; later ones are O(1).
  bool DependsOn(const UOp& other) const;

  // Index scalars. Empty for scalars, vectors and effects.
  UOpSpan shape() const { return {node_->shape, node_->rank}; }

  // Inclusive bounds over every lane of an integer or bool value, allowing for wrap-around; all of
  // int64 where nothing narrower is known or the value may not fit in one.
  int64_t vmin() const { return node_->vmin; }
  int64_t vmax() const { return node_->vmax; }

  // Each changes one part of the node and keeps the rest, the tag included.
  UOp WithSources(UOpSpan sources) const;
  UOp WithDType(DType dtype) const;
  UOp WithArg(Arg arg) const;
  UOp WithTag(Tag tag) const;

  struct Changes {
    std::optional<Op> op;
    std::optional<DType> dtype;
    std::optional<UOps> sources;
    std::optional<Arg> arg;
    std::optional<Tag> tag;
  };
  UOp Replace(const Changes& changes) const;

  // A twin that carries `metadata`. It is not interned, so it equals no other node.
  UOp WithMetadata(std::any metadata) const;
  // Null if there is none, or none of type T.
  const std::any* raw_metadata() const;
  template <typename T>
  const T* metadata() const {
    return std::any_cast<T>(raw_metadata());
  }

  // Tells live nodes apart without keeping them alive. It differs from run to run, so nothing may
  // be ordered by it.
  const void* id() const { return node_; }

  // Whether the node has another handle than this one. If not, a walk can reach it in only this
  // way, and need not remember having seen it.
  bool is_shared() const { return node_->references.load(std::memory_order_relaxed) > 1; }

  friend bool operator==(const UOp& a, const UOp& b) { return a.node_ == b.node_; }
  template <typename H>
  friend H AbslHashValue(H state, const UOp& u) {
    return H::combine(std::move(state), reinterpret_cast<uintptr_t>(u.node_));
  }

 private:
  friend class ir_internal::NodeFactory;

  ir_internal::Node* node_ = nullptr;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_UOP_H_
