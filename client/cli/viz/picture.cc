#include "client/cli/viz/picture.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/ir/accessors.h"
#include "engine/ir/print.h"
#include "engine/ir/range_scope.h"
#include "engine/ir/traverse.h"

namespace uopd::viz {
namespace {

constexpr size_t kNodesPerPicture = 80;
// In rows of boxes. Longer arrows are hard to follow, and take most of the time of a layout.
constexpr int kLongestArrow = 6;
constexpr size_t kCharactersShown = 44;  // The page cuts a box's lines off there.
constexpr size_t kMaxOperandText = 300;

bool IsText(const UOp& u) {
  constexpr OpSet kArithmetic =
      ops::kElementwise | OpSet{Op::kConst, Op::kDefineVar, Op::kRange, Op::kDevice};
  if (u.is(Op::kIndex)) return !u.reaches(Op::kLoad) && IndexBuffer(u).sources().empty();
  return kArithmetic.contains_all(u.reachable_ops());
}

// Less the dimensions, which the shape shows.
UOpSpan Operands(const UOp& u) {
  return u.sources().first(
      u.sources().size() -
      (u.is(ops::kMovement - OpSet{Op::kPermute, Op::kFlip}) ? u.shape().size() : 0));
}

const char* Family(const UOp& u) {
  if (u.is(ops::kDefines | Op::kLoad | Op::kIndex)) return "memory";
  if (u.is(ops::kMovement | Op::kConcat)) return "movement";
  if (u.is({Op::kReduceAxis, Op::kReduce, Op::kScan})) return "reduction";
  return u.is(ops::kElementwise) ? "arithmetic" : "effect";
}

std::string Loops(UOpSpan ranges) {
  return absl::StrJoin(ranges, ", ", [](std::string* out, const UOp& range) {
    absl::StrAppend(out, ToString(range), " < ", ToString(RangeEnd(range), 40));
  });
}

// Such as "Add float32[3, 4]".
std::string Heading(const UOp& u) {
  std::string text(OpName(u.op()));
  if (KindOf(u.arg()) != ArgKind::kNone) absl::StrAppend(&text, "(", ArgToString(u.arg()), ")");
  if (!u.dtype().is_void()) absl::StrAppend(&text, " ", u.dtype().base().ToString());
  return u.shape().empty() ? text : text + ShapeToString(u.shape());
}

int AddBox(Picture& picture, Picture::Box box) {
  const size_t longest = std::max(box.title.size(), box.detail.size());
  box.width = 16 + 7 * static_cast<int>(std::min(longest, kCharactersShown));
  picture.boxes.push_back(std::move(box));
  return static_cast<int>(picture.boxes.size()) - 1;
}

class Cutter {
 public:
  Cutter(const UOp& root, int first_picture) : first_picture_(first_picture) {
    nodes_ = Toposort(root, [&](const UOp& u) { return u == root || !IsText(u); });
    for (const UOp& u : nodes_) numbers_.emplace(u, numbers_.size());
  }

  size_t part_count() const { return (nodes_.size() + kNodesPerPicture - 1) / kNodesPerPicture; }

  Picture Part(size_t part) const {
    const size_t begin = part * kNodesPerPicture;
    const size_t end = std::min(begin + kNodesPerPicture, nodes_.size());
    Picture picture = {.title = part_count() == 1 ? Summary()
                                                  : absl::StrCat("%", begin, " to %", end - 1)};
    struct Placed {
      int box = 0;
      int row = 0;
    };
    absl::flat_hash_map<size_t, Placed> placed;  // A node's latest box.
    for (size_t number = begin; number < end; ++number) {
      const UOp& u = nodes_[number];
      std::vector<size_t> sources;
      int row = 0;
      for (const UOp& operand : Operands(u)) {
        if (!numbers_.contains(operand)) continue;
        const size_t source = sources.emplace_back(numbers_.at(operand));
        if (placed.contains(source)) row = std::max(row, placed[source].row + 1);
      }
      const int box = AddBox(picture, {Title(number), Detail(u), Family(u)});
      placed[number] = {box, row};
      for (const size_t source : sources) {
        if (picture.boxes.size() > 3 * kNodesPerPicture) break;
        if (!placed.contains(source) || row - placed[source].row > kLongestArrow) {
          const int home = first_picture_ + static_cast<int>(source / kNodesPerPicture);
          const char* where = source < begin ? "in another part" : "further up";
          placed[source] = {AddBox(picture, {Title(source), where, "elsewhere", home}), row - 1};
        }
        picture.arrows.push_back({placed[source].box, box});
      }
    }
    return picture;
  }

 private:
  std::string Title(size_t number) const {
    return absl::StrCat("%", number, " ", Heading(nodes_[number]));
  }

  std::string Detail(const UOp& u) const {
    const UOpSpan loops = EndedRanges(u);
    std::string text = absl::StrJoin(Operands(u).first(Operands(u).size() - loops.size()), ", ",
                                     [&](std::string* out, const UOp& operand) {
                                       const auto known = numbers_.find(operand);
                                       *out += known != numbers_.end()
                                                   ? absl::StrCat("%", known->second)
                                                   : ToString(operand, kMaxOperandText);
                                     });
    return loops.empty() ? text : absl::StrCat(text, " over ", Loops(loops));
  }

  // What the graph writes, and the reduction that it holds.
  std::string Summary() const {
    std::string target;
    std::string reduction;
    for (const UOp& u : nodes_) {
      if (u.is(Op::kStore) && AccessIndex(u).is(Op::kIndex)) {
        target = Heading(IndexBuffer(AccessIndex(u)));
      }
      if (u.is({Op::kReduce, Op::kScan})) reduction = absl::StrCat(", ", Heading(u));
    }
    return target.empty() ? absl::StrCat(nodes_.size(), " nodes") : target + reduction;
  }

  int first_picture_;
  UOps nodes_;
  absl::flat_hash_map<UOp, size_t> numbers_;
};

}  // namespace

std::vector<int> Album::Add(const UOp& root) {
  std::vector<int>& parts = known_[root];
  if (!parts.empty()) return parts;
  const Cutter cutter(root, static_cast<int>(pictures_.size()));
  for (size_t part = 0; part < cutter.part_count(); ++part) {
    parts.push_back(static_cast<int>(pictures_.size()));
    pictures_.push_back(cutter.Part(part));
  }
  return parts;
}

}  // namespace uopd::viz
