#ifndef UOPD_ENGINE_BACKENDS_GPU_RENDER_C_MEMORY_H_
#define UOPD_ENGINE_BACKENDS_GPU_RENDER_C_MEMORY_H_

#include <string>
#include <vector>

#include "engine/backends/gpu/render/c_dialect.h"
#include "engine/backends/gpu/render/c_writer.h"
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
  CMemory(CWriter& out, CDialect& dialect) : out_(out), dialect_(dialect) {}

  std::vector<std::string> Load(const CAccess& access, const CValue* otherwise);
  void Store(const CAccess& access, const CValue& value);
  // From `source` to local memory; it may finish as late as a Barrier.
  void Copy(const CValue& target, const CAccess& source);

 private:
  // How many lanes each access of `access` moves.
  int Width(const CAccess& access) const;

  CWriter& out_;
  CDialect& dialect_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RENDER_C_MEMORY_H_
