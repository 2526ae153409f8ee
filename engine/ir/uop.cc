#include "engine/ir/uop.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <new>

#include "absl/container/inlined_vector.h"
#include "engine/ir/bounds.h"
#include "engine/ir/field_writer.h"
#include "engine/ir/intern_table.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace ir_internal {

constinit const Arg kNoArg;

namespace {

struct Annotations {
  Tag tag;
  std::any metadata;
};

class Hasher {
 public:
  void Word(uint64_t word) {
    const auto product = static_cast<unsigned __int128>(state_ ^ word) * 0x9E3779B97F4A7C15U;
    state_ = (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) + kSeed;
  }
  void Bytes(const std::string& bytes) { Word(XXH64(bytes.data(), bytes.size(), 0)); }
  uint64_t value() const { return state_; }

 private:
  static constexpr uint64_t kSeed = 0x243F6A8885A308D3U;
  uint64_t state_ = kSeed;
};

// The nodes whose table hash begins with the shard's number. A node whose count has reached zero
// stays in the table until its destroyer takes the lock; look-ups pass over it, so it is never
// revived.
struct alignas(64) Shard {
  std::mutex mutex;
  InternTable table;
  int64_t requests = 0;
};

constexpr int kShardBits = 6;

// Never destroyed, because static UOps may outlive any other static.
std::array<Shard, 1 << kShardBits>& Shards() {
  static auto* const shards = new std::array<Shard, 1 << kShardBits>;
  return *shards;
}

Shard& ShardOf(uint32_t hash) { return Shards()[hash >> (32 - kShardBits)]; }

// The backward slice of each node that DependsOn was called on. It holds no references: a node
// keeps all that it depends on alive.
struct Slices {
  std::mutex mutex;
  absl::flat_hash_map<const Node*, absl::flat_hash_set<const void*>> by_node;
};

Slices& KeptSlices() {
  static auto* const slices = new Slices;
  return *slices;
}

// The parts of a node's allocation, in order.
UOp* SourcesOf(Node& node) { return reinterpret_cast<UOp*>(&node + 1); }
Arg* ArgOf(Node& node) { return reinterpret_cast<Arg*>(SourcesOf(node) + node.source_count); }
UOp* DimensionsOf(Node& node) { return reinterpret_cast<UOp*>(ArgOf(node) + node.has_arg); }
Annotations* AnnotationsOf(Node& node) {
  return reinterpret_cast<Annotations*>(DimensionsOf(node) + (node.owns_shape ? node.rank : 0));
}

bool TryReference(Node& node) {
  uint32_t count = node.references.load(std::memory_order_relaxed);
  while (count != 0) {
    if (node.references.compare_exchange_weak(count, count + 1, std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

bool HasArg(Node& node, const Arg& arg) {
  return node.has_arg ? *ArgOf(node) == arg : KindOf(arg) == ArgKind::kNone;
}

// A node with metadata equals no other.
bool HasAnnotations(Node& node, const Annotations* annotations) {
  if (annotations == nullptr || !node.has_annotations) {
    return annotations == nullptr && !node.has_annotations;
  }
  const Annotations& own = *AnnotationsOf(node);
  return own.tag == annotations->tag && !own.metadata.has_value() &&
         !annotations->metadata.has_value();
}

uint32_t TableHash(Hasher fields, UOpSpan sources, const Annotations* annotations) {
  for (const UOp& source : sources) fields.Word(reinterpret_cast<uintptr_t>(source.id()));
  if (annotations != nullptr) {
    FieldWriter(fields).WriteTag(annotations->tag);
    // Twins with metadata would otherwise all collide.
    static std::atomic<uint64_t> twins = 0;
    if (annotations->metadata.has_value()) fields.Word(++twins);
  }
  return static_cast<uint32_t>(fields.value() >> 32) ^ static_cast<uint32_t>(fields.value());
}

}  // namespace

class NodeFactory {
 public:
  // ArgRef is `Arg` or `const Arg&`: a payload is copied only into a node that is new. A new node
  // takes the contents of `annotations`, which is null if there are none.
  template <typename ArgRef>
  static UOp Intern(Op op, DType dtype, UOpSpan sources, ArgRef&& arg, Annotations* annotations) {
    Hasher content;
    FieldWriter(content).WriteFields(op, dtype, sources.size(), arg);
    const uint32_t hash = TableHash(content, sources, annotations);

    Shard& shard = ShardOf(hash);
    shard.table.Prefetch(hash);

    // This may make nodes, so it comes before the lock.
    UOps own_dimensions;
    const UOpSpan shape = InferShape(op, dtype, sources, arg, own_dimensions);

    UOp result;
    const std::lock_guard lock(shard.mutex);
    ++shard.requests;
    result.node_ = shard.table.Find(hash, [&](Node& node) {
      return node.op == op && node.dtype == dtype &&
             UOpSpan(SourcesOf(node), node.source_count) == sources && HasArg(node, arg) &&
             HasAnnotations(node, annotations) && TryReference(node);
    });
    if (result) return result;

    OpSet reachable = op;
    for (const UOp& source : sources) {
      content.Word(source.content_hash());
      reachable = reachable | source.reachable_ops();
    }
    const Bounds bounds = InferBounds(op, dtype, sources, arg);
    const bool has_arg = KindOf(arg) != ArgKind::kNone;
    const size_t bytes = sizeof(Node) + (sources.size() + own_dimensions.size()) * sizeof(UOp) +
                         (has_arg ? sizeof(Arg) : 0) +
                         (annotations != nullptr ? sizeof(Annotations) : 0);
    Node& node = *new (::operator new(bytes)) Node{
        .content_hash = content.value(),
        .vmin = bounds.min,
        .vmax = bounds.max,
        .shape = shape.data(),
        .dtype = dtype,
        .rank = static_cast<uint32_t>(shape.size()),
        .table_hash = hash,
        .reachable_ops = reachable,
        .source_count = static_cast<uint32_t>(sources.size()),
        .op = op,
        .has_arg = has_arg,
        .owns_shape = !own_dimensions.empty(),
        .has_annotations = annotations != nullptr,
        .has_tag = annotations != nullptr && annotations->tag.index() != 0,
    };
    UOp* const sources_end =
        std::uninitialized_copy(sources.begin(), sources.end(), SourcesOf(node));
    if (has_arg) new (ArgOf(node)) Arg(std::forward<ArgRef>(arg));
    if (node.owns_shape) {
      std::uninitialized_move(own_dimensions.begin(), own_dimensions.end(), DimensionsOf(node));
      node.shape = DimensionsOf(node);
    } else if (!shape.empty() && shape.end() == sources.end()) {
      node.shape = sources_end - shape.size();
    }
    if (annotations != nullptr) new (AnnotationsOf(node)) Annotations(std::move(*annotations));
    shard.table.Insert(hash, &node);
    result.node_ = &node;
    return result;
  }

  static void Destroy(Node* first) {
    absl::InlinedVector<Node*, 32> dead = {first};
    const auto release = [&dead](UOpSpan handles) {
      for (const UOp& handle : handles) {
        if (handle.node_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
          dead.push_back(handle.node_);
        }
      }
    };
    // Nodes leave the table a batch at a time, so that the cache misses on their entries overlap.
    constexpr size_t kBatch = 32;
    absl::InlinedVector<Node*, kBatch> batch;
    while (!dead.empty()) {
      Node& node = *batch.emplace_back(dead.back());
      dead.pop_back();
      ShardOf(node.table_hash).table.Prefetch(node.table_hash);
      release({SourcesOf(node), node.source_count});
      if (node.owns_shape) release({DimensionsOf(node), node.rank});
      if (batch.size() < kBatch && !dead.empty()) continue;
      for (Node* each : batch) Free(*each);
      batch.clear();
    }
  }

 private:
  static void Free(Node& node) {
    Forget(node);
    if (node.has_annotations) std::destroy_at(AnnotationsOf(node));
    if (node.has_arg) std::destroy_at(ArgOf(node));
    ::operator delete(&node);
  }

  static void Forget(const Node& node) {
    if (node.has_slice.load(std::memory_order_relaxed)) {
      const std::lock_guard lock(KeptSlices().mutex);
      KeptSlices().by_node.erase(&node);
    }
    Shard& shard = ShardOf(node.table_hash);
    const std::lock_guard lock(shard.mutex);
    shard.table.Erase(node.table_hash, &node);
  }
};

void Destroy(Node* node) { NodeFactory::Destroy(node); }

}  // namespace ir_internal

namespace {

using ir_internal::Annotations;
using ir_internal::NodeFactory;

template <typename ArgRef>
UOp InternTagged(Op op, DType dtype, UOpSpan sources, ArgRef&& arg, Tag tag) {
  const bool has_tag = !std::holds_alternative<std::monostate>(tag);
  Annotations annotations = {.tag = std::move(tag)};
  return NodeFactory::Intern(op, dtype, sources, std::forward<ArgRef>(arg),
                             has_tag ? &annotations : nullptr);
}

}  // namespace

UOp UOp::Make(Op op, DType dtype, UOpSpan sources, Arg arg) {
  return NodeFactory::Intern(op, dtype, sources, std::move(arg), nullptr);
}

UOp UOp::Make(Op op, DType dtype, UOpSpan sources, Arg arg, Tag tag) {
  return InternTagged(op, dtype, sources, std::move(arg), std::move(tag));
}

int64_t UOp::LiveCount() {
  size_t count = 0;
  for (ir_internal::Shard& shard : ir_internal::Shards()) {
    const std::lock_guard lock(shard.mutex);
    count += shard.table.size();
  }
  return static_cast<int64_t>(count);
}

int64_t UOp::InternCount() {
  int64_t count = 0;
  for (ir_internal::Shard& shard : ir_internal::Shards()) {
    const std::lock_guard lock(shard.mutex);
    count += shard.requests;
  }
  return count;
}

const Tag& UOp::tag() const {
  static const Tag* const kAbsent = new Tag;
  return has_tag() ? ir_internal::AnnotationsOf(*node_)->tag : *kAbsent;
}

bool UOp::DependsOn(const UOp& other) const {
  if (!reaches(other.op())) return false;
  ir_internal::Slices& slices = ir_internal::KeptSlices();
  const std::lock_guard lock(slices.mutex);
  absl::flat_hash_set<const void*>& slice = slices.by_node[node_];
  if (!node_->has_slice.exchange(true, std::memory_order_relaxed)) {
    VisitPostOrder(
        *this, [](const UOp&) { return true; }, [&](const UOp& u) { slice.insert(u.id()); });
  }
  return slice.contains(other.id());
}

UOp UOp::WithSources(UOpSpan sources) const {
  if (sources == this->sources()) return *this;
  return has_tag() ? InternTagged(op(), dtype(), sources, arg(), tag())
                   : NodeFactory::Intern(op(), dtype(), sources, arg(), nullptr);
}

UOp UOp::WithDType(DType dtype) const { return Replace({.dtype = dtype}); }

UOp UOp::WithArg(Arg arg) const { return Replace({.arg = std::move(arg)}); }

UOp UOp::WithTag(Tag tag) const { return Replace({.tag = std::move(tag)}); }

UOp UOp::Replace(const Changes& changes) const {
  const Op new_op = changes.op.value_or(op());
  const DType new_dtype = changes.dtype.value_or(dtype());
  const UOpSpan new_sources = changes.sources ? UOpSpan(*changes.sources) : sources();
  const Arg& new_arg = changes.arg ? *changes.arg : arg();
  const Tag& new_tag = changes.tag ? *changes.tag : tag();
  if (new_op == op() && new_dtype == dtype() && new_sources == sources() && new_arg == arg() &&
      new_tag == tag()) {
    return *this;
  }
  return InternTagged(new_op, new_dtype, new_sources, new_arg, new_tag);
}

UOp UOp::WithMetadata(std::any metadata) const {
  if (!metadata.has_value()) return Make(op(), dtype(), sources(), arg(), tag());
  Annotations annotations = {tag(), std::move(metadata)};
  return NodeFactory::Intern(op(), dtype(), sources(), arg(), &annotations);
}

const std::any* UOp::raw_metadata() const {
  if (!node_->has_annotations) return nullptr;
  const std::any& metadata = ir_internal::AnnotationsOf(*node_)->metadata;
  return metadata.has_value() ? &metadata : nullptr;
}

}  // namespace uopd
