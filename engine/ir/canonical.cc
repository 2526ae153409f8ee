#include "engine/ir/canonical.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/program/program.h"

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

// The Params outside any body.
UOps OwnParams(const UOp& root) {
  UOps params;
  absl::flat_hash_set<const void*> seen;
  std::vector<const UOp*> pending = {&root};
  while (!pending.empty()) {
    const UOp& u = *pending.back();
    pending.pop_back();
    if (u.is(Op::kParam)) params.push_back(u);
    for (const UOp& source : u.sources().subspan(u.is({Op::kCall, Op::kKernel}) ? 1 : 0)) {
      if (source.reaches(Op::kParam) && seen.insert(source.id()).second) pending.push_back(&source);
    }
  }
  return params;
}

// The kind and the ordinal of each device that a Device node names.
std::vector<std::pair<std::string, std::string>> NamedDevices(const UOp& device) {
  std::vector<std::pair<std::string, std::string>> devices;
  const std::string names = absl::AsciiStrToLower(device.arg_as<std::string>());
  for (const absl::string_view name : absl::StrSplit(names, ',')) {
    devices.push_back(absl::StrSplit(absl::StripAsciiWhitespace(name), absl::MaxSplits(':', 1)));
    if (devices.back().second.empty()) devices.back().second = "0";
  }
  return devices;
}

class Canonicalizer {
 public:
  absl::StatusOr<CanonicalGraph> Run(const UOp& root) && {
    for (const UOp& param : root.reaches(Op::kDevice) ? OwnParams(root) : UOps()) {
      const auto& arg = param.arg_as<ParamArg>();
      next_slot_ = std::max(next_slot_, arg.slot + 1);
      ordinals_[absl::StrCat(arg.device)] = arg.device;
      taken_devices_.set(arg.device);
    }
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
        const auto [slot, group, device] = u.arg_as<ParamArg>();
        return with(ParamArg{slot, group == 0 ? 0 : alias_groups_[group] + 1, device});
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
        return with(DeviceName(u));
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

  // A program has one target, so only the ordinal tells devices apart.
  int32_t DeviceNumber(const UOp& user, const std::string& ordinal) {
    const auto [known, is_new] = ordinals_.try_emplace(ordinal, 0);
    if (!is_new) return known->second;
    if (taken_devices_.all()) {
      Fail(user, absl::StrCat("a graph has at most ", kMaxDevices, " devices"));
      return 0;
    }
    while (taken_devices_[known->second]) ++known->second;
    taken_devices_.set(known->second);
    return known->second;
  }

  std::string DeviceName(const UOp& device) {
    std::vector<std::string> names;
    for (const auto& [kind, ordinal] : NamedDevices(device)) {
      const int32_t number = DeviceNumber(device, ordinal);
      names.push_back(number == 0 ? kind : absl::StrCat(kind, ":", number));
    }
    if (std::ssize(names) > kMaxDevices) {
      Fail(device, absl::StrCat("names more than ", kMaxDevices, " devices"));
    }
    return absl::StrJoin(names, ",");
  }

  UOp BufferParam(const UOp& buffer) {
    const int64_t id = buffer.source(0).arg_as<int64_t>();
    UOp& param = buffers_[id];
    if (!param) {
      result_.buffers.push_back({next_slot_, id});
      const auto devices = NamedDevices(buffer.source(1));
      if (devices.size() > 1) Fail(buffer, "is on one device; join several Buffers with MStack");
      param = UOp::Make(Op::kParam, buffer.dtype(), {},
                        ParamArg{next_slot_++, 0, DeviceNumber(buffer, devices[0].second)});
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
  absl::flat_hash_map<std::string, int32_t> ordinals_;
  std::bitset<kMaxDevices> taken_devices_;
  Numbering<int32_t> alias_groups_;
  Numbering<const void*> scratch_;
  Numbering<std::pair<int64_t, const void*>> axes_;
};

}  // namespace

absl::StatusOr<CanonicalGraph> Canonicalize(const UOp& root) { return Canonicalizer().Run(root); }

Ints DeviceNumbers(const UOp& device) {
  Ints numbers;
  for (const auto& [kind, ordinal] : NamedDevices(device)) numbers.push_back(std::stoi(ordinal));
  return numbers;
}

}  // namespace uopd
