#include "engine/backends/gpu/contraction/product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/backends/gpu/threads/warp.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

UOp LoadAt(const LocalTile& tile, const UOp& stage, const UOp& line, const UOp& term,
           int lanes = 1) {
  const UOp address = Vectorizer().Vector(tile.Address(stage, line, term));
  return Load(Index(tile.buffer(), {address}), tile.buffer().dtype().Vec(lanes));
}

UOp WarpRow(const GpuTilePlan& plan, const UOp& thread) {
  return IndexMul(IndexMod(IndexDiv(thread, kWarpThreads), plan.rows / plan.warp_rows),
                  plan.warp_rows);
}

UOp WarpColumn(const GpuTilePlan& plan, const UOp& thread) {
  return IndexMul(IndexDiv(thread, kWarpThreads * plan.rows / plan.warp_rows), plan.warp_columns);
}

// A warp is 4 x 8 threads, each with a small tile of sums.
class ThreadProduct : public BlockProduct {
 public:
  ThreadProduct(NestBuilder& builder, const GpuTilePlan& plan, const UOp& thread,
                const LocalTile& a, const LocalTile& b)
      : builder_(builder),
        plan_(plan),
        a_{a, WarpRow(plan, thread), IndexMod(IndexDiv(thread, 8), 4),
           4, plan.warp_rows,        plan.run()},
        b_{b, WarpColumn(plan, thread), IndexMod(thread, 8), 8, plan.warp_columns, plan.run()},
        totals_(builder.ClearedRegisters(plan.storage, a_.count() * b_.count())) {}

  void Accumulate(const UOp& stage, const UOp& /*next*/, const Filling& filling) override {
    filling.start_a();
    filling.start_b();
    builder_.Loop(IndexConst(plan_.depth / plan_.run()), [&](const UOp& run) {
      const UOp first = IndexMul(run, plan_.run());
      for (int term = 0; term < plan_.run(); ++term) {
        const UOps left = a_.Elements(stage, first, term);
        const UOps right = b_.Elements(stage, first, term);
        UOps updates;
        for (const UOp& total : totals_) {
          const size_t i = updates.size();
          updates.push_back(
              Store(total, Mulacc(left[i / right.size()], right[i % right.size()], Load(total))));
        }
        builder_.Emit(std::move(updates));
      }
    });
    filling.advance();
  }

  std::vector<Sum> Sums() const override {
    std::vector<Sum> sums;
    for (int i = 0; std::cmp_less(i, totals_.size()); ++i) {
      sums.push_back({a_.Line(i / b_.count()), b_.Line(i % b_.count()), Load(totals_[i])});
    }
    return sums;
  }

 private:
  // The rows or columns of one thread. They are dealt out so that a warp's loads meet in no bank.
  struct Share {
    const LocalTile& tile;
    UOp first_line;  // Of the warp.
    UOp position;
    int positions;
    int lines;
    int widest;

    int count() const { return lines / positions; }
    int run() const { return tile.along_depth() ? 1 : std::min(count(), widest); }
    UOp Line(int i) const {
      return IndexSum(
          Linear(first_line).Add(position, run()).Add(i / run() * positions * run() + i % run()));
    }
    UOps Elements(const UOp& stage, const UOp& first, int term) const {
      UOps elements;
      for (int i = 0; i < count(); ++i) {
        elements.push_back(
            tile.along_depth()
                ? Gep(LoadAt(tile, stage, Line(i), first, widest), {term})
                : Gep(LoadAt(tile, stage, Line(i - i % run()), IndexAdd(first, term), run()),
                      {i % run()}));
      }
      return elements;
    }
  };

  NestBuilder& builder_;
  const GpuTilePlan& plan_;
  Share a_;
  Share b_;
  UOps totals_;
};

// Each warp has a grid of 16 x 8 tensor-core tiles. It loads the fragments of one slice of the
// terms while it multiplies those of the slice before.
class WarpProduct : public BlockProduct {
 public:
  WarpProduct(NestBuilder& builder, const GpuTilePlan& plan, const GpuTarget& target,
              const UOp& thread, const LocalTile& a, const LocalTile& b)
      : builder_(builder),
        plan_(plan),
        warp_(builder, thread, target.emulates_warps),
        thread_(thread),
        a_(a),
        b_(b),
        rows_(plan.warp_rows),
        columns_(plan.warp_columns),
        first_row_(WarpRow(plan, thread)),
        first_column_(WarpColumn(plan, thread)),
        totals_(builder.ClearedRegisters(dtypes::kFloat32.Vec(4), rows_ / 16 * (columns_ / 8))) {
    for (UOps& registers : fragments_) {
      for (int line = 0; line < rows_ + columns_; line += 16)
        registers.push_back(builder.NewRegister(dtypes::kUInt32.Vec(4)));
    }
  }

  void Begin() override { LoadSlice(IndexConst(0), 0); }

  void Accumulate(const UOp& stage, const UOp& next, const Filling& filling) override {
    const int slices = plan_.depth / (2 * plan_.run());
    for (int slice = 0; slice < slices; ++slice) {
      const bool is_last = slice + 1 == slices;
      if (is_last) filling.advance();
      LoadSlice(is_last ? next : stage, (slice + 1) % slices);
      if (slice == 0) filling.start_a();
      if (slice == std::min(1, slices - 2)) filling.start_b();
      MultiplySlice(slice);
    }
  }

  std::vector<Sum> Sums() const override {
    std::vector<Sum> sums;
    for (int row = 0; row < rows_; row += 8) {
      for (int column = 0; column < columns_; column += 8) {
        const int lane = row % 16 / 4;
        sums.push_back(
            {IndexAdd(IndexAdd(first_row_, row), warp_.Quad()),
             IndexAdd(IndexAdd(first_column_, column), IndexMul(warp_.InQuad(), 2)),
             Gep(Load(totals_[row / 16 * (columns_ / 8) + column / 8]), {lane, lane + 1})});
      }
    }
    return sums;
  }

 private:
  void LoadSlice(const UOp& stage, int slice) {
    const int term = slice * 2 * plan_.run();
    UOps stores;
    for (const UOp& kept : fragments_[slice % 2]) {
      const int line = 16 * static_cast<int>(stores.size());
      const UOp fragment =
          line < rows_ ? Fragment(a_, stage, IndexAdd(first_row_, line), term, true)
                       : Fragment(b_, stage, IndexAdd(first_column_, line - rows_), term, false);
      stores.push_back(Store(kept, UOp::Make(Op::kBitcast, dtypes::kUInt32.Vec(4), {fragment})));
    }
    builder_.Emit(std::move(stores));
  }

  void MultiplySlice(int slice) {
    const auto terms = [&](const LocalTile& tile, const UOp& words) {
      const DType type = tile.buffer().dtype().base();
      return UOp::Make(Op::kBitcast, type.Vec(words.dtype().bytes() / type.bytes()), {words});
    };
    UOps left;
    UOps right;
    for (const UOp& kept : fragments_[slice % 2]) {
      if (std::ssize(left) < rows_ / 16) {
        left.push_back(terms(a_, Load(kept)));
      } else {
        for (const int first : {0, 2})
          right.push_back(terms(b_, Gep(Load(kept), {first, first + 1})));
      }
    }
    warp_.MultiplyAdd(left, right, totals_);
  }

  // Sixteen lines and one product's terms, as four quarters. A's go by lines first, B's by terms.
  UOp Fragment(const LocalTile& tile, const UOp& stage, const UOp& line, int term,
               bool lines_first) const {
    const auto corner = [&](const UOp& quarter) {
      const UOp down = lines_first ? IndexMod(quarter, 2) : IndexDiv(quarter, 2);
      const UOp deep = lines_first ? IndexDiv(quarter, 2) : IndexMod(quarter, 2);
      return std::pair(IndexAdd(line, IndexMul(down, 8)),
                       IndexAdd(IndexMul(deep, plan_.run()), term));
    };
    if (plan_.storage == dtypes::kFloat32) {
      UOps elements;
      for (int quarter = 0; quarter < 4; ++quarter) {
        const auto [first_line, first_term] = corner(IndexConst(quarter));
        elements.push_back(LoadAt(tile, stage, IndexAdd(first_line, warp_.Quad()),
                                  IndexAdd(first_term, warp_.InQuad())));
      }
      return Vectorize(elements);
    }
    auto [own_line, own_term] = corner(IndexMod(IndexDiv(thread_, 8), 4));
    UOp& across = tile.along_depth() ? own_line : own_term;
    across = IndexAdd(across, IndexMod(thread_, 8));
    const UOp address = tile.Address(stage, own_line, own_term);
    if (plan_.storage.bytes() == 2) {
      return warp_.LoadMatrices(tile.buffer(), address, !tile.along_depth());
    }
    // A pair of consecutive fp8 terms moves as one 16-bit value.
    const UOp pairs = DefineLocal(ParamSlot(tile.buffer()), dtypes::kUInt16,
                                  tile.buffer().dtype().ptr_size() / 2);
    return warp_.LoadMatrices(pairs, IndexDiv(address, 2), false);
  }

  NestBuilder& builder_;
  const GpuTilePlan& plan_;
  Warp warp_;
  UOp thread_;
  const LocalTile& a_;
  const LocalTile& b_;
  int rows_;  // Of one warp.
  int columns_;
  UOp first_row_;
  UOp first_column_;
  UOps totals_;
  std::array<UOps, 2> fragments_;  // A's and then B's, for even slices and for odd ones.
};

}  // namespace

UOp LocalTile::Address(const UOp& stage, const UOp& line, const UOp& term) const {
  return IndexSum(Linear(along_depth_ ? term : line)
                      .Add(along_depth_ ? line : term, stride_)
                      .Add(stage, stage_size_)
                      .Add(offset_));
}

std::unique_ptr<BlockProduct> StartProduct(NestBuilder& builder, const GpuTilePlan& plan,
                                           const GpuTarget& target, const UOp& thread,
                                           const LocalTile& a, const LocalTile& b) {
  if (plan.tensor_cores) return std::make_unique<WarpProduct>(builder, plan, target, thread, a, b);
  return std::make_unique<ThreadProduct>(builder, plan, thread, a, b);
}

}  // namespace uopd
