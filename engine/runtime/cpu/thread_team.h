#ifndef UOPD_ENGINE_RUNTIME_CPU_THREAD_TEAM_H_
#define UOPD_ENGINE_RUNTIME_CPU_THREAD_TEAM_H_

namespace uopd {

// Another library's threads. Calls `member(data)` on the calling thread and on at most `threads` -
// 1 others at once, and returns when all have. This is the signature of libgomp's GOMP_parallel.
using ThreadTeam = void (*)(void (*member)(void*), void* data, unsigned threads, unsigned flags);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_THREAD_TEAM_H_
