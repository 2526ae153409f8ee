#include "tests/reference/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/container/node_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/program/status_macros.h"

namespace uopd::reference {
namespace {

constexpr int64_t kPadding = -1;

struct Tensor {
  Ints shape;
  Estimates elements;
  // For a view of storage: which, and each element's place in it.
  std::optional<size_t> storage;
  Ints places;
  // For each storage, the last of its versions that this node comes after.
  absl::flat_hash_map<size_t, size_t> versions;
};

int64_t Count(const Ints& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t Position(const Ints& index, const Ints& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) return kPadding;
    position = position * shape[axis] + index[axis];
  }
  return position;
}

// In row-major order.
template <typename Visit>
void ForEachIndex(const Ints& shape, Visit visit) {
  Ints index(shape.size());
  for (int64_t remaining = Count(shape); remaining > 0; --remaining) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Estimate Zero(DType type) { return {Normalize(0, type.scalar())}; }

Estimates Bitcasted(const Estimates& from, DType from_type, DType to_type) {
  const size_t from_size = from_type.bytes();
  const size_t to_size = to_type.bytes();
  std::string bytes(from.size() * from_size, 0);
  std::vector<bool> is_open(bytes.size());
  for (size_t i = 0; i < from.size(); ++i) {
    const uint64_t bits = ToBits(from[i].value, from_type.scalar());
    std::memcpy(&bytes[i * from_size], &bits, from_size);
    std::fill_n(is_open.begin() + static_cast<int64_t>(i * from_size), from_size,
                from[i].slack > 0 || std::isnan(from[i].value.AsFloat()));
  }
  Estimates to(bytes.size() / to_size);
  for (size_t i = 0; i < to.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * to_size], to_size);
    to[i].value = FromBits(bits, to_type.scalar());
    for (size_t j = 0; j < to_size; ++j) {
      if (is_open[i * to_size + j]) to[i].slack = Estimate::kAnything;
    }
  }
  return to;
}

class Interpreter {
 public:
  // `arguments` are those of a Call's body.
  explicit Interpreter(const Example& example, const std::vector<Estimates>* arguments = nullptr)
      : example_(example), arguments_(arguments) {
    if (arguments != nullptr) return;
    for (const Example::Block& block : example.blocks) {
      Estimates& contents = history_.emplace_back().emplace_back();
      for (const Scalar& value : block.values) contents.push_back({value});
    }
  }

  absl::Status Run(const UOp& root) {
    std::vector<std::pair<UOp, bool>> pending = {{root, false}};
    while (!pending.empty()) {
      const auto [u, has_sources] = pending.back();
      pending.pop_back();
      if (tensors_.contains(u)) continue;
      const UOpSpan sources = u.sources().subspan(u.is(Op::kCall) ? 1 : 0);
      if (has_sources) {
        UOPD_RETURN_IF_ERROR(Visit(u, sources));
        continue;
      }
      pending.emplace_back(u, true);
      for (size_t i = sources.size(); i-- > 0;) pending.emplace_back(sources[i], false);
    }
    return absl::OkStatus();
  }

  Interpretation TakeResult() {
    Interpretation result;
    for (size_t i = 0; i < example_.blocks.size(); ++i) {
      result.blocks.push_back(std::move(history_[i].back()));
    }
    for (auto& [u, tensor] : tensors_) result.values[u] = std::move(tensor.elements);
    return result;
  }

 private:
  absl::Status Visit(const UOp& u, UOpSpan sources) {
    Tensor result;
    UOPD_ASSIGN_OR_RETURN(result.shape, Integers(u.shape()));
    for (const UOp& source : sources) {
      for (const auto& [storage, version] : Of(source).versions) {
        result.versions[storage] = std::max(result.versions[storage], version);
      }
    }
    UOPD_RETURN_IF_ERROR(Compute(u, result));
    tensors_.emplace(u, std::move(result));
    return absl::OkStatus();
  }

  absl::Status Compute(const UOp& u, Tensor& result) {
    const DType type = u.dtype().base();
    if (u.is(ops::kMovement | Op::kBufferView)) return Move(u, result);
    if (u.is(ops::kAlu | Op::kCast)) return Map(u, result);
    switch (u.op()) {
      case Op::kNoop:
      case Op::kSink:
      case Op::kGroup:
      case Op::kDevice:
        break;
      case Op::kConst:
        result.elements = {{ConstValue(u)}};
        break;
      case Op::kDefineVar:
        result.elements = {{Normalize(example_.variables[u.arg_as<VarArg>().slot], type.scalar())}};
        break;
      case Op::kIota:
        for (int64_t i = 0; i < result.shape[0]; ++i) {
          result.elements.push_back({Normalize(i, type.scalar())});
        }
        break;
      case Op::kParam:
        Parameter(ParamSlot(u), result);
        break;
      case Op::kAlloc:
        result.elements.assign(result.shape[0], {Zero(type).value, Estimate::kAnything});
        NewStorage(result);
        break;
      case Op::kBinary: {
        Estimates bytes;
        for (uint8_t byte : u.arg_as<std::string>()) bytes.push_back({byte});
        result.elements = Bitcasted(bytes, dtypes::kUInt8, type);
        break;
      }
      case Op::kBitcast:
        result.elements = Bitcasted(Of(u.source(0)).elements, u.source(0).dtype(), type);
        break;
      case Op::kContiguous:
        result.elements = Of(u.source(0)).elements;
        NewStorage(result);
        break;
      case Op::kCopy:
      // With no MStack, every device has the same value.
      case Op::kMulti:
      case Op::kMSelect:
        result.elements = Of(u.source(0)).elements;
        break;
      case Op::kDetach:
      case Op::kContiguousBackward:
      case Op::kPrecast:
        result = Of(u.source(0));
        break;
      case Op::kConcat:
        Concatenate(u, result);
        break;
      case Op::kReduceAxis:
        Reduce(u, result);
        break;
      case Op::kAssign:
      case Op::kAfter:
        return WriteAndRead(u, result);
      case Op::kCall:
        return Call(u, result);
      default:
        return absl::UnimplementedError(Describe(u));
    }
    return absl::OkStatus();
  }

  const Tensor& Of(const UOp& u) const { return tensors_.at(u); }

  absl::StatusOr<Ints> Integers(UOpSpan scalars) {
    Ints values;
    for (const UOp& u : scalars) {
      if (!u.is(Op::kConst)) UOPD_RETURN_IF_ERROR(Run(u));
      values.push_back(u.is(Op::kConst) ? u.vmin() : Of(u).elements[0].value.AsInt());
      if (values.back() < 0) return absl::OutOfRangeError(ToString(u) + " is negative");
    }
    return values;
  }

  void Parameter(int32_t slot, Tensor& result) const {
    if (arguments_ != nullptr) {
      result.elements = (*arguments_)[slot];
      return;
    }
    const auto& [block, offset, size] = example_.parameters[slot];
    result.storage = block;
    for (int64_t i = offset; i < offset + size; ++i) {
      result.places.push_back(i);
      result.elements.push_back(history_[block][0][i]);
    }
  }

  void NewStorage(Tensor& result) {
    result.storage = history_.size();
    history_.push_back({result.elements});
    result.places.resize(result.elements.size());
    std::iota(result.places.begin(), result.places.end(), 0);
  }

  absl::Status Map(const UOp& u, Tensor& result) const {
    std::vector<const Estimates*> sources;
    for (const UOp& source : u.sources()) sources.push_back(&Of(source).elements);
    const DType type = u.sources().back().dtype().base();
    std::array<Estimate, 3> operands;
    result.elements.resize(Count(result.shape));
    for (size_t i = 0; i < result.elements.size(); ++i) {
      for (size_t j = 0; j < sources.size(); ++j) {
        operands[j] = (*sources[j])[u.source(j).shape().empty() ? 0 : i];
      }
      result.elements[i] =
          EstimateElementwise(u.op(), type, u.dtype(), {operands.data(), sources.size()});
    }
    return absl::OkStatus();
  }

  absl::Status Move(const UOp& u, Tensor& result) {
    Ints offsets;
    if (u.is(Op::kBufferView)) offsets = {u.arg_as<ViewArg>().offset};
    if (u.is({Op::kPad, Op::kShrink})) {
      UOPD_ASSIGN_OR_RETURN(offsets, Integers(MovementOffsets(u)));
    }
    const Tensor& source = Of(u.source(0));
    result.storage = source.storage;
    Ints from(source.shape.size());
    bool is_outside = false;
    ForEachIndex(result.shape, [&](const Ints& to) {
      for (size_t axis = 0; axis < from.size() && !u.is(Op::kReshape); ++axis) {
        if (u.is(Op::kPermute)) {
          from[u.arg_as<Ints>()[axis]] = to[axis];
        } else if (u.is(Op::kFlip)) {
          from[axis] = u.arg_as<Ints>()[axis] != 0 ? source.shape[axis] - 1 - to[axis] : to[axis];
        } else if (u.is(Op::kExpand)) {
          from[axis] = source.shape[axis] == 1 ? 0 : to[axis];
        } else {
          from[axis] = u.is(Op::kPad) ? to[axis] - offsets[axis] : to[axis] + offsets[axis];
        }
      }
      const int64_t position =
          u.is(Op::kReshape) ? std::ssize(result.elements) : Position(from, source.shape);
      const bool is_padding = position == kPadding;
      is_outside |= is_padding && !u.is(Op::kPad);
      result.elements.push_back(is_padding ? Zero(u.dtype()) : source.elements[position]);
      if (source.storage) result.places.push_back(is_padding ? kPadding : source.places[position]);
    });
    return is_outside ? absl::OutOfRangeError(Describe(u)) : absl::OkStatus();
  }

  void Concatenate(const UOp& u, Tensor& result) const {
    const int64_t axis = u.arg_as<int64_t>();
    result.elements.resize(Count(result.shape));
    int64_t offset = 0;
    Ints to;
    for (const UOp& source : u.sources()) {
      const Tensor& part = Of(source);
      ForEachIndex(part.shape, [&](const Ints& index) {
        to = index;
        to[axis] += offset;
        result.elements[Position(to, result.shape)] = part.elements[Position(index, part.shape)];
      });
      offset += part.shape[axis];
    }
  }

  void Reduce(const UOp& u, Tensor& result) const {
    const Tensor& source = Of(ReduceValue(u));
    std::vector<Estimates> terms(Count(result.shape));
    Ints to;
    ForEachIndex(source.shape, [&](const Ints& index) {
      to = index;
      for (int64_t axis : ReduceAxes(u)) to[axis] = 0;
      terms[Position(to, result.shape)].push_back(source.elements[Position(index, source.shape)]);
    });
    for (const Estimates& group : terms) {
      result.elements.push_back(EstimateReduction(ReduceOp(u), u.dtype(), group));
    }
  }

  // An Assign makes its storage's next version; both it and an After then read their view again.
  absl::Status WriteAndRead(const UOp& u, Tensor& result) {
    const Tensor& view = Of(u.source(0));
    if (!view.storage) {
      if (u.is(Op::kAssign)) return absl::UnimplementedError(Describe(u));
      result.elements = view.elements;
      return absl::OkStatus();
    }
    std::vector<Estimates>& versions = history_[*view.storage];
    if (u.is(Op::kAssign)) {
      const Tensor& value = Of(AssignValue(u));
      Estimates next = versions.back();
      for (size_t i = 0; i < view.places.size(); ++i) {
        if (view.places[i] == kPadding) continue;
        next[view.places[i]] = value.elements[value.shape.empty() ? 0 : i];
      }
      result.versions[*view.storage] = versions.size();
      versions.push_back(std::move(next));
    }
    result.storage = view.storage;
    result.places = view.places;
    const Estimates& contents = versions[result.versions[*view.storage]];
    for (int64_t place : view.places) {
      result.elements.push_back(place == kPadding ? Zero(u.dtype()) : contents[place]);
    }
    return absl::OkStatus();
  }

  absl::Status Call(const UOp& u, Tensor& result) const {
    if (CallBody(u).reaches(Op::kRefparam)) return absl::UnimplementedError(Describe(u));
    std::vector<Estimates> arguments;
    for (const UOp& argument : CallArguments(u)) arguments.push_back(Of(argument).elements);
    Interpreter callee(example_, &arguments);
    UOPD_RETURN_IF_ERROR(callee.Run(CallBody(u)));
    result.elements = callee.Of(CallBody(u)).elements;
    return absl::OkStatus();
  }

  const Example& example_;
  const std::vector<Estimates>* arguments_;
  std::vector<std::vector<Estimates>> history_;  // Each storage's contents after each write.
  absl::node_hash_map<UOp, Tensor> tensors_;
};

}  // namespace

absl::StatusOr<Interpretation> Interpret(const Example& example) {
  Interpreter interpreter(example);
  UOPD_RETURN_IF_ERROR(interpreter.Run(example.graph));
  return interpreter.TakeResult();
}

}  // namespace uopd::reference
