#include "engine/backends/cpu/transpose/emitter.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/cpu/caches/streaming.h"
#include "engine/backends/cpu/transpose/plan.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/loops/builder/nest_builder.h"
#include "engine/loops/builder/pack_tasks.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// One direction of a task's block.
struct Side {
  Axis axis;
  int64_t length;
  UOp first;
  UOp count;  // Of the points that exist.
};

LoopNest LowerTranspose(const Nest& nest, const TransposePlan& plan) {
  const int lanes = plan.lanes;
  Side sides[] = {{Axis({plan.rows}), plan.block_rows}, {Axis({plan.columns}), plan.block_columns}};
  if (plan.interchange) std::swap(sides[0], sides[1]);
  Ints grid = MaxExtents(plan.batch);
  UOps needed = EndsOf(plan.batch);
  for (Side& side : sides) {
    grid.push_back(CeilDiv(side.axis.max_size(), side.length));
    needed.push_back(PartCount(side.axis.size(), side.length));
  }
  NestBuilder builder;
  const UOps place = builder.Tasks(grid);
  for (size_t i = 0; i < 2; ++i) {
    const UOp& block = place[plan.batch.size() + i];
    sides[i].first = IndexMul(block, sides[i].length);
    sides[i].count = PartLength(sides[i].axis.size(), block, sides[i].length);
  }
  const Side& rows = sides[plan.interchange ? 1 : 0];
  const Side& columns = sides[plan.interchange ? 0 : 1];
  const auto at = [&](const UOp& block, const UOp& row, const UOp& column) {
    return Index(block, {IndexAdd(IndexMul(row, columns.length + lanes), column)});
  };

  const auto copy_square = [&](const UOp& load, const UOp& block, const LoopBindings& batch,
                               const UOp& row, const UOp& column) {
    const Lanes along = builder.NewLanes(lanes);
    const UOp position = LanePosition(IndexAdd(rows.first, row), along);
    const UOp gate = rows.axis.IsMultipleOf(lanes) ? UOp() : IndexLess(position, rows.axis.size());
    Vectorizer vectorizer(along);
    UOps square;
    for (int i = 0; i < lanes; ++i) {
      const UOp source = Clamped(IndexAdd(IndexAdd(columns.first, column), i), columns.axis, lanes);
      square.push_back(vectorizer.Vector(
          columns.axis.At(source, batch)(Instantiate(load, {plan.rows}, {position}, gate))));
    }
    TransposeSquare(square);
    // Prefetches the next cache lines of the source, and as many of the destination.
    UOps prefetches;
    for (int i = 0; i < lanes && plan.prefetches; ++i) {
      const auto ahead = [&](const UOp& access, int64_t down, int64_t across) {
        const LoopBindings point =
            rows.axis.At(IndexAdd(IndexAdd(rows.first, row), down),
                         columns.axis.At(IndexAdd(IndexAdd(columns.first, column), across), batch));
        if (AddressOf(access).reaches(Op::kLoad)) return;
        prefetches.push_back(
            Prefetch(Index(BufferOf(access), {Vectorizer().Vector(point(AddressOf(access)))})));
      };
      ahead(load, 0, lanes + i);
      ahead(nest.stores[0], i, 0);
    }
    builder.Emit(std::move(prefetches));
    for (int i = 0; i < lanes; ++i)
      square[i] = Store(at(block, IndexAdd(row, i), column), square[i]);
    builder.Emit(std::move(square));
  };

  builder.InBatch(plan.batch, place, [&](const LoopBindings& batch) {
    UOps blocks;
    for (const UOp& load : plan.loads) {
      blocks.push_back(builder.NewLocal(load.dtype(), rows.length * (columns.length + lanes)));
      builder.Loop(PartCount(columns.count, lanes), [&](const UOp& across) {
        builder.Loop(PartCount(rows.count, lanes), [&](const UOp& down) {
          copy_square(load, blocks.back(), batch, IndexMul(down, lanes), IndexMul(across, lanes));
        });
      });
    }
    builder.Loop(rows.count, [&](const UOp& row) {
      builder.VectorLoop(
          columns.axis.size(), columns.first, columns.length, lanes,
          [&](const UOp& column, const Lanes& part) {
            LoopBindings point =
                columns.axis.At(column, rows.axis.At(IndexAdd(rows.first, row), batch));
            for (size_t i = 0; i < blocks.size(); ++i) {
              point = point.With(plan.loads[i],
                                 Load(at(blocks[i], row, IndexSub(column, columns.first))));
            }
            builder.EmitStores(point(nest.stores), Vectorizer(part));
          });
    });
  });
  LoopNest lowered = std::move(builder).Finish();
  lowered.task_cost = rows.length * columns.length;
  PackTasks(lowered, grid, needed);
  return lowered;
}

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& options) {
  Steps defaults;
  return kernel.Is<family::Transpose>() &&
         PlanTranspose(kernel, options.target.As<CpuTarget>(), defaults);
}

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const std::optional<TransposePlan> plan =
      PlanTranspose(kernel, options.target.As<CpuTarget>(), steps);
  if (!plan) return absl::InternalError("this transpose was not accepted");
  return StreamLargeOutputs(LowerTranspose(kernel.nests[0], *plan), steps);
}

// Also tries a narrow, tall block, whose loads read whole pages.
std::vector<Hints> TradeColumnsForRows(const Hint& now, const Hints& chosen) {
  std::vector<Hints> changes = DoubleOrHalve(now, chosen);
  changes.push_back({{now.step, now.amount / 2},
                     {std::string(steps::kBlockRows), AmountOf(chosen, steps::kBlockRows) * 8}});
  return changes;
}

constexpr Step kSteps[] = {{steps::kInterchange},
                           {steps::kPrefetch},
                           {steps::kBlockColumns, TradeColumnsForRows},
                           {steps::kBlockRows},
                           {steps::kStreaming}};

}  // namespace

constinit const Emitter kCpuTransposeEmitter = {"transposed blocks", Accepts, kSteps, Lower};

}  // namespace uopd
