#include "engine/backends/cpu/llvm/memory_access.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <vector>

namespace uopd {
namespace {

using Value = LlvmBuilder::Value;
using Type = LlvmBuilder::Type;

// With more lanes than this, a mask that the CPU can't apply is applied by a loop.
constexpr int kMostUnrolledLanes = 8;

// Consecutive lanes with equal flags.
struct Run {
  int first = 0;
  int count = 0;
  bool enabled = false;
};

class Accessor {
 public:
  Accessor(LlvmBuilder& llvm, const MemoryAccess& access)
      : llvm_(llvm),
        lanes_(access.dtype.lanes()),
        element_bytes_(access.dtype.Vec(1).bytes()),
        type_(llvm.TypeOf(access.dtype)),
        element_(LlvmBuilder::WithLanes(type_, 1)),
        address_(access.address),
        indices_(access.indices),
        gate_(access.gate) {
    if (gate_ != nullptr && gate_ == LLVMConstAllOnes(LLVMTypeOf(gate_))) gate_ = nullptr;
  }

  Value Load(Value otherwise) const {
    Value zero = LLVMConstNull(type_);
    otherwise = otherwise == nullptr ? zero : Widen(otherwise);
    if (IsClosed()) return otherwise;
    const auto with_otherwise = [&](Value zero_where_closed) {
      if (gate_ == nullptr || otherwise == zero) return zero_where_closed;
      return llvm_.Select(Mask(), zero_where_closed, otherwise);
    };
    if (IsWhole()) return with_otherwise(llvm_.Load(type_, ReadableIf(gate_, address_, lanes_)));
    if (IsNative(indices_ != nullptr ? llvm_.cpu().gather_from_bytes
                                     : llvm_.cpu().masked_from_bytes)) {
      if (indices_ == nullptr && !llvm_.cpu().has_mask_registers && LLVMIsConstant(gate_) == 0) {
        return with_otherwise(LoadWithAvx2());
      }
      Value address = NativeAddress();
      Value padded = Padded(otherwise);
      return llvm_.Slice(llvm_.Call(indices_ != nullptr ? "llvm.masked.gather" : "llvm.masked.load",
                                    {LLVMTypeOf(padded), LLVMTypeOf(address)},
                                    {address, llvm_.Int(32, 1), Padded(Mask()), padded}),
                         0, lanes_);
    }
    if (const auto runs = ConstantRuns()) return LoadRuns(*runs, otherwise);
    if (NeedsLoop()) return with_otherwise(LoadInLoop());
    std::vector<Value> values(lanes_);
    for (int i = 0; i < lanes_; ++i) {
      Value address = LaneAddress(i);
      values[i] = llvm_.Load(element_, ReadableIf(LaneGate(i), address, 1));
    }
    return with_otherwise(llvm_.Pack(values));
  }

  void Store(Value value) const {
    if (IsClosed()) return;
    if (IsWhole()) return llvm_.Store(value, WritableIf(gate_, address_, type_));
    const auto runs = ConstantRuns();
    // AMD's AVX2 masked store takes as long as a dozen plain ones.
    const bool prefers_runs = runs && runs->size() <= 4 && !llvm_.cpu().has_mask_registers;
    if (!prefers_runs && IsNative(indices_ != nullptr ? llvm_.cpu().scatter_from_bytes
                                                      : llvm_.cpu().masked_from_bytes)) {
      Value address = NativeAddress();
      Value padded = Padded(value);
      llvm_.Call(indices_ != nullptr ? "llvm.masked.scatter" : "llvm.masked.store",
                 {LLVMTypeOf(padded), LLVMTypeOf(address)},
                 {padded, address, llvm_.Int(32, 1), Padded(Mask())});
    } else if (runs) {
      for (const Run& run : *runs) {
        if (!run.enabled) continue;
        Value address = LaneAddress(run.first);
        llvm_.Store(llvm_.Slice(value, run.first, run.count), address);
      }
    } else if (NeedsLoop()) {
      StoreInLoop(value);
    } else {
      for (int i = 0; i < lanes_; ++i) {
        Value address = LaneAddress(i);
        address = WritableIf(LaneGate(i), address, element_);
        llvm_.Store(llvm_.Lane(value, i), address);
      }
    }
  }

 private:
  bool IsClosed() const { return gate_ != nullptr && LLVMIsNull(gate_) != 0; }
  bool IsWhole() const {
    return indices_ == nullptr && (gate_ == nullptr || LlvmBuilder::Lanes(gate_) == 1);
  }
  bool IsNative(int from_bytes) const {
    return from_bytes > 0 && element_bytes_ >= from_bytes && lanes_ > 2;
  }
  bool NeedsLoop() const { return indices_ == nullptr && lanes_ > kMostUnrolledLanes; }

  Value Widen(Value value) const {
    return LlvmBuilder::Lanes(value) == 1 ? llvm_.Splat(value, lanes_) : value;
  }
  Value Mask() const { return Widen(gate_ != nullptr ? gate_ : llvm_.Int(1, 1)); }

  // `vector` padded with zeros, until its number of lanes is a power of two.
  Value Padded(Value vector) const {
    return llvm_.Slice(vector, 0, static_cast<int>(std::bit_ceil<unsigned>(lanes_)),
                       LLVMConstNull(LLVMTypeOf(vector)));
  }

  Value NativeAddress() const {
    return indices_ != nullptr ? llvm_.Element(element_, address_, Padded(indices_)) : address_;
  }

  Value LaneAddress(int lane) const {
    return llvm_.Element(element_, address_,
                         indices_ != nullptr ? llvm_.Lane(indices_, lane) : llvm_.Int(64, lane));
  }
  Value LaneGate(int lane) const { return gate_ != nullptr ? llvm_.Lane(gate_, lane) : nullptr; }

  // A closed gate sends the access somewhere harmless, which costs less than a branch.
  Value ReadableIf(Value gate, Value address, int lanes) const {
    if (gate == nullptr) return address;
    return llvm_.Select(gate, address, llvm_.Data(std::string(lanes * element_bytes_, '\0')));
  }
  Value WritableIf(Value gate, Value address, Type type) const {
    return gate != nullptr ? llvm_.Select(gate, address, llvm_.StackSlot(type)) : address;
  }

  std::optional<std::vector<Run>> ConstantRuns() const {
    if (indices_ != nullptr || LLVMIsConstant(gate_) == 0) return std::nullopt;
    std::vector<Run> runs;
    for (int i = 0; i < lanes_; ++i) {
      const bool enabled = LLVMIsNull(LaneGate(i)) == 0;
      if (runs.empty() || runs.back().enabled != enabled) runs.push_back({i, 0, enabled});
      ++runs.back().count;
    }
    return runs;
  }

  Value LoadRuns(const std::vector<Run>& runs, Value otherwise) const {
    std::vector<Value> parts;
    parts.reserve(runs.size());
    for (const Run& run : runs) {
      parts.push_back(
          run.enabled ? llvm_.Load(LlvmBuilder::WithLanes(type_, run.count), LaneAddress(run.first))
                      : llvm_.Slice(otherwise, run.first, run.count));
    }
    return llvm_.Concatenate(parts);
  }

  // A masked load by AVX2's own intrinsic. LLVM 19 can turn one register's share of a
  // llvm.masked.load into a plain load when it finds, late, that all of that share's flags are
  // false.
  Value LoadWithAvx2() const {
    const int padded = static_cast<int>(std::bit_ceil<unsigned>(lanes_));
    const int lanes = std::min(padded, 32 / element_bytes_);
    Type integers = LlvmBuilder::WithLanes(llvm_.IntType(8 * element_bytes_), lanes);
    std::string intrinsic =
        element_bytes_ == 4 ? "llvm.x86.avx2.maskload.d" : "llvm.x86.avx2.maskload.q";
    if (lanes * element_bytes_ == 32) intrinsic += ".256";
    Value mask = Padded(Mask());
    std::vector<Value> parts;
    for (int first = 0; first < lanes_; first += lanes) {
      Value flags = llvm_.Resize(llvm_.Slice(mask, first, lanes), integers, /*is_signed=*/true);
      parts.push_back(llvm_.Call(intrinsic, {}, {LaneAddress(first), flags}));
    }
    return llvm_.Convert(LLVMBitCast, llvm_.Slice(llvm_.Concatenate(parts), 0, lanes_), type_);
  }

  // Calls `copy` with each lane's flag, its address, and its place in `staging`.
  template <typename Copy>
  void ForEachLane(Value staging, const Copy& copy) const {
    Type byte = llvm_.IntType(8);
    Type bytes = LlvmBuilder::WithLanes(byte, lanes_);
    Value flags = llvm_.StackSlot(bytes);
    llvm_.Store(llvm_.Resize(gate_, bytes, /*is_signed=*/true), flags);
    llvm_.Repeat(lanes_, [&](Value i) {
      Value flag =
          llvm_.Compare(LLVMIntNE, llvm_.Load(byte, llvm_.Offset(flags, i)), LLVMConstNull(byte));
      Value address = llvm_.Element(element_, address_, i);
      copy(flag, address, llvm_.Element(element_, staging, i));
    });
  }

  Value HasClosedLane() const { return LLVMBuildNot(llvm_.raw(), llvm_.EveryLane(gate_), ""); }

  Value LoadInLoop() const {
    const auto stage = [&] {
      Value staging = llvm_.StackSlot(type_);
      ForEachLane(staging, [&](Value flag, Value address, Value staged) {
        llvm_.Store(llvm_.Load(element_, ReadableIf(flag, address, 1)), staged);
      });
      return staging;
    };
    return llvm_.Load(type_, llvm_.RarelyIf(HasClosedLane(), stage, [&] { return address_; }));
  }

  void StoreInLoop(Value value) const {
    const auto by_lanes = [&]() -> Value {
      Value staging = llvm_.StackSlot(type_);
      llvm_.Store(value, staging);
      ForEachLane(staging, [&](Value flag, Value address, Value staged) {
        Value target = llvm_.Select(flag, address, staged);
        llvm_.Store(llvm_.Load(element_, staged), target);
      });
      return nullptr;
    };
    llvm_.RarelyIf(HasClosedLane(), by_lanes, [&]() -> Value {
      llvm_.Store(value, address_);
      return nullptr;
    });
  }

  LlvmBuilder& llvm_;
  const int lanes_;
  const int element_bytes_;
  Type type_;
  Type element_;
  Value address_;
  Value indices_;
  Value gate_;
};

Value BoolsAsBytes(const LlvmBuilder& llvm, Value flags) {
  return llvm.Resize(flags, LlvmBuilder::WithLanes(llvm.IntType(8), LlvmBuilder::Lanes(flags)),
                     /*is_signed=*/false);
}

}  // namespace

Value EmitLoad(LlvmBuilder& llvm, MemoryAccess access, Value otherwise_or_null) {
  if (!access.dtype.is_bool()) return Accessor(llvm, access).Load(otherwise_or_null);
  access.dtype = dtypes::kUInt8.Vec(access.dtype.lanes());
  Value bytes = Accessor(llvm, access)
                    .Load(otherwise_or_null ? BoolsAsBytes(llvm, otherwise_or_null) : nullptr);
  return llvm.Compare(LLVMIntNE, bytes, LLVMConstNull(LLVMTypeOf(bytes)));
}

void EmitStore(LlvmBuilder& llvm, MemoryAccess access, Value value) {
  if (access.dtype.is_bool()) {
    access.dtype = dtypes::kUInt8.Vec(access.dtype.lanes());
    value = BoolsAsBytes(llvm, value);
  }
  Accessor(llvm, access).Store(value);
}

void EmitStreamingStore(LlvmBuilder& llvm, Value address, Value value, int bytes) {
  const int alignment = std::min(bytes & -bytes, 64);
  Value low_bits = llvm.Binary(LLVMAnd, llvm.Convert(LLVMPtrToInt, address, llvm.IntType(64)),
                               llvm.Int(64, alignment - 1));
  const auto plain = [&]() -> Value {
    llvm.Store(value, address);
    return nullptr;
  };
  llvm.RarelyIf(llvm.Compare(LLVMIntNE, low_bits, llvm.Int(64, 0)), plain, [&]() -> Value {
    constexpr absl::string_view kKind = "nontemporal";
    Value store = LLVMBuildStore(llvm.raw(), value, address);
    LLVMSetAlignment(store, alignment);
    LLVMMetadataRef one = LLVMValueAsMetadata(llvm.Int(32, 1));
    LLVMSetMetadata(
        store, LLVMGetMDKindIDInContext(llvm.context(), kKind.data(), kKind.size()),
        LLVMMetadataAsValue(llvm.context(), LLVMMDNodeInContext2(llvm.context(), &one, 1)));
    return nullptr;
  });
}

void EmitStreamingFence(LlvmBuilder& llvm) { llvm.Call("llvm.x86.sse.sfence", {}, {}); }

void EmitPrefetch(LlvmBuilder& llvm, Value address) {
  // The three constants mean: for reading, into the second-level cache, and data, not code.
  llvm.Call("llvm.prefetch", {LLVMTypeOf(address)},
            {address, llvm.Int(32, 0), llvm.Int(32, 2), llvm.Int(32, 1)});
}

}  // namespace uopd
