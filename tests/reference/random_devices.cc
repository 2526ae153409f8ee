#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "tests/reference/draws.h"
#include "tests/reference/random_graph.h"

namespace uopd::reference {
namespace {

class Spreader {
 public:
  Spreader(int devices, uint64_t seed) : devices_(devices), draws_(~seed) {}

  Example Run(Example example) && {
    for (Example::Block& block : example.blocks) {
      block.device = draws_.Percent(70) ? 0 : static_cast<int32_t>(draws_.Below(devices_));
    }
    // A Call's body stays as it is, though it may share nodes with the graph.
    UOpMap spread;
    for (const UOp& u : Toposort(example.graph)) {
      UOps sources;
      for (const UOp& source : u.sources()) {
        const bool is_body = u.is(Op::kCall) && sources.empty();
        sources.push_back(is_body ? source : Operand(u, spread.at(source)));
      }
      UOp rebuilt = u.WithSources(sources);
      if (u.is(Op::kParam) && ParamSlot(u) < std::ssize(example.parameters)) {
        ParamArg arg = u.arg_as<ParamArg>();
        arg.device = example.blocks[example.parameters[arg.slot].block].device;
        rebuilt = u.WithArg(arg);
      }
      for (const UOp& source : sources) {
        if (on_all_.contains(source)) on_all_.insert(rebuilt);
      }
      spread[u] = std::move(rebuilt);
    }
    example.graph = spread.at(example.graph);
    return example;
  }

 private:
  // Only what is read as a value moves, so that every view of storage stays one.
  UOp Operand(const UOp& user, const UOp& x) {
    if (user.is({Op::kAssign, Op::kAfter, Op::kCall, Op::kContiguous})) {
      return on_all_.contains(x) ? MSelect(x, draws_.Between(0, devices_ - 1)) : x;
    }
    const bool reads = user.is(ops::kAlu | OpSet{Op::kCast, Op::kReduceAxis, Op::kConcat});
    if (!reads || x.shape().empty() || draws_.Percent(60)) return x;
    if (draws_.Percent(25))
      return Copy(x, DeviceNode(absl::StrCat("cpu:", draws_.Below(devices_))));
    std::string names;
    for (const int64_t device : draws_.Permutation(devices_)) {
      absl::StrAppend(&names, names.empty() ? "" : ",", "cpu:", device);
    }
    UOp moved = on_all_.contains(x) && draws_.Percent(70) ? x : Copy(x, DeviceNode(names));
    for (const int64_t axis : draws_.Permutation(x.shape().size())) {
      if (ConstInt(x.shape()[axis]).value_or(1) % devices_ != 0) continue;
      moved = Multi(moved, axis);
      break;
    }
    on_all_.insert(moved);
    return moved;
  }

  const int devices_;
  Draws draws_;
  UOpSet on_all_;
};

}  // namespace

Example SpreadOverDevices(Example example, int devices, uint64_t seed) {
  return Spreader(devices, seed).Run(std::move(example));
}

}  // namespace uopd::reference
