#include "engine/schedule/verify/assembled_program.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/stage_error.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/verify/loop_forms.h"

namespace uopd {
namespace {

constexpr int64_t kArenaAlignment = 64;

// Where and when a temporary is in the arena.
struct Residence {
  int64_t begin = 0;
  int64_t end = 0;
  int first = -1;  // Launches.
  int last = -1;
};

template <typename... Parts>
absl::Status AtLaunch(int launch, const Parts&... problem) {
  return absl::InternalError(absl::StrCat("launch ", launch, ": ", problem...));
}

// By storage. Those that are no temporaries, or are unused, have no launches.
absl::StatusOr<std::vector<Residence>> FindResidences(const SplitProgram& split,
                                                      const Memory& memory,
                                                      const Program& program) {
  std::vector<Residence> residences(memory.storages().size());
  for (int launch = 0; launch < std::ssize(split.kernels); ++launch) {
    const std::vector<SplitKernel::Argument>& arguments = split.kernels[launch].buffers;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto [id, offset] = arguments[i];
      const Storage& storage = memory.storages()[id];
      const BufferRef& place = program.launches[launch].buffers[i];
      if (storage.is_temporary() != (place.space == BufferRef::Space::kArena)) {
        return AtLaunch(launch, "storage ", id, " is in the wrong kind of memory");
      }
      if (!storage.is_temporary()) continue;
      const int64_t begin = place.offset - offset * storage.element.bytes();
      const int64_t end = begin + storage.size * storage.element.bytes();
      Residence& residence = residences[id];
      if (residence.first < 0) residence = {begin, end, launch};
      residence.last = launch;
      if (residence.begin != begin) return AtLaunch(launch, "temporary ", id, " has moved");
      if (begin < 0 || begin % kArenaAlignment != 0 || end > program.arena_bytes) {
        return AtLaunch(launch, "temporary ", id, " is misaligned or outside the arena, at ",
                        begin);
      }
    }
  }
  return residences;
}

// What a kernel expects of its launches.
struct Signature {
  UOps buffers;
  UOpSet written;
  UOps variables;
};

absl::StatusOr<Signature> CheckKernel(const UOp& ast) {
  const FusedKernel kernel = FromAst(ast);
  if (!kernel.nests[0].custom.value) {
    UOPD_RETURN_IF_ERROR(VerifyKernelExpressions(kernel, {Op::kParam, Op::kDefineLocal}));
  }
  Signature signature;
  for (const UOp& node : Toposort(ast)) {
    if (node.is({Op::kParam, Op::kRefparam})) signature.buffers.push_back(node);
    if (node.is(Op::kDefineVar)) signature.variables.push_back(node);
    if (node.is(Op::kStore)) signature.written.insert(IndexBuffer(AccessIndex(node)));
  }
  return signature;
}

template <typename T>
const T* At(const std::vector<T>& items, int64_t position) {
  return position >= 0 && position < std::ssize(items) ? &items[position] : nullptr;
}

absl::Status CheckBuffer(const UOp& buffer, bool is_written, const BufferRef* place,
                         const Program& program) {
  if (place == nullptr) return Violation(buffer, "has no argument");
  int64_t available = -1;
  bool is_writable = false;
  if (place->space == BufferRef::Space::kArena) {
    available = program.arena_bytes;
    is_writable = true;
  } else if (place->space == BufferRef::Space::kConstant) {
    if (const auto* bytes = At(program.constants, place->index)) available = std::ssize(*bytes);
  } else if (const Parameter* parameter = At(program.parameters, place->index)) {
    available = parameter->bytes;
    is_writable = parameter->written;
  }
  const DType type = buffer.dtype();
  if (place->offset < 0 || place->offset % type.bytes() != 0 ||
      type.ptr_size() * type.bytes() > available - place->offset) {
    return Violation(buffer, "does not fit at offset ", place->offset, " of ", available, " bytes");
  }
  return is_written && !is_writable
             ? Violation(buffer, "is stored to, but its argument is read-only")
             : absl::OkStatus();
}

absl::Status CheckLaunch(const Launch& launch, const Signature& signature, const Program& program) {
  for (const UOp& buffer : signature.buffers) {
    UOPD_RETURN_IF_ERROR(CheckBuffer(buffer, signature.written.contains(buffer),
                                     At(launch.buffers, ParamSlot(buffer)), program));
  }
  for (const UOp& node : signature.variables) {
    const VarArg& assumed = node.arg_as<VarArg>();
    const int32_t* slot = At(launch.variables, assumed.slot);
    const Variable* given = slot != nullptr ? At(program.variables, *slot) : nullptr;
    if (given == nullptr || given->min < assumed.min || given->max > assumed.max) {
      return Violation(node, "has no argument within its bounds");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status VerifyMemoryPlan(const SplitProgram& split, const Memory& memory,
                              const Program& program) {
  UOPD_ASSIGN_OR_RETURN(const std::vector<Residence> residences,
                        FindResidences(split, memory, program));
  std::map<int64_t, int32_t> live;  // Storages, by where they begin.
  for (int launch = 0; launch < std::ssize(split.kernels); ++launch) {
    const std::vector<SplitKernel::Argument>& arguments = split.kernels[launch].buffers;
    for (const auto& [id, offset] : arguments) {
      const Residence& own = residences[id];
      if (own.first != launch || own.begin == own.end) continue;
      // Live blocks are disjoint, so only the last that begins before this one ends can reach it.
      if (const auto after = live.lower_bound(own.end); after != live.begin()) {
        const int32_t other = std::prev(after)->second;
        if (other != id && residences[other].end > own.begin) {
          return AtLaunch(launch, "temporaries ", other, " and ", id, " are live and overlap");
        }
      }
      live[own.begin] = id;
    }
    for (const auto& [id, offset] : arguments) {
      const Residence& own = residences[id];
      if (own.last == launch && own.begin != own.end) live.erase(own.begin);
    }
  }
  return absl::OkStatus();
}

absl::Status VerifySchedule(const Schedule& schedule) {
  std::vector<Signature> signatures;
  for (const UOp& ast : schedule.kernels) {
    UOPD_ASSIGN_OR_RETURN(signatures.emplace_back(), CheckKernel(ast));
  }
  const Program& program = schedule.program;
  for (int i = 0; i < std::ssize(program.launches); ++i) {
    const Signature* signature = At(signatures, program.launches[i].kernel);
    if (signature == nullptr) return AtLaunch(i, "it names no kernel");
    const absl::Status status = CheckLaunch(program.launches[i], *signature, program);
    if (!status.ok()) return AtLaunch(i, status.message());
  }
  return absl::OkStatus();
}

}  // namespace uopd
