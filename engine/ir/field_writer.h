#ifndef UOPD_ENGINE_IR_FIELD_WRITER_H_
#define UOPD_ENGINE_IR_FIELD_WRITER_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "engine/ir/arg.h"
#include "engine/ir/dtype.h"

namespace uopd {

// Spells a node's own fields as a sequence of words and strings, which differs for any two nodes
// whose fields do. `Out` has Word(uint64_t) and Bytes(const std::string&). Hashes and keys rest on
// this spelling.
template <typename Out>
class FieldWriter {
 public:
  explicit FieldWriter(Out& out) : out_(out) {}

  void WriteFields(Op op, DType dtype, size_t source_count, const Arg& arg) {
    out_.Word(static_cast<uint64_t>(op) | static_cast<uint64_t>(dtype.scalar()) << 8 |
              static_cast<uint64_t>(arg.index()) << 13 |
              static_cast<uint64_t>(dtype.is_ptr()) << 18 |
              static_cast<uint64_t>(dtype.lanes()) << 19 | uint64_t{source_count} << 32);
    if (dtype.is_ptr()) Words(dtype.ptr_size(), dtype.addr_space());
    if (KindOf(arg) != ArgKind::kNone)
      std::visit([this](const auto& value) { this->Write(value); }, arg);
  }

  void WriteTag(const Tag& tag) {
    Words(tag.index());
    std::visit([this](const auto& value) { this->Write(value); }, tag);
  }

 private:
  template <typename... T>
  void Words(T... values) {
    (out_.Word(static_cast<uint64_t>(values)), ...);
  }

  void Write(std::monostate /*none*/) {}
  void Write(int64_t value) { Words(value); }
  void Write(AddrSpace space) { Words(space); }
  void Write(const Scalar& value) { Words(value.kind(), value.bits()); }
  void Write(const ParamArg& arg) {
    Words(static_cast<uint64_t>(arg.slot) ^ static_cast<uint64_t>(arg.device) << 32,
          arg.alias_group);
  }
  void Write(const RangeArg& arg) { Words(arg.id, arg.type); }
  void Write(const ViewArg& arg) { Words(arg.size, arg.offset); }
  void Write(const AxisSize& arg) { Words(arg.axis, arg.size); }
  void Write(const std::string& text) {
    Words(text.size());
    out_.Bytes(text);
  }
  void Write(const VarArg& arg) {
    Write(arg.name);
    Words(arg.slot, arg.min, arg.max);
  }
  void Write(const ReduceArg& arg) {
    Words(arg.op);
    Write(arg.axes);
  }
  void Write(const Hint& hint) {
    Write(hint.step);
    Words(hint.amount);
  }
  void Write(const WmmaArg& arg) {
    Words(arg.m, arg.n, arg.k, arg.threads, arg.input, arg.output);
    Write(arg.upcast_axes);
  }
  template <typename T>
  void Write(const std::vector<T>& values) {
    Words(values.size());
    for (const T& value : values) Write(value);
  }

  Out& out_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_FIELD_WRITER_H_
