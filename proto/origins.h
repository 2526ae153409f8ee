#ifndef UOPD_PROTO_ORIGINS_H_
#define UOPD_PROTO_ORIGINS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "engine/ir/uop.h"
#include "uopd/v1/graph.pb.h"

namespace uopd {

// INVALID_ARGUMENT if the runs are out of order or name a missing text, and RESOURCE_EXHAUSTED past
// 4 MiB in all or 1,024 bytes for a text. The functions below need origins that have passed.
absl::Status CheckOrigins(const v1::Origins& origins);

// The run that holds `node`, or else the next one. Null if there is neither.
const v1::Origins::Run* RunFrom(const v1::Origins& origins, uint32_t node);

// A run, for people to read. Any part may be empty.
struct OriginText {
  std::string module;
  std::string line;  // Such as "model.py:12".
  std::string op;    // Such as "addmm", or "mm (backward)".
};
OriginText TextOf(const v1::Origins& origins, const v1::Origins::Run& run);

// For each node of a canonical graph, the numbers of the message's nodes that became it, ascending.
// `nodes` is from DecodeNodes, and `canonical` is what Canonicalize made of the last of them.
absl::flat_hash_map<UOp, std::vector<uint32_t>> NodeNumbers(const UOps& nodes,
                                                            const UOp& canonical);

}  // namespace uopd

#endif  // UOPD_PROTO_ORIGINS_H_
