#ifndef UOPD_SERVER_STATUS_PAGE_H_
#define UOPD_SERVER_STATUS_PAGE_H_

#include <string>

#include "cache/cache.h"
#include "server/compile/history.h"
#include "server/dispatch/dispatcher.h"
#include "server/metrics/metrics.h"

namespace uopd {

// An HTML page of hit rates, workers, recent misses and the costliest kernels. It has no script,
// and whatever came from a client or a worker is escaped.
std::string StatusPage(const Metrics& metrics, Dispatcher& dispatcher, const History& history,
                       Cache& cache);

}  // namespace uopd

#endif  // UOPD_SERVER_STATUS_PAGE_H_
