#include "engine/backends/cpu/loops/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/ir/accessors.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/lane_access.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// In fewer iterations, unrolling saves less time than it takes to compile.
constexpr double kWorthUnrolling = 1 << 17;
constexpr double kCachedElements = 1 << 22;
// A matrix that fits the last cache need not be in it: a model's weights pass through once for each
// token.
constexpr double kBeyondNearCaches = 1 << 19;
constexpr int64_t kStreams = 8;

int UnrollFactor(double ops, double iterations) {
  return ops <= 48 && iterations >= kWorthUnrolling ? 2 : 1;
}

// The work of one iteration, inside a reduction or outside it.
struct Body {
  UOps accesses;
  double ops = 0;
  bool has_chain = false;
};

Body Measure(const UOps& nodes) {
  Body body;
  for (const UOp& node : nodes) {
    if (node.is({Op::kLoad, Op::kStore})) body.accesses.push_back(node);
    if (!node.is(ops::kElementwise) || IsIndexArithmetic(node)) continue;
    body.has_chain |= node.is(ops::kTranscendental);
    body.ops += node.is(Op::kThreefry)                        ? 80
                : node.is(ops::kTranscendental | Op::kPow)    ? 16
                : node.is({Op::kSqrt, Op::kRecip, Op::kFdiv}) ? 8
                                                              : 1;
  }
  return body;
}

// The candidates for the vector axis: each range alone and, if the last range is too short to fill
// vectors well, each run of ranges that ends with it.
std::vector<Axis> Candidates(const UOps& ranges, int native_lanes) {
  std::vector<Axis> axes;
  for (size_t i = ranges.size(); i-- > 0;) axes.emplace_back(UOps{ranges[i]});
  for (size_t i = ranges.size(); i-- > 1;) {
    const int64_t inner = MaxExtent(UOpSpan(ranges).subspan(i));
    if (!HasConstantExtent(ranges[i]) || inner >= int64_t{8} * native_lanes) break;
    axes.emplace_back(Concatenated(UOpSpan(ranges).subspan(i - 1), {}));
  }
  return axes;
}

class Planner {
 public:
  Planner(const Nest& nest, double repeats, const CpuTarget& target)
      : parallel_(ParallelRanges(nest)),
        serial_(SerialRanges(nest)),
        reduced_(ReducedRanges(nest)),
        iterations_(repeats * Iterations(nest.ranges) * Iterations(reduced_)),
        most_accumulators_(target.vector_registers * 5 / 8) {
    UOps nodes = NodesOf(nest.stores);
    int widest = 4;
    for (const UOp& node : nodes) {
      if (node.dtype() != dtypes::kIndex) widest = std::max(widest, node.dtype().bytes());
    }
    native_lanes_ = target.vector_bytes / widest;
    if (!reduced_.empty()) {
      const UOps inside = NodesOf({ReductionOf(nest)});
      term_ = Measure(inside);
      term_.ops += 1;
      std::erase_if(nodes, [&](const UOp& u) { return std::ranges::count(inside, u) > 0; });
    }
    point_ = Measure(nodes);
    // A window's taps, unrolled, lose most of their bounds checks.
    constexpr int64_t kMostTaps = 9;
    unrolls_reduction_ = !reduced_.empty() && MaxExtent(reduced_) <= kMostTaps &&
                         std::ranges::all_of(reduced_, HasConstantExtent) &&
                         term_.accesses.size() <= 2 && term_.ops <= 4 &&
                         iterations_ >= kWorthUnrolling;
  }

  LoopPlan Plan(Steps& steps) const {
    LoopPlan best = {.cycles = Cycles({}, false, 1)};
    // Short bodies are unrolled, and so are reductions, whose additions would wait for each other.
    const double ops = reduced_.empty() ? point_.ops : term_.ops;
    int unroll = reduced_.empty() ? UnrollFactor(ops, iterations_) : (ops <= 16 ? 4 : 2);
    // A small nest gets little code, since compiling it takes longer than thousands of runs.
    const bool is_small = iterations_ <= 4096;
    // A transcendental function is one long chain of ops.
    if (reduced_.empty() && point_.has_chain && unroll > 1 && iterations_ >= 8 * kWorthUnrolling)
      unroll = 4;
    if (unrolls_reduction_ || is_small) unroll = 1;
    for (const bool reduced : {false, true}) {
      for (const Axis& axis : Candidates(reduced ? reduced_ : parallel_, native_lanes_)) {
        if (is_small && axis.ranges().size() > 1) continue;
        const auto most = static_cast<int>(std::bit_floor(static_cast<uint64_t>(
            std::clamp<int64_t>(axis.max_size(), 1, int64_t{native_lanes_} * unroll))));
        for (int lanes = most; lanes > 1 && lanes >= std::min(most, native_lanes_); lanes /= 2) {
          const double cycles = Cycles(axis, reduced, lanes);
          if (cycles >= best.cycles) continue;
          best = {.vector = axis, .vector_is_reduced = reduced, .lanes = lanes, .cycles = cycles};
        }
      }
    }
    if (best.vector_is_reduced && iterations_ >= kWorthUnrolling) ChooseUnrolledOutputs(best);
    if (ReadsOneStream(best)) {
      best.lockstep = kStreams / 2;
      best.lanes = std::min(best.lanes, 2 * native_lanes_);
    }
    if (ReadsTooManyStreams(best)) best.lanes = std::min(best.lanes, 2 * native_lanes_);
    constexpr int kMostLanes = 256;
    best.lanes = steps.ChoosePowerOfTwo(steps::kLanes, best.lanes, 1,
                                        std::min<int64_t>(best.vector.max_size(), kMostLanes));
    const auto without_vector = [&](UOps ranges) {
      for (const UOp& range : best.vector.ranges()) std::erase(ranges, range);
      return ranges;
    };
    best.outer = without_vector(parallel_);
    for (const UOp& range : best.unrolled_outputs) std::erase(best.outer, range);
    // A window's remaining ranges go innermost, since they reread the same data.
    for (const UOp& range : best.unrolled_outputs.empty() ? UOps() : best.outer) {
      if (IsTap(range) && std::erase(best.outer, range) > 0) best.outer.push_back(range);
    }
    if (best.outer.size() > 1 && steps.Switch(steps::kInterchange, false))
      std::swap(best.outer.back(), best.outer[best.outer.size() - 2]);
    if (!best.vector.empty() && iterations_ >= kWorthUnrolling)
      best.lookahead = steps.Choose(steps::kLookahead, 1, 1 << 14);
    best.serial = serial_;
    best.unrolls_reduction = unrolls_reduction_ && !best.vector_is_reduced;
    best.reduced = without_vector(reduced_);
    if (ReadsTooManyStreams(best)) best.streams = kStreams;
    return best;
  }

 private:
  // A sum along memory is one stream, and a core needs a few to read at full speed.
  bool ReadsOneStream(const LoopPlan& plan) const {
    constexpr int64_t kShortestRow = 256;
    const double cached = SharesAVector() ? kBeyondNearCaches : kCachedElements;
    return plan.vector_is_reduced && plan.unrolled_outputs.empty() && term_.ops <= 4 &&
           plan.vector.max_size() >= kShortestRow && MaxExtent(parallel_) >= 64 &&
           std::ranges::all_of(parallel_, HasConstantExtent) &&
           std::ranges::count_if(term_.accesses, [&](const UOp& load) {
             return Footprint(load, Concatenated(parallel_, reduced_)) > cached;
           }) == 1;
  }

  // Whether every output's sum reads the same vector, as in a layer's product for one token.
  bool SharesAVector() const {
    DependsOn has_outputs(parallel_);
    return std::ranges::any_of(term_.accesses, [&](const UOp& load) {
      return !has_outputs(load) && Footprint(load, reduced_) == Iterations(reduced_);
    });
  }

  // Each term of a sum across memory is a stream of its own, and hardware prefetches only a few.
  bool ReadsTooManyStreams(const LoopPlan& plan) const {
    if (plan.vector_is_reduced || plan.vector.max_size() <= plan.lanes || !MayComeFromMemory() ||
        MaxExtent(reduced_) <= 2 * kStreams ||
        !std::ranges::all_of(UOpSpan(reduced_).subspan(1), HasConstantExtent)) {
      return false;
    }
    const UOps both = Concatenated(reduced_, plan.vector.ranges());
    return std::ranges::any_of(term_.accesses, [&](const UOp& load) {
      return Footprint(load, both) == Iterations(both) &&
             StrideOf(AddressOf(load), reduced_.back()) > plan.lanes;
    });
  }

  // Streams make long tasks, so a small sum must have enough outputs.
  bool MayComeFromMemory() const {
    constexpr double kFewestOutputs = 4096;
    return iterations_ > kCachedElements ||
           (iterations_ >= kBeyondNearCaches && Iterations(parallel_) >= kFewestOutputs);
  }

  // Whether `range` is short, and moves some of a term's loads but not a large one.
  bool IsTap(const UOp& range) const {
    DependsOn moves(range);
    return HasConstantExtent(range) && MaxExtent(range) <= most_accumulators_ &&
           std::ranges::any_of(term_.accesses, [&](const UOp& load) {
             return !moves(load) && Footprint(load, reduced_) == Iterations(reduced_);
           });
  }

  void ChooseUnrolledOutputs(LoopPlan& plan) const {
    if (term_.ops > 4 || term_.accesses.size() > 3) return;
    int64_t count = 1;
    for (size_t i = parallel_.size(); i-- > 0;) {
      if (!IsTap(parallel_[i]) || count * MaxExtent(parallel_[i]) > most_accumulators_) continue;
      count *= MaxExtent(parallel_[i]);
      plan.unrolled_outputs.insert(plan.unrolled_outputs.begin(), parallel_[i]);
    }
    while (plan.lanes > native_lanes_ && plan.lanes / native_lanes_ * count > most_accumulators_)
      plan.lanes /= 2;
  }

  // The cycles that `body` takes with vectors of `lanes`, per iteration of the scalar loop.
  double BodyCycles(const Body& body, const Axis& axis, int lanes, double latency) const {
    const double registers = std::ceil(static_cast<double>(lanes) / native_lanes_);
    const double accesses = axis.empty() ? static_cast<double>(body.accesses.size())
                                         : AccessCycles(body.accesses, axis, lanes, native_lanes_);
    const double cycles = std::max(accesses + 0.5 * body.ops * registers + 1, latency);
    const auto size = static_cast<double>(std::max<int64_t>(axis.max_size(), 1));
    constexpr double kLoopEntry = 3;
    return (cycles * std::ceil(size / lanes) + (axis.empty() ? 0 : kLoopEntry)) / size;
  }

  double Cycles(const Axis& axis, bool reduced, int lanes) const {
    const double latency = unrolls_reduction_ ? 0 : 4;  // Of an addition.
    double point = reduced ? BodyCycles(point_, {}, 1, 0) + 2 * std::log2(lanes)
                           : BodyCycles(point_, axis, lanes, 0);
    if (!reduced_.empty()) point += Iterations(reduced_) * BodyCycles(term_, axis, lanes, latency);
    return point * Iterations(parallel_) * Iterations(serial_);
  }

  UOps parallel_;
  UOps serial_;
  UOps reduced_;
  double iterations_;
  int most_accumulators_;
  Body term_;
  Body point_;
  int native_lanes_ = 1;
  bool unrolls_reduction_ = false;
};

}  // namespace

int UnrollFactor(UOpSpan stores, double iterations) {
  return UnrollFactor(Measure(NodesOf(stores)).ops, iterations);
}

LoopPlan PlanLoops(const Nest& nest, double repeats, const CpuTarget& target, Steps& steps) {
  return Planner(nest, repeats, target).Plan(steps);
}

}  // namespace uopd
