#include "engine/lower/gpu_product.h"

#include <algorithm>
#include <utility>

#include "engine/ir/build.h"
#include "engine/lower/warp.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

UOps ClearedRegisters(NestBuilder& builder, DType type, int count) {
  UOps registers;
  UOps clears;
  for (int i = 0; i < count; ++i)
    clears.push_back(Store(registers.emplace_back(builder.NewRegister(type)), Const(type, 0)));
  builder.Emit(std::move(clears));
  return registers;
}

UOp LoadAt(const LocalTile& tile, const UOp& stage, const UOp& line, const UOp& term,
           int lanes = 1) {
  const UOp address = Vectorizer().Vector(tile.Address(stage, line, term));
  return Load(Index(tile.buffer(), {address}), tile.buffer().dtype().Vec(lanes));
}

// A square of threads, each with a small tile of sums.
class ThreadProduct : public BlockProduct {
 public:
  ThreadProduct(NestBuilder& builder, const GpuTilePlan& plan, const UOp& thread,
                const LocalTile& a, const LocalTile& b)
      : builder_(builder),
        plan_(plan),
        a_{a, IndexDiv(thread, kSide), plan.skew()},
        b_{b, IndexMod(thread, kSide), plan.skew()},
        totals_(ClearedRegisters(builder, plan.storage, a_.count() * b_.count())) {}

  void Accumulate(const UOp& stage) override {
    builder_.Loop(IndexConst(plan_.depth / plan_.skew()), [&](const UOp& run) {
      const UOp first = IndexMul(run, plan_.skew());
      for (int term = 0; term < plan_.skew(); ++term) {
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
  }

  std::vector<Sum> Sums() const override {
    std::vector<Sum> sums;
    for (int i = 0; std::cmp_less(i, totals_.size()); ++i) {
      sums.push_back({a_.Line(i / b_.count()), b_.Line(i % b_.count()), Load(totals_[i])});
    }
    return sums;
  }

 private:
  static constexpr int kSide = 16;

  // The rows or columns of one thread. They are dealt out so that a warp's loads meet in no bank.
  struct Share {
    const LocalTile& tile;
    UOp position;
    int widest;

    int count() const { return tile.side() / kSide; }
    int run() const { return tile.along_depth() ? 1 : std::min(count(), widest); }
    UOp Line(int i) const {
      return IndexAdd(IndexMul(IndexAdd(position, i / run() * kSide), run()), i % run());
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

// Two rows of warps, each with a grid of 16 x 8 tensor-core tiles.
class WarpProduct : public BlockProduct {
 public:
  WarpProduct(NestBuilder& builder, const GpuTilePlan& plan, const Target& target,
              const UOp& thread, const LocalTile& a, const LocalTile& b)
      : plan_(plan),
        warp_(builder, thread, target.emulates_warps),
        thread_(thread),
        a_(a),
        b_(b),
        rows_(plan.rows / 2),
        columns_(plan.columns / (plan.threads / kWarpThreads / 2)),
        first_row_(IndexMul(IndexMod(IndexDiv(thread, kWarpThreads), 2), rows_)),
        first_column_(IndexMul(IndexDiv(thread, 2 * kWarpThreads), columns_)),
        totals_(ClearedRegisters(builder, dtypes::kFloat32.Vec(4), rows_ / 16 * (columns_ / 8))) {}

  void Accumulate(const UOp& stage) override {
    for (int term = 0; term < plan_.depth; term += 2 * plan_.skew()) {
      UOps left;
      UOps right;
      for (int row = 0; row < rows_; row += 16)
        left.push_back(Fragment(a_, stage, IndexAdd(first_row_, row), term, true));
      for (int column = 0; column < columns_; column += 16) {
        const UOp both = Fragment(b_, stage, IndexAdd(first_column_, column), term, false);
        const int lanes = both.dtype().lanes() / 2;
        for (const int first : {0, lanes}) {
          Ints picks;
          for (int lane = 0; lane < lanes; ++lane) picks.push_back(first + lane);
          right.push_back(Gep(both, std::move(picks)));
        }
      }
      warp_.MultiplyAdd(left, right, totals_);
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
  // Sixteen lines and one product's terms, as four quarters. A's go by lines first, B's by terms.
  UOp Fragment(const LocalTile& tile, const UOp& stage, const UOp& line, int term,
               bool lines_first) const {
    const auto corner = [&](const UOp& quarter) {
      const UOp down = lines_first ? IndexMod(quarter, 2) : IndexDiv(quarter, 2);
      const UOp deep = lines_first ? IndexDiv(quarter, 2) : IndexMod(quarter, 2);
      return std::pair(IndexAdd(line, IndexMul(down, 8)),
                       IndexAdd(IndexMul(deep, plan_.skew()), term));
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
    return warp_.LoadMatrices(tile.buffer(), tile.Address(stage, own_line, own_term),
                              !tile.along_depth());
  }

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
};

}  // namespace

LocalTile::LocalTile(NestBuilder& builder, const GpuTilePlan& plan, int side, bool along_depth)
    : side_(side),
      along_depth_(along_depth),
      stride_((along_depth ? plan.depth : side) + plan.skew()),
      stage_size_(stride_ * (along_depth ? side : plan.depth)),
      buffer_(builder.NewLocal(plan.storage, 2 * stage_size_)) {}

UOp LocalTile::Address(const UOp& stage, const UOp& line, const UOp& term) const {
  return IndexSum(Linear(along_depth_ ? term : line)
                      .Add(along_depth_ ? line : term, stride_)
                      .Add(stage, stage_size_));
}

std::unique_ptr<BlockProduct> StartProduct(NestBuilder& builder, const GpuTilePlan& plan,
                                           const Target& target, const UOp& thread,
                                           const LocalTile& a, const LocalTile& b) {
  if (plan.tensor_cores) return std::make_unique<WarpProduct>(builder, plan, target, thread, a, b);
  return std::make_unique<ThreadProduct>(builder, plan, thread, a, b);
}

}  // namespace uopd
