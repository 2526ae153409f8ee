#include "engine/schedule/devices/split_devices.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/devices/shards.h"

namespace uopd {
namespace {

// The body of an exchange's placeholder. No request can have a kernel like it.
UOp ExchangeBody() { return Sink({DeviceNode("exchange")}); }

bool IsKernel(const Write& write) { return write.value.is(Op::kKernel); }

UOps StatesMade(const Write& write) {
  if (IsKernel(write)) return {write.target.sources().begin(), write.target.sources().end()};
  const UOp* view = &write.target;
  while (!view->is(Op::kAlloc)) view = &view->source(0);
  return {*view};
}

// The tensors that a write reads: its value, or the states that its Kernel takes.
UOps Inputs(const Write& write) {
  if (!IsKernel(write)) return {write.value};
  UOps states;
  for (const UOp& view : CallArguments(write.value)) states.push_back(view.source(0));
  return states;
}

// The device of each storage, write and tensor.
class Placement {
 public:
  static absl::StatusOr<Placement> Find(const Workspace& work) {
    Placement placement(work.memory);
    for (const Storage& storage : work.memory.storages()) {
      const bool is_param = storage.origin && storage.origin.is(Op::kParam);
      placement.storages_.push_back(is_param ? storage.origin.arg_as<ParamArg>().device
                                             : kAnywhere);
      if (placement.storages_.back() == placement.storages_[storage.alias_class]) continue;
      return absl::InvalidArgumentError(absl::StrCat("parameter ", ParamSlot(storage.origin),
                                                     " may overlap one that is on another device"));
    }
    // A temporary is on the device of its first write that has one.
    for (const Write& write : work.writes) {
      // A Kernel defaults to device 0 at once, since all that it writes must be on one device.
      const int32_t device = std::max(placement.Of(write), IsKernel(write) ? 0 : kAnywhere);
      for (const UOp& state : StatesMade(write)) {
        int32_t& owner = placement.storages_[work.memory.StorageId(state)];
        if (owner != kAnywhere && owner != device) {
          return absl::InvalidArgumentError("Kernel: it writes buffers on different devices");
        }
        owner = device;
      }
    }
    for (size_t id = 0; id < placement.storages_.size(); ++id) {
      if (work.memory.storages()[id].is_temporary()) {
        placement.storages_[id] = std::max(placement.storages_[id], 0);
      }
    }
    placement.tensors_.clear();
    return placement;
  }

  int32_t Of(const Write& write) {
    for (const UOp& state : StatesMade(write)) {
      if (const int32_t owner = storages_[memory_->StorageId(state)]; owner != kAnywhere)
        return owner;
    }
    for (const UOp& input : Inputs(write)) {
      if (const int32_t owner = Of(input); owner != kAnywhere) return owner;
    }
    return kAnywhere;
  }

  int32_t Of(const UOp& tensor) {
    VisitPostOrder(
        tensor, [&](const UOp& node) { return !tensors_.contains(node); },
        [&](const UOp& node) { tensors_.emplace(node, FromSources(node)); });
    return tensors_.at(tensor);
  }

  int32_t DeviceCount() const {
    int32_t last = storages_.empty() ? 0 : std::max(0, std::ranges::max(storages_));
    for (const auto& [tensor, device] : tensors_) last = std::max(last, device);
    return last + 1;
  }

 private:
  explicit Placement(const Memory& memory) : memory_(&memory) {}

  int32_t FromSources(const UOp& node) const {
    if (node.is(Op::kAlloc)) return storages_[memory_->StorageId(node)];
    if (node.is(Op::kCopy) && node.arg_as<int64_t>() != kAnywhere) {
      return static_cast<int32_t>(node.arg_as<int64_t>());
    }
    for (const UOp& source : node.sources()) {
      if (tensors_.at(source) != kAnywhere) return tensors_.at(source);
    }
    return kAnywhere;
  }

  const Memory* memory_;
  std::vector<int32_t> storages_;
  absl::flat_hash_map<UOp, int32_t> tensors_;
};

class Splitter {
 public:
  Splitter(Workspace& work, Placement placement) : work_(work), placement_(std::move(placement)) {}

  DeviceSplit Run() && {
    const std::vector<Write> writes = std::exchange(work_.writes, {});
    UOpSet seen;
    for (const Write& write : writes) NoteCrossings(write, seen);
    writes_.resize(placement_.DeviceCount());
    for (const Write& write : writes) Place(write);
    for (size_t device = 0; device < writes_.size(); ++device) AddExchanges(device);
    for (std::vector<Write>& own : writes_) {
      split_.devices.push_back(work_);
      split_.devices.back().writes = std::move(own);
    }
    return std::move(split_);
  }

 private:
  // A tensor in terms of its own device's states.
  struct Local {
    UOp node;
    int round = 0;  // How many exchanges it needs.
    UOp state;      // If it is sent: the storage that holds it.
  };

  struct Exchange {
    UOps arguments;
    UOps received;
  };

  int32_t DeviceOf(const Write& write) { return std::max(placement_.Of(write), 0); }

  void NoteCrossings(const Write& write, UOpSet& seen) {
    const auto note = [&](const UOp& source, int32_t user) {
      if (placement_.Of(source) != kAnywhere && placement_.Of(source) != user) sent_.insert(source);
    };
    for (const UOp& input : Inputs(write)) {
      note(input, DeviceOf(write));
      VisitPostOrder(
          input, [&](const UOp& node) { return !seen.contains(node); },
          [&](const UOp& node) {
            seen.insert(node);
            for (const UOp& source : node.sources()) note(source, placement_.Of(node));
          });
    }
  }

  void Place(Write write) {
    const int32_t device = DeviceOf(write);
    const UOps made = StatesMade(write);
    int round = 0;
    const auto fetch = [&](const UOp& tensor) {
      VisitPostOrder(
          tensor, [&](const UOp& node) { return !locals_.contains(node); },
          [&](const UOp& node) { Localize(node); });
      return Fetch(tensor, device, round);
    };
    if (IsKernel(write)) {
      UOps arguments;
      for (const UOp& view : CallArguments(write.value)) {
        const bool is_written = std::ranges::count(made, view.source(0)) > 0;
        arguments.push_back(is_written ? view : view.WithSources({fetch(view.source(0))}));
      }
      write.value = KernelCall(CallBody(write.value), arguments);
    } else {
      write.value = fetch(write.value);
    }
    for (const UOp& state : made) round = std::max(round, latest_[work_.memory.AliasClass(state)]);
    for (const UOp& state : made) {
      latest_[work_.memory.AliasClass(state)] = round;
      rounds_[{work_.memory.AliasClass(state), work_.memory.Version(state)}] = round;
    }
    writes_[device].push_back(std::move(write));
  }

  void Localize(const UOp& node) {
    Local local = {node};
    const int32_t device = placement_.Of(node);
    if (node.is(Op::kAlloc)) {
      local.round = rounds_[{work_.memory.AliasClass(node), work_.memory.Version(node)}];
    } else {
      UOps sources;
      for (const UOp& source : node.sources())
        sources.push_back(Fetch(source, device, local.round));
      local.node = node.is(Op::kCopy) ? sources[0] : node.WithSources(sources);
    }
    if (sent_.contains(node) && MaxElementCount(node.shape()) > 0) {
      local.state = local.node;
      while (local.state.is(Op::kReshape) && ConstantShape(local.state.shape())) {
        local.state = UOp(local.state.source(0));
      }
      if (!local.state.is(Op::kAlloc)) {
        // Its own device reads the stored copy too, so that it is computed and stored once.
        local.state =
            work_.memory.NewTemporary(node.dtype().base(), *MaxElementCount(node.shape()));
        const UOp view = Shaped(local.state, node.shape());
        writes_[device].push_back({view, std::exchange(local.node, view)});
      }
    }
    locals_[node] = std::move(local);
  }

  // `tensor` for use on `device`. Raises `round` to the first in which it is there.
  UOp Fetch(const UOp& tensor, int32_t device, int& round) {
    const Local& local = locals_.at(tensor);
    const int32_t owner = placement_.Of(tensor);
    const bool crosses = owner != kAnywhere && owner != device;
    round = std::max(round, local.round + (crosses ? 1 : 0));
    if (!crosses) return local.node;
    const DType element = tensor.dtype().base();
    const int64_t size = local.state ? local.state.dtype().ptr_size() : 0;
    UOp& copy = received_[{local.state ? local.state : tensor, device}];
    if (!copy) {
      copy = work_.memory.NewTemporary(element, size);
      if (size > 0) Send(local, owner, copy, device);
    }
    return Shaped(copy, tensor.shape());
  }

  void Send(const Local& local, int32_t from, const UOp& copy, int32_t to) {
    if (std::ssize(split_.rounds) <= local.round) split_.rounds.resize(local.round + 1);
    const int64_t size = copy.dtype().ptr_size();
    const auto pass = [&](int32_t device, const UOp& state) {
      UOps& arguments = exchanges_[{local.round, device}].arguments;
      arguments.push_back(BufferView(state, size, 0));
      return static_cast<int32_t>(arguments.size() - 1);
    };
    split_.rounds[local.round].push_back(
        {from, pass(from, local.state), to, pass(to, copy), size * copy.dtype().bytes()});
    exchanges_[{local.round, to}].received.push_back(copy);
  }

  // `state` viewed with `shape`. Symbolic dimensions are laid out at their largest extents.
  static UOp Shaped(const UOp& state, UOpSpan shape) {
    Ints largest;
    for (const UOp& dimension : shape) largest.push_back(std::max<int64_t>(dimension.vmax(), 0));
    const UOp whole = state.shape() == shape ? state : Reshape(state, largest);
    return ConstantShape(shape) ? whole : Shrink(whole, Ints(shape.size(), 0), shape);
  }

  // Adds the device's exchanges. Each also writes the next version of a one-byte token, which keeps
  // them in order.
  void AddExchanges(size_t device) {
    if (split_.rounds.empty()) return;
    const int32_t token = work_.memory.AddStorage({}, dtypes::kUInt8, 1);
    for (int round = 0; round < std::ssize(split_.rounds); ++round) {
      auto& [arguments, received] = exchanges_[{round, static_cast<int32_t>(device)}];
      received.push_back(work_.memory.NewState(token, round + 1));
      arguments.push_back(BufferView(received.back(), 1, 0));
      writes_[device].push_back({Group(received), KernelCall(ExchangeBody(), arguments)});
    }
  }

  Workspace& work_;
  Placement placement_;
  DeviceSplit split_;
  std::vector<std::vector<Write>> writes_;  // By device.
  UOpSet sent_;
  absl::flat_hash_map<UOp, Local> locals_;
  absl::flat_hash_map<std::pair<UOp, int32_t>, UOp> received_;  // By what was sent, and where.
  absl::flat_hash_map<std::pair<int, int32_t>, Exchange> exchanges_;  // By round and device.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, int> rounds_;      // By alias class and version.
  absl::flat_hash_map<int32_t, int> latest_;                          // By alias class.
};

bool InvolvesDevices(const Workspace& work) {
  const auto copies = [](const Write& write) { return write.value.reaches(Op::kCopy); };
  const auto is_elsewhere = [](const Storage& storage) {
    return storage.origin && storage.origin.is(Op::kParam) &&
           storage.origin.arg_as<ParamArg>().device != 0;
  };
  return std::ranges::any_of(work.writes, copies) ||
         std::ranges::any_of(work.memory.storages(), is_elsewhere);
}

}  // namespace

absl::StatusOr<DeviceSplit> SplitDevices(Workspace work) {
  if (!InvolvesDevices(work)) {
    DeviceSplit split;
    split.devices.push_back(std::move(work));
    return split;
  }
  UOPD_ASSIGN_OR_RETURN(Placement placement, Placement::Find(work));
  return Splitter(work, std::move(placement)).Run();
}

bool IsExchange(const UOp& ast) { return ast.WithTag({}) == ExchangeBody(); }

}  // namespace uopd
