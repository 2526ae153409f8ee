#ifndef UOPD_ENGINE_CODEGEN_C_DIALECT_H_
#define UOPD_ENGINE_CODEGEN_C_DIALECT_H_

namespace uopd {

// How one GPU language differs from the other. The prelude gives both the same names for types,
// address spaces, indices and conversions, so that a kernel's body is nearly the same text.
struct CDialect {
  const char* prelude;
  // Vector accesses must be aligned; there are asynchronous copies and tensor cores; and a buffer
  // is a plain pointer.
  bool is_cuda;
};

extern const CDialect kOpenClC;
extern const CDialect kCudaC;

}  // namespace uopd

#endif  // UOPD_ENGINE_CODEGEN_C_DIALECT_H_
