#include "engine/ir/canonical.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"

namespace uopd {
namespace {

// Gives each key the next number when it first sees it.
template <typename Key>
class Numbering {
 public:
  int32_t operator[](const Key& key) {
    return numbers_.try_emplace(key, static_cast<int32_t>(numbers_.size())).first->second;
  }

 private:
  absl::flat_hash_map<Key, int32_t> numbers_;
};

// One more than the highest Param slot outside any body.
int32_t ParamCount(const UOp& root) {
  int32_t count = 0;
  absl::flat_hash_set<const void*> seen;
  std::vector<const UOp*> pending = {&root};
  while (!pending.empty()) {
    const UOp& u = *pending.back();
    pending.pop_back();
    if (u.is(Op::kParam)) count = std::max(count, ParamSlot(u) + 1);
    for (const UOp& source : u.sources().subspan(u.is({Op::kCall, Op::kKernel}) ? 1 : 0)) {
      if (source.reaches(Op::kParam) && seen.insert(source.id()).second) pending.push_back(&source);
    }
  }
  return count;
}

class Canonicalizer {
 public:
  absl::StatusOr<CanonicalGraph> Run(const UOp& root) && {
    if (root.reaches(Op::kBuffer)) next_slot_ = ParamCount(root);
    VisitPostOrder(
        root, [](const UOp& u) { return u.reaches(Op::kDefineVar); },
        [&](const UOp& u) { ReserveSlot(u); });
    result_.graph = Transform(
        root, [&](const UOp& u) { return u.is(Op::kBuffer) ? BufferParam(u) : UOp(); },
        [&](const UOp& u, UOpSpan sources) { return Rebuild(u, sources); });
    if (next_slot_ > kMaxSlots || std::ssize(result_.variables) > kMaxSlots) {
      return absl::InvalidArgumentError(
          absl::StrCat("a graph has at most ", kMaxSlots, " parameters and as many variables"));
    }
    if (!status_.ok()) return status_;
    return std::move(result_);
  }

 private:
  UOp Rebuild(const UOp& u, UOpSpan sources) {
    const auto with = [&](Arg arg) {
      return UOp::Make(u.op(), u.dtype(), sources, std::move(arg));
    };
    switch (u.op()) {
      case Op::kParam:
      case Op::kRefparam: {
        const auto [slot, group] = u.arg_as<ParamArg>();
        return with(ParamArg{slot, group == 0 ? 0 : alias_groups_[group] + 1});
      }
      case Op::kAlloc:
      case Op::kDefineLocal:
      case Op::kDefineReg:
        return with(ParamArg{scratch_[u.id()]});
      case Op::kRange:
        return with(RangeArg{RangeNumber(u), RangeType(u)});
      case Op::kUnroll:
      case Op::kContract: {
        AxisSizes axes = u.arg_as<AxisSizes>();
        for (AxisSize& axis : axes) axis.axis = axes_[{axis.axis, nullptr}];
        return with(std::move(axes));
      }
      case Op::kDefineVar:
        return Variable(u);
      case Op::kBind:
        RecordValue(u, sources[0]);
        return sources[0];
      case Op::kDevice:
        return with(DeviceName(u.arg_as<std::string>()));
      case Op::kIndex:
        return UOp::Make(Op::kIndex, sources[0].dtype(), sources);
      default:
        return u.has_tag() || u.raw_metadata() != nullptr ? with(u.arg()) : u.WithSources(sources);
    }
  }

  // Unroll and Contract name an axis by its id, so the first Range with an id shares its number.
  int32_t RangeNumber(const UOp& range) {
    const void* first = first_range_.try_emplace(RangeId(range), range.id()).first->second;
    return axes_[{RangeId(range), first == range.id() ? nullptr : range.id()}];
  }

  std::string DeviceName(const std::string& name) {
    const std::string lower = absl::AsciiStrToLower(name);
    const size_t colon = lower.find(':');
    const std::string kind = lower.substr(0, colon);
    const std::string ordinal = colon == std::string::npos ? "0" : lower.substr(colon + 1);
    const int32_t number = ordinals_[kind][ordinal];
    return number == 0 ? kind : absl::StrCat(kind, ":", number);
  }

  UOp BufferParam(const UOp& buffer) {
    const int64_t id = buffer.source(0).arg_as<int64_t>();
    UOp& param = buffers_[id];
    if (!param) {
      result_.buffers.push_back({next_slot_, id});
      param = UOp::Make(Op::kParam, buffer.dtype(), {}, ParamArg{next_slot_++});
    }
    if (param.dtype() == buffer.dtype()) return param;
    Fail(buffer, absl::StrCat("Unique ", id, " is also a ", param.dtype().ToString()));
    return buffer;
  }

  void ReserveSlot(const UOp& u) {
    if (!u.is(Op::kDefineVar)) return;
    const auto& variable = u.arg_as<VarArg>();
    if (variable.slot < 0) return;
    if (variable.slot >= std::ssize(result_.variables)) result_.variables.resize(variable.slot + 1);
    if (!variable.name.empty()) named_slots_.try_emplace(variable.name, variable.slot);
  }

  UOp Variable(const UOp& u) {
    const auto& variable = u.arg_as<VarArg>();
    int32_t slot = variable.slot;
    if (slot < 0) {
      const auto next = static_cast<int32_t>(result_.variables.size());
      slot = named_slots_.try_emplace(variable.name, next).first->second;
      if (slot == next) result_.variables.emplace_back();
    }
    UOp canonical =
        UOp::Make(Op::kDefineVar, u.dtype(), {}, VarArg{"", slot, variable.min, variable.max});
    const auto [first, is_new] = variables_.try_emplace(slot, u);
    if (is_new) result_.variables[slot] = {variable.name, variable.min, variable.max};
    const CanonicalGraph::Variable& known = result_.variables[slot];
    if (first->second.dtype() != u.dtype() || known.min != variable.min ||
        known.max != variable.max) {
      Fail(u, absl::StrCat("the same variable is also ", Describe(first->second)));
    }
    return canonical;
  }

  void RecordValue(const UOp& bind, const UOp& variable) {
    std::optional<int64_t>& known = result_.variables[variable.arg_as<VarArg>().slot].value;
    const int64_t value = bind.source(1).vmin();
    if (known && *known != value) {
      Fail(bind, absl::StrCat(ToString(bind.source(0)), " is bound to ", *known, " and ", value));
    }
    known = value;
  }

  void Fail(const UOp& u, absl::string_view cause) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(Describe(u), ": ", cause)));
  }

  CanonicalGraph result_;
  absl::Status status_;
  int32_t next_slot_ = 0;
  absl::flat_hash_map<int64_t, UOp> buffers_;
  absl::flat_hash_map<std::string, int32_t> named_slots_;
  absl::flat_hash_map<int32_t, UOp> variables_;  // The first node seen in each slot.
  absl::flat_hash_map<int64_t, const void*> first_range_;
  absl::flat_hash_map<std::string, Numbering<std::string>> ordinals_;
  Numbering<int32_t> alias_groups_;
  Numbering<const void*> scratch_;
  Numbering<std::pair<int64_t, const void*>> axes_;
};

}  // namespace

absl::StatusOr<CanonicalGraph> Canonicalize(const UOp& root) { return Canonicalizer().Run(root); }

}  // namespace uopd
