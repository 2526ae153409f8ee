#ifndef UOPD_ENGINE_BACKENDS_GPU_RENDER_C_DIALECT_H_
#define UOPD_ENGINE_BACKENDS_GPU_RENDER_C_DIALECT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/gpu/render/c_writer.h"
#include "engine/ir/arg.h"
#include "engine/ir/dtype.h"

namespace uopd {

// `width` consecutive elements that are loaded or stored together.
struct CVector {
  DType element;
  int width = 0;
  std::string first;  // A pointer to the first element.
};

// A kernel's statements, and what they need around them.
struct CFunction {
  std::string data;  // Declarations of constants.
  std::string body;  // Uses buffers p0, p1..., variables n0, n1... and the array `shared`.
  std::vector<bool> buffers_may_change;
  int variables = 0;
  int threads = 1;
  int64_t local_bytes = 0;
  bool prefers_registers = false;  // See LoopNest.
};

// How one GPU language differs from the others. An object renders one kernel.
class CDialect {
 public:
  using Lanes = std::vector<std::string>;

  virtual ~CDialect() = default;

  // The whole translation unit, which includes nothing. Its prelude defines what the body uses:
  //
  //   i8 to u64; GLOBAL, LOCAL, CONSTANT and DATA; BLOCK, THREAD and BARRIER;
  //   float_bits, bits_float and their double forms; maximum, which keeps NaN;
  //   float_i32 to double_u64, which are defined out of range, unlike C's casts;
  //   widen_half, narrow_half and narrow_bfloat.
  virtual std::string Source(const CFunction& function) const = 0;

  // The most bytes that one access at `address` can move.
  virtual int VectorBytes(const CValue& address) const = 0;
  virtual Lanes LoadVector(CWriter& out, const CVector& vector) = 0;
  // A statement. `values` has commas between the lanes.
  virtual std::string StoreVector(const CVector& vector, const std::string& values) = 0;

  // Comes just before a loop.
  virtual void Unroll(CWriter& /*out*/, int /*count*/) const {}

  // Starts to copy one `type` from global to local memory, or zeros where `gate` is false. Returns
  // false, having written nothing, if it has no asynchronous copy for these addresses.
  virtual bool StartCopy(CWriter& /*out*/, const CValue& /*to*/, const CValue& /*from*/,
                         DType /*type*/, const std::string& /*gate*/) {
    return false;
  }
  // Comes just before a barrier. See Statement::pending_copies.
  virtual void AwaitCopies(CWriter& /*out*/, int64_t /*pending*/) const {}

  // Warp-wide instructions, which only a target that does not emulate them is asked for. See
  // loops/intrinsic.h.
  virtual absl::StatusOr<Lanes> MultiplyAdd(CWriter& /*out*/, const WmmaArg& /*tile*/,
                                            ScalarType /*b_type*/, const CValue& /*a*/,
                                            const CValue& /*b*/, const CValue& /*c*/) const {
    return NoWarps();
  }
  virtual absl::StatusOr<Lanes> LoadMatrices(CWriter& /*out*/, const CValue& /*address*/,
                                             bool /*transposed*/) const {
    return NoWarps();
  }
  virtual absl::StatusOr<std::string> Shuffle(const std::string& /*value*/,
                                              const std::string& /*lane*/) const {
    return NoWarps();
  }
  virtual absl::StatusOr<std::string> Ballot(const std::string& /*flag*/) const {
    return NoWarps();
  }

  // See Intrinsic::kQuickExp.
  virtual std::string QuickExp(const std::string& x) const { return "exp(" + x + ")"; }

 private:
  static absl::Status NoWarps() {
    return absl::InvalidArgumentError("this target has no warp-wide instructions");
  }
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RENDER_C_DIALECT_H_
