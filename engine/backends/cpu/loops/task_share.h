#ifndef UOPD_ENGINE_BACKENDS_CPU_LOOPS_TASK_SHARE_H_
#define UOPD_ENGINE_BACKENDS_CPU_LOOPS_TASK_SHARE_H_

#include <cstdint>

#include "engine/ir/uop.h"
#include "engine/symbolic/index.h"

namespace uopd {

struct TaskShare {
  UOp first;
  UOp count;
};

// Which of a task's `items` one of its parts takes. `cut` is the leading coordinate of a grid of
// tasks, below the square of `most_parts`, and names the part as engine/program/task_parts.h says.
inline TaskShare ShareOfPart(const UOp& cut, int64_t most_parts, const UOp& items) {
  const UOp parts = IndexAdd(IndexDiv(cut, most_parts), 1);
  const UOp part = IndexMod(cut, most_parts);
  const auto start = [&](const UOp& i) {
    return IndexMin(IndexDiv(IndexMul(items, i), parts), items);
  };
  return {start(part), IndexSub(start(IndexAdd(part, 1)), start(part))};
}

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LOOPS_TASK_SHARE_H_
