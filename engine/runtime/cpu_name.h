#ifndef UOPD_ENGINE_RUNTIME_CPU_NAME_H_
#define UOPD_ENGINE_RUNTIME_CPU_NAME_H_

#include <string>

namespace uopd {

// This machine's model of processor, such as "AMD EPYC 7763 64-Core Processor".
std::string CpuName();

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_NAME_H_
