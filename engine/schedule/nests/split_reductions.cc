#include "engine/schedule/nests/split_reductions.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/families/bucket_sum.h"
#include "engine/kernel/families/contraction.h"
#include "engine/kernel/library/library_form.h"
#include "engine/schedule/nests/column_sums.h"
#include "engine/schedule/nests/loop_transforms.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// Terms per partial result of a sum along memory, which is spread over dozens of vector lanes.
constexpr int64_t kTermsAlongMemory = 4096;
// No policy asks for fewer terms in a part.
constexpr int64_t kShortestPart = 128;
constexpr int64_t kManyRows = 1024;

// Numbers of rows and columns.
using MatrixShapes = absl::flat_hash_set<std::pair<int64_t, int64_t>>;

// Whether the largest load's shortest stride is an output's, as in the sums of a matrix's columns.
bool RunsAcrossMemory(const Nest& nest, const UOp& reduce) {
  UOps ranges = Concatenated(nest.ranges, ReduceRanges(reduce));
  const UOp load = DominantAccess(NodesOf({reduce}, Op::kLoad), ranges);
  if (!load) return false;
  SortByStride(ranges, AddressOf(load));
  return RangeType(ranges.back()) != AxisType::kReduce;
}

// The matrices whose rows are reduced, and whose columns are long enough to be split.
MatrixShapes ShapesWithRowReductions(const std::vector<Nest>& nests) {
  MatrixShapes shapes;
  for (const Nest& nest : nests) {
    const int64_t rows = MaxExtent(nest.ranges);
    if (rows <= 2 * kShortestPart) continue;
    const std::pair shape = {rows, MaxExtent(ReducedRanges(nest))};
    if (RowsPerBlock(rows, shape.second) == 0 || shapes.contains(shape)) continue;
    const UOp reduce = ReductionOf(nest);
    if (!family::FindFactors(reduce, nest.ranges) && !RunsAcrossMemory(nest, reduce)) {
      shapes.insert(shape);
    }
  }
  return shapes;
}

// How many iterations of `range` go in one part: about `most`, and if possible a divisor of its
// extent. A long part is a whole number of vectors.
int64_t PartLengthOf(const UOp& range, int64_t most) {
  const int64_t unit = most <= kShortestPart ? 1 : 16;
  const bool may_divide = HasConstantExtent(range) && MaxExtent(range) % unit == 0;
  return may_divide ? unit * ChunkLength(MaxExtent(range) / unit, most / unit) : most;
}

// How many terms each partial result should have; 0 if the reduction is better whole.
int64_t TermsPerPart(const Nest& nest, const UOp& reduce, bool contracts, bool across,
                     const MatrixShapes& with_row_reductions, const SchedulePolicy& policy) {
  const int64_t length = MaxExtent(ReduceRanges(reduce));
  const int64_t outputs = MaxExtent(nest.ranges);
  if (across && !contracts && with_row_reductions.contains({length, outputs})) {
    return RowsPerBlock(length, outputs);
  }
  int64_t terms = outputs >= kManyRows ? policy.terms_of_a_row : kTermsAlongMemory;
  if (across) terms = policy.terms_across_memory;
  if (contracts) {
    // A tiled contraction already adds in blocks. It is split only if it has too few outputs to
    // occupy the threads.
    const double parts = static_cast<double>(policy.contraction_outputs) / Iterations(nest.ranges);
    if (parts < 4) return 0;
    terms = std::max(SaturatingCount(static_cast<double>(length) / parts),
                     policy.least_contraction_terms);
  }
  return length > 2 * terms ? terms : 0;
}

// `term` where `inside` holds, and the identity of `op` elsewhere. A contraction's term is masked
// factor by factor, so that it stays a product.
UOp OrIdentity(const UOp& inside, const UOp& term, Op op, bool contracts) {
  if (!contracts) return Fold(Where(inside, term, ReduceIdentity(op, term.dtype())));
  const UOp product = term.is(Op::kCast) ? term.source(0) : term;
  if (!product.is(Op::kMul)) return ZeroUnless(inside, term);
  return Cast(ZeroUnless(inside, product.source(0)) * ZeroUnless(inside, product.source(1)),
              term.dtype());
}

// Adds a nest that computes partial results, and makes `nest` reduce those. Returns false if the
// reduction is short enough already.
bool SplitOnce(Nest& nest, const MatrixShapes& with_row_reductions, Workspace& work) {
  const UOp reduce = ReductionOf(nest);
  if (!reduce || !reduce.is(Op::kReduce)) return false;
  const UOpSpan reduced = ReduceRanges(reduce);
  if (MaxExtent(reduced) <= 2 * kShortestPart) return false;
  const bool contracts = family::FindFactors(reduce, nest.ranges).has_value();
  const bool across = contracts || RunsAcrossMemory(nest, reduce);
  const int64_t terms =
      TermsPerPart(nest, reduce, contracts, across, with_row_reductions, work.policy);
  if (terms == 0) return false;

  size_t cut = 0;
  while (MaxExtent(reduced.subspan(cut + 1)) > terms) ++cut;
  const UOp& range = reduced[cut];
  const int64_t length = PartLengthOf(range, terms / MaxExtent(reduced.subspan(cut + 1)));
  UOps chunks;
  for (const UOp& outer : reduced.first(cut)) chunks.push_back(work.ranges.New(RangeEnd(outer)));
  UOps indices = chunks;
  UOps inner = Concatenated(reduced.subspan(cut + 1), {});
  Linear index;
  if (length > 1) {
    inner.insert(inner.begin(), work.ranges.New(length, AxisType::kReduce));
    index.Add(inner[0], 1);
  }
  chunks.push_back(work.ranges.New(IndexDiv(IndexAdd(RangeEnd(range), length - 1), length)));
  indices.push_back(index.Add(chunks.back(), length).Build());
  const UOp inside = ConstInt(IndexMod(RangeEnd(range), length)) == 0
                         ? BoolConst(true)
                         : IndexLess(indices.back(), RangeEnd(range));
  const UOp term =
      OrIdentity(inside, Instantiate(ReduceValue(reduce), reduced.first(cut + 1), indices, inside),
                 ReduceOp(reduce), contracts);

  const UOps order = across ? Concatenated(chunks, nest.ranges) : Concatenated(nest.ranges, chunks);
  const UOp partial = Index(work.memory.NewTemporary(reduce.dtype(), MaxExtent(order)),
                            {Flatten(order, MaxExtents(order))});
  work.nests.push_back({order, {Store(partial, Reduce(ReduceOp(reduce), term, inner))}});
  UOps again;
  for (const UOp& chunk : chunks)
    again.push_back(work.ranges.New(RangeEnd(chunk), AxisType::kReduce));
  nest.stores = {Store(AccessIndex(nest.stores[0]),
                       Reduce(ReduceOp(reduce), Simplifier(chunks, again)(Load(partial)), again))};
  return true;
}

}  // namespace

absl::Status SplitReductions(Workspace& work) {
  const MatrixShapes with_row_reductions = ShapesWithRowReductions(work.nests);
  for (Nest& nest : TakeNests(work)) {
    if (MaxExtent(ReducedRanges(nest)) > 2 * kShortestPart &&
        !(work.policy.calls_libraries && FindLibraryForm(nest)) &&
        !(work.policy.keeps_bucket_sums && family::FindBucketSum(nest))) {
      do {
        NormalizeRanges(nest, work.ranges);
      } while (SplitOnce(nest, with_row_reductions, work));
    }
    work.nests.push_back(std::move(nest));
  }
  return absl::OkStatus();
}

}  // namespace uopd
