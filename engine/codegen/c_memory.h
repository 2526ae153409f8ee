#ifndef UOPD_ENGINE_CODEGEN_C_MEMORY_H_
#define UOPD_ENGINE_CODEGEN_C_MEMORY_H_

#include <string>
#include <vector>

#include "engine/codegen/c_dialect.h"
#include "engine/codegen/c_writer.h"
#include "engine/ir/dtype.h"

namespace uopd {

// Any of the pointers but `address` may be null.
struct CAccess {
  DType dtype;
  const CValue* address = nullptr;
  const CValue* indices = nullptr;
  const CValue* gate = nullptr;
};

// Writes loads and stores, as whole vectors where it can.
class CMemory {
 public:
  CMemory(CWriter& out, const CDialect& dialect) : out_(out), dialect_(dialect) {}

  std::vector<std::string> Load(const CAccess& access, const CValue* otherwise);
  void Store(const CAccess& access, const CValue& value);
  // From `source` to local memory; it may finish as late as a Barrier.
  void Copy(const CValue& target, const CAccess& source);
  // See Statement::slack.
  void Barrier(bool kernel_has_copies, int64_t slack);

  // Whether the text depends on `kAligned`: that every buffer starts on a 16-byte boundary.
  bool needs_alignment() const { return needs_alignment_; }

 private:
  // How many lanes each access of `access` moves.
  int Width(const CAccess& access) const;
  std::string Place(const CAccess& access, int lane, int width);

  CWriter& out_;
  const CDialect& dialect_;
  bool needs_alignment_ = false;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_CODEGEN_C_MEMORY_H_
