#include "engine/backends/gpu/render/render_c.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/backends/gpu/render/c_expressions.h"
#include "engine/backends/gpu/render/c_memory.h"
#include "engine/backends/gpu/render/c_writer.h"
#include "engine/backends/gpu/render/unroll.h"
#include "engine/ir/accessors.h"
#include "engine/kernel/buffer_alignment.h"
#include "engine/loops/intrinsic.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using absl::StrCat;
using Kind = Instruction::Kind;
using Lanes = std::vector<std::string>;

constexpr int64_t kVectorAlignment = 16;

int64_t MultipleOf(int64_t value) {
  const uint64_t bits = value | kVectorAlignment;
  return static_cast<int64_t>(bits & -bits);
}

double MagnitudeOf(const UOp& node) {
  return std::max(std::abs(static_cast<double>(node.vmin())), static_cast<double>(node.vmax()));
}

bool FitsInt(const CValue& value) { return value.magnitude < INT32_MAX; }

class Renderer {
 public:
  Renderer(const LinearKernel& kernel, int threads, bool prefers_registers, CDialect& dialect)
      : code_(kernel.instructions),
        prefers_registers_(prefers_registers),
        dialect_(dialect),
        memory_(out_, dialect),
        values_(code_.size()),
        closers_(code_.size()),
        unrolls_(UnrollCounts(kernel)),
        result_{.shape = {.threads = threads}, .local_bytes = kernel.scratch_bytes} {
    std::vector<ValueId> open;
    for (ValueId id = 0; id < std::ssize(code_); ++id) {
      const Kind kind = code_[id].kind;
      has_copies_ |= kind == Kind::kCopy;
      if (kind == Kind::kLoop || kind == Kind::kIf) open.push_back(id);
      if (kind != Kind::kEndLoop && kind != Kind::kEndIf) continue;
      closers_[open.back()] = id;
      closers_[id] = open.back();
      open.pop_back();
    }
  }

  absl::StatusOr<RenderedKernel> Run() && {
    for (ValueId id = 0; id < std::ssize(code_); ++id) UOPD_RETURN_IF_ERROR(Write(id));
    CFunction function = {.data = data_,
                          .body = out_.text(),
                          .variables = result_.shape.variables,
                          .threads = result_.shape.threads,
                          .local_bytes = result_.local_bytes,
                          .prefers_registers = prefers_registers_};
    for (int i = 0; i < result_.shape.buffers; ++i) {
      function.buffers_may_change.push_back(changing_.contains(i) ||
                                            changing_.contains(kEveryBuffer));
    }
    result_.source = dialect_.Source(function);
    return std::move(result_);
  }

 private:
  const CValue* Operand(const Instruction& instruction, size_t position) const {
    const ValueId id = instruction.operands[position];
    return id != kNoValue ? &values_[id] : nullptr;
  }

  std::string TypeOf(ValueId id) const {
    const DType type = code_[id].dtype;
    return type.scalar() == ScalarType::kIndex && FitsInt(values_[id]) ? "i32" : CType(type);
  }

  void Declare(ValueId id, const Lanes& expressions) {
    for (size_t i = 0; i < expressions.size(); ++i) {
      Lanes& lanes = values_[id].lanes;
      const bool repeats =
          i > 0 && code_[id].kind == Kind::kCompute && expressions[i] == expressions[i - 1];
      lanes.push_back(repeats ? lanes.back() : out_.Declare(TypeOf(id), expressions[i]));
    }
  }

  CValue Advance(CValue address, const CValue& bytes) {
    if (bytes[0] == "0") return address;
    address.lanes = {
        out_.Declare(StrCat(address.space, " char*"), StrCat(address[0], " + ", bytes[0]))};
    address.multiple = std::min(address.multiple, bytes.multiple);
    return address;
  }

  absl::Status Write(ValueId id) {
    const Instruction& instruction = code_[id];
    CValue& value = values_[id];
    const int64_t immediate = instruction.immediate;
    if (instruction.node && instruction.node.dtype() == instruction.dtype) {
      value.magnitude = MagnitudeOf(instruction.node);
    }
    switch (instruction.kind) {
      case Kind::kCompute:
        return Compute(id);
      case Kind::kTaskBegin:
      case Kind::kThread:
        Declare(id, {instruction.kind == Kind::kThread ? "THREAD" : "BLOCK"});
        break;
      case Kind::kVariable:
        result_.shape.variables = std::max<int32_t>(result_.shape.variables, immediate + 1);
        Declare(id, {StrCat("n", immediate)});
        break;
      case Kind::kParameter:
        result_.shape.buffers = std::max<int32_t>(result_.shape.buffers, immediate + 1);
        if (instruction.node.arg_as<ParamArg>().alias_group != 0) changing_.insert(immediate);
        value = {.lanes = {StrCat("p", immediate)},
                 .multiple = AlignmentOf(instruction.node),
                 .space = "GLOBAL"};
        break;
      case Kind::kScratch:
        value = {.lanes = {StrCat("(shared + ", immediate, ")")},
                 .multiple = kVectorAlignment,
                 .space = "LOCAL"};
        break;
      case Kind::kData:
        value = Data(instruction.node.arg_as<std::string>());
        break;
      case Kind::kOffset:
        value = Advance(*Operand(instruction, 0), *Operand(instruction, 1));
        break;
      case Kind::kLoad:
      case Kind::kStore:
      case Kind::kLoadMatrices:
      case Kind::kLoadTransposedMatrices:
        return Access(id);
      case Kind::kCopy:
        memory_.Copy(*Operand(instruction, 0), {.dtype = instruction.dtype,
                                                .address = Operand(instruction, 1),
                                                .gate = Operand(instruction, 2)});
        break;
      case Kind::kBarrier:
        if (has_copies_) dialect_.AwaitCopies(out_, immediate);
        out_.Line("BARRIER;");
        break;
      case Kind::kLoop:
      case Kind::kIf:
        OpenRegion(id);
        break;
      case Kind::kEndLoop:
      case Kind::kEndIf:
        CloseRegion(id);
        break;
      default:  // OpenRegion declares the rest.
        break;
    }
    return absl::OkStatus();
  }

  CValue Data(const std::string& bytes) {
    const std::string name = out_.NewName();
    absl::StrAppend(&data_, "DATA u8 ", name, "[] __attribute__((aligned(16))) = {");
    for (const char byte : bytes) absl::StrAppend(&data_, static_cast<uint8_t>(byte), ",");
    absl::StrAppend(&data_, "0};\n");
    return {.lanes = {StrCat("((CONSTANT char*)", name, ")")},
            .multiple = kVectorAlignment,
            .space = "CONSTANT"};
  }

  absl::Status Access(ValueId id) {
    const Instruction& instruction = code_[id];
    if (instruction.dtype.is_void()) return absl::OkStatus();  // A prefetch.
    const CValue address = Advance(*Operand(instruction, 0),
                                   {.lanes = {CLiteral(dtypes::kIndex, instruction.immediate)},
                                    .multiple = MultipleOf(instruction.immediate)});
    const CAccess access = {instruction.dtype, &address, Operand(instruction, 1),
                            Operand(instruction, 2)};
    if (instruction.kind == Kind::kStore) {
      const UOp& buffer = IndexBuffer(instruction.node);
      if (buffer.is(Op::kParam)) changing_.insert(ParamSlot(buffer));
      memory_.Store(access, *Operand(instruction, 3));
    } else if (instruction.kind == Kind::kLoad) {
      values_[id].lanes = memory_.Load(access, Operand(instruction, 3));
    } else {
      UOPD_ASSIGN_OR_RETURN(
          values_[id].lanes,
          dialect_.LoadMatrices(out_, address, instruction.kind != Kind::kLoadMatrices));
    }
    return absl::OkStatus();
  }

  // The instructions of these kinds that directly follow `id`.
  std::vector<ValueId> Following(ValueId id, Kind one, Kind other) const {
    std::vector<ValueId> found;
    for (++id; id < std::ssize(code_) && (code_[id].kind == one || code_[id].kind == other); ++id) {
      found.push_back(id);
    }
    return found;
  }

  void OpenRegion(ValueId opener) {
    const ValueId closer = closers_[opener];
    for (const ValueId id : Following(closer, Kind::kExit, Kind::kMerge)) {
      Declare(id, code_[id].kind == Kind::kMerge ? Operand(code_[id], 0)->lanes
                                                 : Lanes(code_[id].dtype.lanes(), "0"));
    }
    if (code_[opener].kind == Kind::kIf) {
      return out_.Open("if (", (*Operand(code_[opener], 0))[0], ")");
    }
    for (const ValueId id : Following(opener, Kind::kCarry, Kind::kInduction)) {
      if (code_[id].kind == Kind::kCarry) Declare(id, Operand(code_[id], 0)->lanes);
    }
    const ValueId counter = code_[closer].operands[0];
    const UOp& end = RangeEnd(code_[counter].node);
    values_[counter] = {.lanes = {out_.NewName()}, .magnitude = MagnitudeOf(end)};
    dialect_.Unroll(out_, unrolls_[opener]);
    const std::string& name = values_[counter][0];
    out_.Open("for (", TypeOf(counter), " ", name, " = 0; ", name, " < ",
              (*Operand(code_[closer], 1))[0], "; ++", name, ")");
  }

  // Every new value is read before any variable changes.
  void CloseRegion(ValueId closer) {
    std::vector<ValueId> targets = Following(closer, Kind::kExit, Kind::kMerge);
    for (const ValueId id : Following(closers_[closer], Kind::kCarry, Kind::kInduction)) {
      if (code_[id].kind == Kind::kCarry) targets.push_back(id);
    }
    std::set<std::string> changed;
    for (const ValueId id : targets) {
      for (const std::string& name : values_[id].lanes) {
        changed.insert(name);
        for (std::string& half : CHalves(name)) changed.insert(std::move(half));
      }
    }
    Lanes assignments;
    for (const ValueId id : targets) {
      const CValue& next = values_[code_[id].operands.back()];
      for (int i = 0; i < code_[id].dtype.lanes(); ++i) {
        const std::string read =
            changed.contains(next[i]) ? out_.Declare(TypeOf(id), next[i]) : next[i];
        assignments.push_back(StrCat(values_[id][i], " = ", read, ";"));
      }
    }
    for (const std::string& assignment : assignments) out_.Line(assignment);
    out_.Close();
  }

  absl::Status Compute(ValueId id) {
    const Instruction& instruction = code_[id];
    const DType type = instruction.dtype;
    CValue& value = values_[id];
    Lanes all;
    for (const ValueId operand : instruction.operands) {
      all.insert(all.end(), values_[operand].lanes.begin(), values_[operand].lanes.end());
    }
    switch (instruction.op) {
      case Op::kConst:
        value.lanes.assign(type.lanes(), CLiteral(type, ConstValue(instruction.node)));
        value.multiple = MultipleOf(static_cast<int64_t>(ConstValue(instruction.node).bits()));
        break;
      case Op::kVConst:
        for (const Scalar& lane : instruction.node.arg_as<Scalars>()) {
          value.lanes.push_back(CLiteral(type, lane));
        }
        break;
      case Op::kVectorize:
      case Op::kCat:
        value.lanes = std::move(all);
        break;
      case Op::kGep:
        for (const int64_t lane : instruction.node.arg_as<Ints>()) value.lanes.push_back(all[lane]);
        break;
      case Op::kGetaddr:
        changing_.insert(kEveryBuffer);
        Declare(id, {"(u64)" + all[0]});
        break;
      case Op::kBitcast:
        if (type.is_ptr()) {
          value.lanes = {StrCat("((GLOBAL ", CMemoryType(type.base()), "*)", all[0], ")")};
        } else {
          Bitcast(id, all, code_[instruction.operands[0]].dtype);
        }
        break;
      case Op::kWmma: {
        UOPD_ASSIGN_OR_RETURN(
            value.lanes, dialect_.MultiplyAdd(out_, instruction.node.arg_as<WmmaArg>(),
                                              code_[instruction.operands[1]].dtype.scalar(),
                                              *Operand(instruction, 0), *Operand(instruction, 1),
                                              *Operand(instruction, 2)));
        break;
      }
      case Op::kCustom:
      case Op::kCustomi:
        return IntrinsicOf(instruction.node) ? IntrinsicCall(id) : CustomCode(id, all);
      default:
        return Arithmetic(id);
    }
    return absl::OkStatus();
  }

  // Tensor-core fragments pass between words and their halves, which then needs no statement.
  void Bitcast(ValueId id, const Lanes& lanes, DType from) {
    const DType to = code_[id].dtype;
    Lanes& result = values_[id].lanes;
    if (CType(from) == "u16" && CType(to) == "u16") {
      result = lanes;
      return;
    }
    if (CType(from) == "u32" && CType(to) == "u16") {
      for (const std::string& word : lanes) {
        for (std::string& half : CHalves(word)) result.push_back(std::move(half));
      }
      return;
    }
    const Lanes expressions = CBitcast(lanes, from, to);
    const bool joins = CType(from) == "u16" && CType(to) == "u32";
    for (size_t i = 0; i < expressions.size(); ++i) {
      const std::string word = joins ? CWordOfHalves(lanes[2 * i], lanes[2 * i + 1]) : "";
      result.push_back(word.empty() ? out_.Declare(TypeOf(id), expressions[i]) : word);
    }
  }

  absl::Status IntrinsicCall(ValueId id) {
    const Instruction& instruction = code_[id];
    Lanes expressions;
    for (const std::string& x : Operand(instruction, 0)->lanes) {
      if (IntrinsicOf(instruction.node) == Intrinsic::kQuickExp) {
        expressions.push_back(dialect_.QuickExp(x));
        continue;
      }
      UOPD_ASSIGN_OR_RETURN(expressions.emplace_back(),
                            IntrinsicOf(instruction.node) == Intrinsic::kBallot
                                ? dialect_.Ballot(x)
                                : dialect_.Shuffle(x, (*Operand(instruction, 1))[0]));
    }
    Declare(id, expressions);
    return absl::OkStatus();
  }

  absl::Status CustomCode(ValueId id, const Lanes& operands) {
    const Instruction& instruction = code_[id];
    if (instruction.dtype.is_vector() || operands.size() != instruction.operands.size()) {
      return absl::InvalidArgumentError("custom code on a GPU takes and gives only scalars");
    }
    std::vector<std::pair<std::string, std::string>> names;
    names.reserve(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      names.emplace_back(StrCat("{", i, "}"), operands[i]);
    }
    const std::string text = absl::StrReplaceAll(instruction.node.arg_as<std::string>(), names);
    if (instruction.dtype.is_void()) {
      out_.Line(text, ";");
    } else {
      Declare(id, {text});
    }
    return absl::OkStatus();
  }

  absl::Status Arithmetic(ValueId id) {
    const Instruction& instruction = code_[id];
    const Op op = instruction.op;
    const DType source = code_[instruction.operands.back()].dtype;
    const CValue& a = *Operand(instruction, 0);
    const CValue& b = values_[instruction.operands.back()];
    CValue& value = values_[id];
    if (source.is_int() && instruction.dtype.is_int()) {
      if (op == Op::kMul) value.multiple = MultipleOf(a.multiple * b.multiple);
      if (op == Op::kMul && !instruction.node) value.magnitude = a.magnitude * b.magnitude;
      if (op == Op::kAnd) value.multiple = std::max(a.multiple, b.multiple);
      if (op == Op::kShl && b.magnitude < 16 && ConstInt(instruction.node.source(1))) {
        value.multiple = MultipleOf(a.multiple << instruction.node.source(1).vmin());
      }
      if (OpSet{Op::kAdd, Op::kSub, Op::kOr, Op::kXor, Op::kCast}.contains(op)) {
        value.multiple = std::min(a.multiple, b.multiple);
      }
    }
    // Bounds that are narrower than the type's show that nothing wrapped.
    const bool may_wrap = source.Vec(1).bytes() < 4 || source.is_unsigned() || !FitsInt(value);
    Lanes expressions;
    for (int i = 0; i < instruction.dtype.lanes(); ++i) {
      Lanes operands;
      for (const ValueId operand : instruction.operands) operands.push_back(values_[operand][i]);
      expressions.push_back(op == Op::kCast ? CCast(operands[0], source, instruction.dtype)
                                            : CArithmetic(op, source, operands, may_wrap));
    }
    if (expressions[0].empty())
      return absl::InternalError(StrCat(OpName(op), " was not decomposed"));
    Declare(id, expressions);
    return absl::OkStatus();
  }

  static constexpr int64_t kEveryBuffer = -1;

  const std::vector<Instruction>& code_;
  const bool prefers_registers_;
  CDialect& dialect_;
  CWriter out_;
  CMemory memory_;
  std::vector<CValue> values_;
  std::vector<ValueId> closers_;  // Maps each region's opener to its closer, and back.
  std::vector<int> unrolls_;
  RenderedKernel result_;
  std::string data_;
  std::set<int64_t> changing_;  // The slots of the buffers that may be written.
  bool has_copies_ = false;
};

}  // namespace

absl::StatusOr<RenderedKernel> RenderC(const LinearKernel& kernel, int threads,
                                       bool prefers_registers, CDialect& dialect) {
  return Renderer(kernel, threads, prefers_registers, dialect).Run();
}

}  // namespace uopd
