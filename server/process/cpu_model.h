#ifndef UOPD_SERVER_PROCESS_CPU_MODEL_H_
#define UOPD_SERVER_PROCESS_CPU_MODEL_H_

#include <string>

namespace uopd {

// Tells this machine's kind of CPU from kinds on which other kernels may be fastest.
std::string CpuModel();

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_CPU_MODEL_H_
