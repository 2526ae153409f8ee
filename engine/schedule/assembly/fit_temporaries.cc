#include "engine/schedule/assembly/fit_temporaries.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/kernel/size_formula.h"
#include "engine/schedule/assembly/symbolic_bounds.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// Below this, constant strides and freedom to load ahead are worth more than the memory.
constexpr int64_t kLeastBytes = 16 << 10;
// A stride that is a multiple of this many elements stays one, so that vectors stay aligned.
constexpr int64_t kStrideUnit = 16;

// The greatest of some expressions, without the terms that another always covers.
class Greatest {
 public:
  void Add(const UOp& value) {
    const auto covers = [](const UOp& a, const UOp& b) {
      return a == b || Subtract(a, b).bounds.min >= 0;
    };
    if (std::ranges::any_of(values_, [&](const UOp& x) { return covers(x, value); })) return;
    std::erase_if(values_, [&](const UOp& x) { return covers(value, x); });
    values_.push_back(value);
    if (values_.size() > kMostValues) values_ = {Build()};
  }
  UOp Build() const {
    return std::accumulate(values_.begin(), values_.end(), IndexConst(0), IndexMax);
  }

 private:
  static constexpr size_t kMostValues = 8;
  UOps values_;
};

// With the stride's constant factor outside, so that the digits of a reshape can rejoin.
UOp Product(const UOp& atom, const UOp& stride) {
  const Linear sum(stride);
  if (sum.terms().size() != 1 || sum.constant() != 0) return IndexMul(atom, stride);
  return IndexMul(IndexMul(atom, sum.terms()[0].atom), sum.terms()[0].scale);
}

// An address in mixed radix: the sum of digits[i] * places[i], where the first place is 1.
using Digits = std::vector<Linear>;

class Fitter {
 public:
  explicit Fitter(Workspace& work) : work_(work), uses_(work.memory.storages().size()) {}

  UOps Run() && {
    for (const FusedKernel& kernel : work_.kernels) NoteAccesses(kernel);
    UOps extents(uses_.size());
    for (size_t id = 0; id < uses_.size(); ++id) {
      Uses& uses = uses_[id];
      const Storage& storage = work_.memory.storages()[id];
      if (uses.is_pinned || !uses.store) continue;
      UOp extent = Fit(uses, PlacesOf(uses.store), storage.size);
      if (!extent) extent = Fit(uses, {1}, storage.size);
      extents[id] = std::move(extent);
    }
    for (FusedKernel& kernel : work_.kernels) Readdress(kernel);
    return extents;
  }

 private:
  struct Uses {
    UOps indices;
    UOp store;               // The Index of the first.
    bool is_pinned = false;  // Some access cannot be seen or changed.
    UOpMap addresses;        // The new address for each Index, if the layout changes.
  };

  // A kernel's loops. Those of a scheduled custom kernel name their buffers by Params.
  static FusedKernel LoopsOf(const FusedKernel& kernel) {
    return kernel.nests[0].is_scheduled ? FromAst(ToAst(kernel)) : kernel;
  }

  // Null unless `buffer` is a large temporary.
  Uses* UsesOf(UOp buffer, const FusedKernel& kernel) {
    if (buffer.is(Op::kParam)) {
      buffer = CallArguments(kernel.nests[0].custom.value)[ParamSlot(buffer)].source(0);
    }
    if (!buffer.is(Op::kAlloc)) return nullptr;
    const Storage& storage = work_.memory.StorageOf(buffer);
    const bool counts =
        storage.is_temporary() && storage.size * storage.element.bytes() >= kLeastBytes;
    return counts ? &uses_[work_.memory.StorageId(buffer)] : nullptr;
  }

  void NoteAccesses(const FusedKernel& kernel) {
    const auto pin = [&](const UOp& buffer) {
      if (Uses* uses = UsesOf(buffer, kernel)) uses->is_pinned = true;
    };
    if (const Nest& first = kernel.nests[0]; first.custom.value) {
      for (const UOp& view : CallArguments(first.custom.value)) {
        if (!first.is_scheduled || view.arg_as<ViewArg>().offset != 0) pin(view.source(0));
      }
      if (!first.is_scheduled) return;
    }
    for (const UOp& node : Toposort(ToAst(kernel))) {
      if (node.is(Op::kIndex)) {
        if (Uses* uses = UsesOf(IndexBuffer(node), kernel)) uses->indices.push_back(node);
      } else if (node.is(Op::kStore)) {
        Uses* uses = UsesOf(BufferOf(node), kernel);
        if (uses != nullptr && !uses->store) uses->store = AccessIndex(node);
      } else if (node.is(Op::kRange) && node.reaches(Op::kLoad)) {
        for (const UOp& load : NodesOf({RangeEnd(node)}, Op::kLoad)) pin(BufferOf(load));
      }
    }
  }

  // 1, and then the stride of each axis of `index` that lies just outside a symbolic one.
  Ints PlacesOf(const UOp& index) {
    const Linear address(IndexIndices(index)[0]);
    Ints places = {1};
    if (!address.bounds().exact) return places;
    Ints strides;
    for (const Linear::Term& term : address.terms()) strides.push_back(std::abs(term.scale));
    std::ranges::sort(strides);
    for (const int64_t stride : strides) {
      const int64_t below = places.back();
      if (stride == below || stride % below != 0) continue;
      places.push_back(stride);
      const auto reach = bounds_.Of(Split(address, places)[places.size() - 2], IndexGate(index));
      if (!reach || !reach->high.reaches(Op::kDefineVar) || reach->high.vmax() >= stride / below) {
        places.pop_back();
      }
    }
    return places;
  }

  static Digits Split(const Linear& address, const Ints& places) {
    Digits digits(places.size());
    for (const auto& [atom, scale] : address.terms()) {
      size_t i = places.size() - 1;
      while (scale % places[i] != 0) --i;
      digits[i].AddAtom(atom, scale / places[i]);
    }
    // The constant may be slightly negative for a digit, as in x[b][i - 1] under the gate i > 0.
    int64_t rest = address.constant();
    for (size_t i = places.size(); i-- > 0;) {
      const int64_t count = i == 0 ? rest : CeilDiv(rest - places[i] / 2, places[i]);
      digits[i].Add(count);
      rest -= count * places[i];
    }
    return digits;
  }

  // Gives each place a stride that is just enough for the digits below it, in every access. Returns
  // the extent. Null, with nothing changed, if a digit may carry or the extent is no smaller.
  UOp Fit(Uses& uses, const Ints& places, int64_t size) {
    std::vector<Digits> split;
    std::vector<Greatest> counts(places.size());
    for (const UOp& index : uses.indices) {
      const Linear address(IndexIndices(index)[0]);
      if (address.constant() < -size || address.constant() > size) return {};
      const Digits& digits = split.emplace_back(Split(address, places));
      for (size_t i = 0; i < places.size(); ++i) {
        const auto reach = bounds_.Of(digits[i], IndexGate(index));
        if (!reach) return {};
        const bool has_next = i + 1 < places.size();
        if (has_next && (reach->low.vmin() < 0 || reach->high.vmax() >= places[i + 1] / places[i]))
          return {};
        counts[i].Add(IndexAdd(reach->high, 1));
      }
    }
    // A stride is `unit` times an expression. Keeping the factor outside shows the alignment.
    const int64_t unit = places.size() > 1 ? std::gcd(places[1], kStrideUnit) : 1;
    UOps strides = {IndexDiv(IndexAdd(counts[0].Build(), unit - 1), unit)};
    for (size_t i = 1; i < places.size(); ++i) {
      strides.push_back(IndexMul(strides.back(), counts[i].Build()));
    }
    UOp extent = IndexMul(strides.back(), unit);
    if (extent.vmin() >= size || !extent.reaches(Op::kDefineVar) || !FormulaOf(extent)) return {};

    for (size_t k = 0; k < split.size() && places.size() > 1; ++k) {
      Linear address = split[k][0];
      for (size_t i = 1; i < places.size(); ++i) {
        address.Add(strides[i - 1], unit * split[k][i].constant());
        for (const auto& [atom, scale] : split[k][i].terms()) {
          address.Add(Product(atom, strides[i - 1]), unit * scale);
        }
      }
      uses.addresses[uses.indices[k]] = IndexSum(address);
    }
    return extent;
  }

  void Readdress(FusedKernel& kernel) {
    Nest& first = kernel.nests[0];
    if (first.custom.value && !first.is_scheduled) return;
    FusedKernel loops = LoopsOf(kernel);
    UOps stores;
    for (const Nest& nest : loops.nests) {
      stores.insert(stores.end(), nest.stores.begin(), nest.stores.end());
    }
    std::optional<Simplifier> readdress;
    for (const UOp& index : NodesOf(stores, Op::kIndex)) {
      const Uses* uses = UsesOf(IndexBuffer(index), kernel);
      if (uses == nullptr || uses->addresses.empty()) continue;
      if (!readdress) readdress.emplace();
      // Any Index within this one's address or gate comes earlier, and has been replaced.
      readdress->Replace(index,
                         GatedIndex(IndexBuffer(index), {(*readdress)(uses->addresses.at(index))},
                                    (*readdress)(IndexGate(index))));
    }
    if (!readdress) return;
    for (Nest& nest : loops.nests) nest.stores = (*readdress)(nest.stores);
    if (first.is_scheduled) {
      first.custom.value = KernelCall(ToAst(loops), CallArguments(first.custom.value));
    } else {
      kernel = std::move(loops);
    }
  }

  Workspace& work_;
  std::vector<Uses> uses_;  // By storage.
  SymbolicBounds bounds_;
};

bool HasVariables(const Nest& nest) {
  const auto has = [](const UOp& node) { return node && node.reaches(Op::kDefineVar); };
  return has(nest.custom.value) || std::ranges::any_of(nest.stores, has);
}

}  // namespace

UOps FitTemporaries(Workspace& work) {
  const bool is_symbolic = std::ranges::any_of(work.kernels, [](const FusedKernel& kernel) {
    return std::ranges::any_of(kernel.nests, HasVariables);
  });
  return is_symbolic ? Fitter(work).Run() : UOps(work.memory.storages().size());
}

}  // namespace uopd
