#include "engine/schedule/library/pack_operands.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/library/convolution.h"
#include "engine/kernel/library/library_form.h"
#include "engine/schedule/nests/loop_transforms.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// A factor that takes part in fewer products than this is read about as fast as it is copied.
constexpr double kLeastReuse = 32;

// A factor as a new temporary: `value` is stored at `address` for each point of `ranges`.
struct Pack {
  UOps ranges;
  UOp value;
  UOp address;
  UOp read_at;  // The factor's address in the temporary.
  UOp gate;     // Of that load.
};

// `factor`, row-major in `ranges`.
Pack Dense(const UOp& factor, DType type, UOps ranges) {
  const UOp address = Flatten(ranges, MaxExtents(ranges));
  return {std::move(ranges), Cast(factor, type), address, address};
}

// The address that decides in which order a factor is best copied.
UOp SourceAddress(const UOp& factor) {
  const UOp load = DominantAccess(NodesOf({factor}, Op::kLoad), NodesOf({factor}, Op::kRange));
  return load ? AddressOf(load) : IndexConst(0);
}

// The contraction's `a` as a batch of matrices, with its terms in the order that `leader` has them.
// It stays contiguous along the side that is so in its source.
Pack PackMatrix(const LargeContraction& contraction, const UOp& leader, const UOp& output) {
  UOps batch = contraction.batch;
  UOps rows = contraction.m;
  UOps terms = contraction.k;
  std::erase_if(batch, [&](const UOp& range) { return !DependsOn(range)(contraction.a); });
  SortByStride(batch, output);
  SortByStride(rows, output);
  SortByStride(terms, SourceAddress(leader));
  if (const auto symbolic = std::ranges::find(terms, false, HasConstantExtent);
      symbolic != terms.end()) {
    std::rotate(terms.begin(), symbolic, symbolic + 1);
  }
  UOps by_source = Concatenated(rows, terms);
  SortByStride(by_source, SourceAddress(contraction.a));
  const bool rows_last = !contraction.is_fp8() && RangeType(by_source.back()) != AxisType::kReduce;
  return Dense(
      contraction.a, contraction.a_type,
      Concatenated(batch, rows_last ? Concatenated(terms, rows) : Concatenated(rows, terms)));
}

// The part of the image that is read, without its padding.
Pack PackImage(const Convolution& convolution, RangeFactory& factory) {
  const UOp load = NodesOf({convolution.element}, Op::kLoad).back();
  UOps own;
  UOps positions;
  UOp source = AddressOf(load);
  Pack pack = {.ranges = convolution.batch, .gate = convolution.inside};
  for (const Convolution::Axis& axis : convolution.axes) {
    own.push_back(axis.size > 1 ? pack.ranges.emplace_back(factory.New(axis.size)) : IndexConst(0));
    positions.push_back(axis.Position());
    source = IndexAdd(source, IndexMul(IndexSub(own.back(), positions.back()), axis.memory_stride));
  }
  pack.ranges = Concatenated(pack.ranges, Concatenated(convolution.groups, convolution.channels));
  pack.value =
      Cast(Substitute(convolution.element, {{load, Load(Index(BufferOf(load), {source}))}}),
           convolution.type);
  pack.address = convolution.ImageAddress(own);
  pack.read_at = convolution.ImageAddress(positions);
  return pack;
}

// A copy must be reused, and must not be much larger than what it is made from, as windows would
// be.
bool Pays(const Pack& pack, const Nest& nest) {
  double source_elements = 0;
  for (const UOp& load : NodesOf({pack.value}, Op::kLoad)) {
    source_elements += static_cast<double>(BufferOf(load).dtype().ptr_size());
  }
  const double elements = Iterations(pack.ranges);
  return kLeastReuse * elements <= TotalIterations(nest) && elements <= 2 * source_elements;
}

class Packer {
 public:
  explicit Packer(Workspace& work) : work_(work) {}

  void Run() {
    const size_t count = work_.nests.size();
    for (size_t i = 0; i < count; ++i) {
      const Nest nest = work_.nests[i];
      if (nest.stores.size() != 1 || StoreValue(nest.stores[0]) != ReductionOf(nest)) continue;
      const auto contraction = LargeContraction::Find(ReductionOf(nest), nest.ranges);
      if (!contraction || FindLibraryForm(nest)) continue;
      for (const Choice& choice : Choices(*contraction, AddressOf(nest.stores[0]))) {
        if (!Suits(choice, nest)) continue;
        Nest packed = WithFactors(nest, choice, [&](const Pack& pack) { return Stored(pack); });
        work_.nests[i] = std::move(packed);
        break;
      }
    }
  }

 private:
  // The two factors, each as it is or else packed.
  struct Choice {
    UOp factors[2];
    std::optional<Pack> packs[2];
  };

  // Those that copy least come first.
  std::vector<Choice> Choices(const LargeContraction& contraction, const UOp& output) {
    std::vector<Choice> choices;
    if (const auto convolution = Convolution::Find(contraction, output)) {
      const UOp& a = convolution->image;
      const UOp& b = convolution->other;
      const Pack image = PackImage(*convolution, work_.ranges);
      const Pack other = Dense(b, convolution->type, convolution->OtherRanges());
      choices = {{{a, b}, {image, {}}}, {{a, b}, {{}, other}}, {{a, b}, {image, other}}};
    } else {
      const LargeContraction transposed = contraction.Transposed();
      const UOp& a = contraction.a;
      const UOp& b = contraction.b;
      const Pack b_like_a = PackMatrix(transposed, a, output);
      choices = {{{a, b}, {PackMatrix(contraction, b, output), {}}},
                 {{a, b}, {{}, b_like_a}},
                 {{a, b}, {PackMatrix(contraction, a, output), b_like_a}}};
    }
    if (Iterations(choices[1].packs[1].value().ranges) <
        Iterations(choices[0].packs[0].value().ranges)) {
      std::swap(choices[0], choices[1]);
    }
    return choices;
  }

  template <typename StateOf>
  static Nest WithFactors(Nest nest, const Choice& choice, StateOf state_of) {
    const UOp sum = ReductionOf(nest);
    // The type in which the factors are multiplied.
    const UOp& term = ReduceValue(sum);
    const DType type = (term.is(Op::kCast) ? term.source(0) : term).dtype();
    UOps factors;
    for (int i = 0; i < 2; ++i) {
      const std::optional<Pack>& pack = choice.packs[i];
      factors.push_back(pack ? Load(GatedIndex(state_of(*pack), {pack->read_at}, pack->gate))
                             : choice.factors[i]);
    }
    const UOp product = Cast(Cast(factors[0], type) * Cast(factors[1], type), sum.dtype());
    nest.stores = {
        Store(AccessIndex(nest.stores[0]), Reduce(Op::kAdd, Simplify(product), ReduceRanges(sum)))};
    return nest;
  }

  static bool Suits(const Choice& choice, const Nest& nest) {
    int32_t slot = 0;
    const auto stand_in = [&](const Pack& pack) {
      return Param(slot++, pack.value.dtype(), MaxExtent(pack.ranges));
    };
    const auto pays = [&](const std::optional<Pack>& pack) { return !pack || Pays(*pack, nest); };
    return std::ranges::all_of(choice.packs, pays) &&
           FindLibraryForm(WithFactors(nest, choice, stand_in));
  }

  // A node that two nests share if they store the same values at the same addresses.
  UOp KeyOf(Nest nest) {
    NormalizeRanges(nest, work_.ranges);
    RangeFactory factory;
    UOps numbered;
    for (const UOp& range : nest.ranges) numbered.push_back(factory.New(RangeEnd(range)));
    const UOp& store = nest.stores[0];
    return Group(Concatenated(
        numbered, Simplifier(nest.ranges, numbered)({AddressOf(store), StoreValue(store)})));
  }

  void FindStoredCasts() {
    for (const Nest& nest : work_.nests) {
      if (nest.stores.size() != 1 || HasSerialRange(nest)) continue;
      const UOp& store = nest.stores[0];
      const UOp& value = StoreValue(store);
      if (value.is(Op::kCast) && value.source(0).is(Op::kLoad) && !IndexGate(AccessIndex(store)) &&
          !work_.memory.StorageOf(BufferOf(store)).may_overlap) {
        copies_.try_emplace(KeyOf(nest), BufferOf(store));
      }
    }
  }

  // The state that holds `pack`. Adds a nest for it unless there is one.
  UOp Stored(const Pack& pack) {
    if (copies_.empty()) FindStoredCasts();
    UOps fresh;
    for (const UOp& range : pack.ranges) fresh.push_back(work_.ranges.New(RangeEnd(range)));
    const UOp state = work_.memory.NewTemporary(pack.value.dtype(), MaxExtent(fresh));
    Simplifier to_fresh(pack.ranges, fresh);
    Nest nest = {fresh, {Store(Index(state, {to_fresh(pack.address)}), to_fresh(pack.value))}};
    const auto [copy, is_new] = copies_.try_emplace(KeyOf(nest), state);
    if (is_new) work_.nests.push_back(std::move(nest));
    return copy->second;
  }

  Workspace& work_;
  UOpMap copies_;  // The state that each key's nest writes.
};

}  // namespace

absl::Status PackOperands(Workspace& work) {
  if (work.policy.calls_libraries) Packer(work).Run();
  return absl::OkStatus();
}

}  // namespace uopd
