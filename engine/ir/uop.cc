#include "engine/ir/uop.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <new>

#include "engine/ir/bounds.h"
#include "engine/ir/field_writer.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace ir_internal {

// Holds no references: the node keeps all that it depends on alive.
struct Slice {
  absl::flat_hash_set<const void*> ids;
};

namespace {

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

// A chained hash table of the nodes whose table hash begins with the shard's number. It holds no
// references. A node whose count has reached zero stays linked until its destroyer takes the lock;
// look-ups pass over it, so it is never revived.
class alignas(64) Shard {
 public:
  std::mutex& mutex() { return mutex_; }
  size_t size() const { return size_; }
  Node*& Bucket(uint64_t hash) { return buckets_[hash & (buckets_.size() - 1)]; }

  void Insert(Node* node) {
    if (++size_ > buckets_.size() / 2) Rehash(buckets_.size() * 4);
    node->next = std::exchange(Bucket(node->table_hash), node);
  }

  void Erase(Node* node) {
    Node** link = &Bucket(node->table_hash);
    while (*link != node) link = &(*link)->next;
    *link = node->next;
    if (--size_ < buckets_.size() / 64 && buckets_.size() > kKeptBuckets)
      Rehash(buckets_.size() / 4);
  }

 private:
  static constexpr size_t kKeptBuckets = 4096;

  void Rehash(size_t count) {
    for (Node* node : std::exchange(buckets_, std::vector<Node*>(count))) {
      while (node != nullptr) {
        Node* const next = node->next;
        node->next = std::exchange(Bucket(node->table_hash), node);
        node = next;
      }
    }
  }

  std::mutex mutex_;
  std::vector<Node*> buckets_ = std::vector<Node*>(256);
  size_t size_ = 0;
};

constexpr int kShardBits = 6;

// Never destroyed, because static UOps may outlive any other static.
std::array<Shard, 1 << kShardBits>& Shards() {
  static auto* const shards = new std::array<Shard, 1 << kShardBits>;
  return *shards;
}

Shard& ShardOf(uint64_t hash) { return Shards()[hash >> (64 - kShardBits)]; }

UOp* HandlesOf(Node* node) { return reinterpret_cast<UOp*>(node + 1); }

bool TryReference(Node& node) {
  uint32_t count = node.references.load(std::memory_order_relaxed);
  while (count != 0) {
    if (node.references.compare_exchange_weak(count, count + 1, std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

bool SameAnnotations(const Annotations* a, const Annotations* b) {
  if (a == nullptr || b == nullptr) return a == b;
  return a->tag == b->tag && !a->metadata.has_value() && !b->metadata.has_value();
}

}  // namespace

class NodeFactory {
 public:
  // ArgRef is `Arg` or `const Arg&`: a payload is copied only into a node that is new.
  template <typename ArgRef>
  static UOp Intern(Op op, DType dtype, UOpSpan sources, ArgRef&& arg,
                    std::unique_ptr<const Annotations> annotations) {
    Hasher content;
    FieldWriter(content).WriteFields(op, dtype, sources.size(), arg);
    Hasher identity = content;
    for (const UOp& source : sources) identity.Word(reinterpret_cast<uintptr_t>(source.node_));
    if (annotations) FieldWriter(identity).WriteTag(annotations->tag);
    const uint64_t hash = identity.value();

    // This may make nodes, so it comes before the lock.
    UOps own_dimensions;
    const UOpSpan shape = InferShape(op, dtype, sources, arg, own_dimensions);

    UOp result;
    Shard& shard = ShardOf(hash);
    const std::lock_guard lock(shard.mutex());
    for (Node* node = shard.Bucket(hash); node != nullptr; node = node->next) {
      if (node->table_hash == hash && node->op == op && node->dtype == dtype &&
          UOpSpan(HandlesOf(node), node->source_count) == sources && node->arg == arg &&
          SameAnnotations(node->annotations.get(), annotations.get()) && TryReference(*node)) {
        result.node_ = node;
        return result;
      }
    }

    OpSet reachable = op;
    for (const UOp& source : sources) {
      content.Word(source.content_hash());
      reachable = reachable | source.reachable_ops();
    }
    const Bounds bounds = InferBounds(op, dtype, sources, arg);
    const size_t handles = sources.size() + own_dimensions.size();
    Node* const node = new (::operator new(sizeof(Node) + handles * sizeof(UOp))) Node{
        .op = op,
        .source_count = static_cast<uint32_t>(sources.size()),
        .handle_count = static_cast<uint32_t>(handles),
        .table_hash = hash,
        .dtype = dtype,
        .vmin = bounds.min,
        .vmax = bounds.max,
        .content_hash = content.value(),
        .reachable_ops = reachable,
        .shape = shape.data(),
        .rank = shape.size(),
        .annotations = std::move(annotations),
        .arg = std::forward<ArgRef>(arg),
    };
    UOp* const own = std::uninitialized_copy(sources.begin(), sources.end(), HandlesOf(node));
    if (!own_dimensions.empty()) {
      std::uninitialized_move(own_dimensions.begin(), own_dimensions.end(), own);
      node->shape = own;
    } else if (!shape.empty() && shape.end() == sources.end()) {
      node->shape = own - shape.size();
    }
    shard.Insert(node);
    result.node_ = node;
    return result;
  }

  static void Destroy(Node* first) {
    // Unlinked nodes wait in a list threaded through `next`.
    Node* dead = nullptr;
    const auto retire = [&dead](Node* node) {
      Shard& shard = ShardOf(node->table_hash);
      const std::lock_guard lock(shard.mutex());
      shard.Erase(node);
      node->next = std::exchange(dead, node);
    };
    retire(first);
    while (dead != nullptr) {
      Node* const node = std::exchange(dead, dead->next);
      for (const UOp& handle : UOpSpan(HandlesOf(node), node->handle_count)) {
        if (handle.node_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
          retire(handle.node_);
        }
      }
      delete node->slice.load(std::memory_order_relaxed);
      node->~Node();
      ::operator delete(node);
    }
  }
};

void Destroy(Node* node) { NodeFactory::Destroy(node); }

}  // namespace ir_internal

namespace {

using ir_internal::Annotations;
using ir_internal::NodeFactory;

std::unique_ptr<const Annotations> Tagged(Tag tag) {
  if (std::holds_alternative<std::monostate>(tag)) return nullptr;
  return std::make_unique<const Annotations>(Annotations{.tag = std::move(tag)});
}

}  // namespace

UOp UOp::Make(Op op, DType dtype, UOpSpan sources, Arg arg) {
  return NodeFactory::Intern(op, dtype, sources, std::move(arg), nullptr);
}

UOp UOp::Make(Op op, DType dtype, UOpSpan sources, Arg arg, Tag tag) {
  return NodeFactory::Intern(op, dtype, sources, std::move(arg), Tagged(std::move(tag)));
}

int64_t UOp::LiveCount() {
  size_t count = 0;
  for (ir_internal::Shard& shard : ir_internal::Shards()) {
    const std::lock_guard lock(shard.mutex());
    count += shard.size();
  }
  return static_cast<int64_t>(count);
}

const Tag& UOp::tag() const {
  static const Tag* const kAbsent = new Tag;
  return node_->annotations ? node_->annotations->tag : *kAbsent;
}

bool UOp::DependsOn(const UOp& other) const {
  if (!reaches(other.op())) return false;
  const ir_internal::Slice* slice = node_->slice.load(std::memory_order_acquire);
  if (slice == nullptr) {
    auto made = std::make_unique<ir_internal::Slice>();
    VisitPostOrder(
        *this, [](const UOp&) { return true; }, [&](const UOp& u) { made->ids.insert(u.id()); });
    if (node_->slice.compare_exchange_strong(slice, made.get(), std::memory_order_acq_rel)) {
      slice = made.release();
    }
  }
  return slice->ids.contains(other.id());
}

UOp UOp::WithSources(UOpSpan sources) const {
  if (sources == this->sources()) return *this;
  return NodeFactory::Intern(op(), dtype(), sources, arg(), has_tag() ? Tagged(tag()) : nullptr);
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
  return NodeFactory::Intern(new_op, new_dtype, new_sources, new_arg, Tagged(new_tag));
}

UOp UOp::WithMetadata(std::any metadata) const {
  if (!metadata.has_value()) return Make(op(), dtype(), sources(), arg(), tag());
  return NodeFactory::Intern(
      op(), dtype(), sources(), arg(),
      std::make_unique<const Annotations>(Annotations{tag(), std::move(metadata)}));
}

const std::any* UOp::raw_metadata() const {
  const Annotations* annotations = node_->annotations.get();
  return annotations != nullptr && annotations->metadata.has_value() ? &annotations->metadata
                                                                     : nullptr;
}

}  // namespace uopd
