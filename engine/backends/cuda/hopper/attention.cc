#include "engine/backends/cuda/hopper/attention.h"

#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/backends/cuda/hopper/attention_plan.h"
#include "engine/backends/cuda/hopper/device_library.h"
#include "engine/backends/cuda/hopper/pipeline_builder.h"
#include "engine/backends/gpu/attention/thread_rows.h"
#include "engine/backends/gpu/attention/tile_span.h"
#include "engine/backends/gpu/contraction/plan.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

using absl::StrCat;
using Pass = StreamedChain::Pass;
using Reduction = StreamedChain::Reduction;

constexpr int kWarpRows = 16;

// wgmma's registers are arrays in CUDA C, which ThreadRows sees as values after each wait.
class HopperChainLowering {
 public:
  explicit HopperChainLowering(const HopperAttentionPlan& plan)
      : plan_(plan), chain_(plan.chain), row_operands_(plan.RowOperands()), widths_{plan.columns} {}

  LoopNest Run() && {
    const UOps place =
        builder_.Tasks({MaxExtent(chain_.block), CeilDiv(MaxExtent(chain_.row), plan_.rows)});
    const int consumers = plan_.rows / kWgmmaRows;
    builder_.Start({.consumers = consumers,
                    .readers = consumers,
                    .stages = plan_.stages,
                    .stage_bytes = plan_.stage_bytes(),
                    .other_bytes = plan_.Bytes(row_operands_)});
    for (size_t i = 0; i < plan_.operands.size(); ++i)
      boxes_.push_back(builder_.AddTensorMap(plan_.operands[i].tiled, plan_.Lines(i)));
    const LoopBindings block =
        LoopBindings().With(chain_.block, BlockInLaunchOrder(chain_, place[0]));
    const TileSpan rows = {block, IndexMul(place[1], plan_.rows), block(RangeEnd(chain_.row)),
                           plan_.rows, IndexConst(0)};
    builder_.If(IndexLess(rows.first, rows.end), [&] {
      const UOp thread = IndexMod(builder_.thread(), int64_t{consumers} * kWarpgroupThreads);
      Warp warp(builder_, thread, /*emulated=*/false);
      ThreadRows own(builder_, warp, chain_, rows,
                     IndexMul(IndexDiv(thread, kWarpThreads), kWarpRows), kWarpRows);
      builder_.Specialize([&] { Produce(own.rows()); }, [&] { Consume(own); });
    });
    return std::move(builder_).Finish(HopperLibrary(plan_.type, widths_), /*is_persistent=*/false);
  }

 private:
  // Visits the tiles of columns, and moves on through the ring after each.
  void ForTiles(const LoopBindings& block, absl::FunctionRef<void(const TileSpan&)> visit) {
    const UOp end = block(RangeEnd(chain_.column));
    const UOp tiles = PartCount(end, plan_.columns);
    // A path around the loop can make ptxas copy a product's sums, spill them and serialize wgmma.
    if (tiles.vmin() > 0) builder_.Call("__builtin_assume({0} > 0)", {tiles});
    builder_.Loops(chain_.group ? UOps{chain_.group} : UOps(), block, [&](const LoopBindings& all) {
      builder_.Loop(tiles, [&](const UOp& tile) {
        visit({all, IndexMul(tile, plan_.columns), end, plan_.columns, IndexConst(0)});
        builder_.Call("pipe.advance()");
      });
    });
  }

  void Produce(const TileSpan& rows) {
    builder_.Call(
        StrCat("arrive_expecting(pipe.rest_is_full(), ", plan_.Bytes(row_operands_), ")"));
    Copy(row_operands_, "pipe.rest()", "pipe.rest_is_full()", rows);
    for (const Pass& pass : chain_.passes) {
      const std::vector<size_t> operands = plan_.ColumnOperands(pass);
      ForTiles(rows.bindings, [&](const TileSpan& columns) {
        builder_.Call(StrCat("pipe.reserve(", plan_.Bytes(operands), ")"));
        Copy(operands, "pipe.slot()", "pipe.full()", columns);
      });
    }
  }

  void Copy(const std::vector<size_t>& operands, const char* to, const char* barrier,
            const TileSpan& span) {
    for (const size_t operand : operands) {
      for (int panel = 0; panel < plan_.operands[operand].panels(); ++panel) {
        const int offset = plan_.Offset(operands, operand) + panel * span.length * kBoxLineBytes;
        builder_.CopyBox(boxes_[operand], StrCat(to, " + ", offset), barrier, span.first,
                         IndexConst(int64_t{panel} * kBoxWidth), span.bindings);
      }
    }
  }

  void Consume(ThreadRows& own) {
    builder_.Call("await_phase(pipe.rest_is_full(), 0)");
    for (const Pass& pass : chain_.passes) {
      own.StartPass(pass);
      std::vector<Product> products;
      for (const Reduction& sum : pass.reductions) {
        if (sum.feature) products.push_back(StartProduct(pass, sum));
      }
      ForTiles(own.rows().bindings, [&](const TileSpan& columns) {
        builder_.Call("pipe.await()");
        ComputeScores(pass, own);
        if (products.empty()) builder_.Call("pipe.release(pipe.stage)");
        own.AddToStatistics(pass, columns);
        if (!products.empty()) AddToProducts(products, columns, own);
      });
      for (const Product& product : products)
        Expose(product.sums, product.width, product.reduction->value, own);
      own.FinishPass(pass);
    }
  }

  struct Product {
    const Reduction* reduction;
    std::string sums;  // The names of its two arrays.
    std::string weights;
    int width;
    int offset;  // Of its right factor, in a stage.
  };

  Product StartProduct(const Pass& pass, const Reduction& sum) {
    const size_t operand = plan_.Find(sum.of_column, chain_.column, sum.feature);
    Product product = {&sum, NewName("sums"), NewName("weights"),
                       plan_.operands[operand].panels() * kBoxWidth,
                       plan_.Offset(plan_.ColumnOperands(pass), operand)};
    widths_.insert(product.width);
    builder_.Call(StrCat("float ", product.sums, "[", product.width / 2, "] = {}"));
    return product;
  }

  void ComputeScores(const Pass& pass, ThreadRows& own) {
    std::vector<std::string> names;
    builder_.Call("wgmma_fence()");
    for (const StreamedChain::Scores& scores : pass.scores) {
      const std::string& name = names.emplace_back(NewName("scores"));
      const size_t left = plan_.Find(scores.of_row, chain_.row, scores.feature);
      const size_t right = plan_.Find(scores.of_column, chain_.column, scores.feature);
      builder_.Call(StrCat("float ", name, "[", plan_.columns / 2, "]"));
      builder_.Call(
          StrCat("start_scores<", plan_.rows, ", ", plan_.columns, ", ",
                 CeilDiv(MaxExtent(scores.feature), kWgmmaDepth), ">(", name, ", pipe.rest() + ",
                 plan_.Offset(row_operands_, left), " + {0}, pipe.slot() + ",
                 plan_.Offset(plan_.ColumnOperands(pass), right), ")"),
          {IndexMul(builder_.warpgroup(), int64_t{kWgmmaRows} * kBoxLineBytes)});
    }
    builder_.Call("wgmma_commit(), wgmma_wait<0>()");
    for (size_t i = 0; i < names.size(); ++i) {
      builder_.Call(StrCat("pin(", names[i], ")"));
      Expose(names[i], plan_.columns, pass.scores[i].value, own);
    }
  }

  // Makes the present values of an array of sums stand for `placeholder`.
  void Expose(const std::string& array, int width, const UOp& placeholder, ThreadRows& own) {
    UOps values;
    for (int i = 0; i < width / 2; ++i)
      values.push_back(builder_.Read(StrCat(array, "[", i, "]"), placeholder.dtype()));
    own.SetSums(placeholder, width / 8, [values](int i, int j) {
      return Vectorize(UOpSpan(values).subspan(size_t{4} * j + size_t{2} * i, 2));
    });
  }

  void AddToProducts(const std::vector<Product>& products, const TileSpan& columns,
                     ThreadRows& own) {
    // A call might change memory. In one statement, terms share the loads of the statistics' terms.
    UOps calls;
    const auto add = [&](std::string code, const UOp& pair) {
      calls.push_back(Custom({Gep(pair, {0}), Gep(pair, {1})}, std::move(code), dtypes::kVoid));
    };
    for (const Product& product : products) {
      calls.push_back(
          Custom({}, StrCat("u32 ", product.weights, "[", plan_.columns / 4, "]"), dtypes::kVoid));
      const ThreadPairs weights = own.Weights(*product.reduction, columns);
      for (int at = 0; at < plan_.columns / 4; ++at)
        add(StrCat(product.weights, "[", at, "] = pair({0}, {1})"), weights[at % 2][at / 2]);
      if (product.reduction->rescale)
        add(StrCat("scale_rows(", product.sums, ", {0}, {1})"), own.Rescale(*product.reduction));
    }
    builder_.Emit(std::move(calls));

    const auto pin = [&] {
      for (const Product& product : products)
        builder_.Call(StrCat("pin(", product.sums, "), pin(", product.weights, ")"));
    };
    pin();
    builder_.Call("wgmma_fence()");
    for (const Product& product : products) {
      builder_.Call(StrCat("start_product<", plan_.columns, ", ", product.width, ">(", product.sums,
                           ", ", product.weights, ", pipe.slot() + ", product.offset, ")"));
    }
    builder_.Call("wgmma_commit(), wgmma_wait<0>()");
    pin();
    builder_.Call("pipe.release(pipe.stage)");
  }

  std::string NewName(const char* kind) { return StrCat(kind, arrays_++); }

  const HopperAttentionPlan& plan_;
  const StreamedChain& chain_;
  const std::vector<size_t> row_operands_;
  std::set<int> widths_;  // Of all wgmma's results.
  PipelineBuilder builder_;
  std::vector<PipelineBuilder::Boxes> boxes_;  // By operand.
  int arrays_ = 0;
};

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& options) {
  const auto& target = options.target.As<GpuTarget>();
  return IsHopper(target) && HopperAttentionPlan::Of(kernel, target).has_value();
}

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<GpuTarget>();
  HopperAttentionPlan plan = HopperAttentionPlan::Of(kernel, target).value();
  plan.ChooseTiles(target, steps);
  return HopperChainLowering(plan).Run();
}

constexpr Step kSteps[] = {{steps::kBlockColumns}, {steps::kStages, OneLessOrMore}};

}  // namespace

constinit const Emitter kHopperAttentionEmitter = {"hopper streamed scores", Accepts, kSteps,
                                                   Lower};

}  // namespace uopd
