#include "engine/ir/traverse.h"

#include <vector>

namespace uopd {
namespace {

// The root keeps every node alive, so walks hold plain pointers and touch no counts.
struct Frame {
  const UOp* node;
  size_t next_source = 0;
};

bool Always(const UOp& /*node*/) { return true; }

}  // namespace

void VisitPostOrder(const UOp& root, UOpPredicate gate, absl::FunctionRef<void(const UOp&)> visit) {
  if (!gate(root)) return;
  absl::flat_hash_set<const void*> seen;
  seen.reserve(48);
  std::vector<Frame> stack;
  stack.reserve(32);
  stack.push_back({&root});
  while (!stack.empty()) {
    Frame& frame = stack.back();
    if (frame.next_source == frame.node->sources().size()) {
      visit(*frame.node);
      stack.pop_back();
      continue;
    }
    const UOp& source = frame.node->source(frame.next_source++);
    const bool is_new = !source.is_shared() || seen.insert(source.id()).second;
    if (is_new && gate(source)) stack.push_back({&source});
  }
}

UOps Toposort(const UOp& root) { return Toposort(root, Always); }

UOps Toposort(const UOp& root, UOpPredicate gate) {
  UOps order;
  VisitPostOrder(root, gate, [&](const UOp& u) { order.push_back(u); });
  return order;
}

size_t NodeCount(const UOp& root) {
  size_t count = 0;
  VisitPostOrder(root, Always, [&](const UOp&) { ++count; });
  return count;
}

bool AnyNode(const UOp& root, UOpPredicate matches) {
  bool found = false;
  const auto keep_looking = [&](const UOp& u) {
    found = found || matches(u);
    return !found;
  };
  VisitPostOrder(root, keep_looking, [](const UOp&) {});
  return found;
}

UOps CollectNodes(const UOp& root, UOpPredicate matches) {
  UOps found;
  VisitPostOrder(root, Always, [&](const UOp& u) {
    if (matches(u)) found.push_back(u);
  });
  return found;
}

UOpSet BackwardSlice(const UOp& root) {
  UOpSet slice;
  VisitPostOrder(root, Always, [&](const UOp& u) { slice.insert(u); });
  return slice;
}

ConsumerMap Consumers(const UOp& root) {
  ConsumerMap consumers;
  VisitPostOrder(root, Always, [&](const UOp& u) {
    consumers.try_emplace(u);
    for (const UOp& source : u.sources()) {
      UOps& users = consumers[source];
      if (users.empty() || users.back() != u) users.push_back(u);
    }
  });
  return consumers;
}

UOps ReverseToposort(const UOp& root, const ConsumerMap& consumers) {
  absl::flat_hash_map<const void*, int> waiting;
  for (const auto& [source, users] : consumers) {
    for (const UOp& user : users) ++waiting[user.id()];
  }
  UOps order = CollectNodes(root, [](const UOp& u) { return u.sources().empty(); });
  for (size_t i = 0; i < order.size(); ++i) {
    for (const UOp& user : consumers.at(order[i])) {
      if (--waiting[user.id()] == 0) order.push_back(user);
    }
  }
  return order;
}

UOp Transform(const UOp& root, absl::FunctionRef<UOp(const UOp&)> replace,
              absl::FunctionRef<UOp(const UOp&, UOpSpan)> rebuild) {
  if (UOp result = replace(root)) return result;
  absl::flat_hash_map<const void*, UOp> done;
  std::vector<Frame> stack = {{&root}};
  UOps results;  // Of the sources that each frame has finished.
  while (!stack.empty()) {
    Frame& frame = stack.back();
    const UOp& node = *frame.node;
    const size_t count = node.sources().size();
    if (frame.next_source == count) {
      const bool is_shared = node.is_shared();
      UOp result = rebuild(node, UOpSpan(results).last(count));
      results.resize(results.size() - count);
      if (is_shared) done.emplace(node.id(), result);
      results.push_back(std::move(result));
      stack.pop_back();
      continue;
    }
    const UOp& source = node.source(frame.next_source++);
    if (const auto it = source.is_shared() ? done.find(source.id()) : done.end();
        it != done.end()) {
      results.push_back(it->second);
    } else if (UOp result = replace(source)) {
      if (result != source) done.emplace(source.id(), result);
      results.push_back(std::move(result));
    } else {
      stack.push_back({&source});
    }
  }
  return results.back();
}

UOp Substitute(const UOp& root, const UOpMap& replacements) {
  OpSet key_ops;
  if (replacements.size() > 64) {
    key_ops = ops::kAll;
  } else {
    for (const auto& [key, value] : replacements) key_ops = key_ops | key.op();
  }
  return Transform(
      root,
      [&](const UOp& u) {
        if (!u.reaches(key_ops)) return u;
        const auto it = u.is(key_ops) ? replacements.find(u) : replacements.end();
        return it == replacements.end() ? UOp() : it->second;
      },
      [](const UOp& u, UOpSpan sources) { return u.WithSources(sources); });
}

}  // namespace uopd
