#include "engine/backends/cuda/hopper/pipeline_builder.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/backends/cuda/hopper/device_library.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {

using absl::StrCat;

bool IsHopper(const GpuTarget& target) {
  return target.compute_capability == 90 && !target.is_portable;
}

void PipelineBuilder::Start(const Shape& shape) {
  shape_ = shape;
  thread_ = Threads((shape.consumers + 1) * kWarpgroupThreads);
  outline_.local_bytes =
      kPipelineOverheadBytes + int64_t{shape.stages} * shape.stage_bytes + shape.other_bytes;
  Call(StrCat("Pipeline<", shape.stages, ", ", shape.stage_bytes, ", ", shape.other_bytes,
              "> pipe(", shape.consumers, ", ", shape.readers, ")"));
  warpgroup_ = ReadIndex("__shfl_sync(~0u, THREAD / 128, 0)", 0, shape.consumers);
}

PipelineBuilder::Boxes PipelineBuilder::AddTensorMap(const TiledOperand& operand, int box_lines) {
  const int map = static_cast<int>(outline_.tensor_maps.size());
  outline_.tensor_maps.push_back(operand.Map(box_lines));
  // The operands make the map's buffer and variables arguments of the kernel, as the runtime needs.
  Call(StrCat("if (THREAD == 0) prefetch_map(map", map, ")"), operand.Arguments());
  return {&operand, box_lines, map};
}

void PipelineBuilder::Specialize(absl::FunctionRef<void()> producer,
                                 absl::FunctionRef<void()> consumer) {
  // Three warpgroups start with 168 registers for each thread. Two have all that they can use.
  const bool moves_registers = shape_.consumers == 2;
  const int first_producer = shape_.consumers * kWarpgroupThreads;
  If(IndexLess(IndexConst(shape_.consumers - 1), warpgroup_), [&] {
    if (moves_registers) Call("give_up_registers<40>()");
    If(IndexLess(thread_, IndexConst(first_producer + 1)), producer);
    Call("return");
  });
  if (moves_registers) Call("take_registers<232>()");
  warpgroup_ = IndexMin(warpgroup_, IndexConst(shape_.consumers - 1));
  consumer();
}

void PipelineBuilder::Call(std::string code, UOpSpan operands) {
  Emit({Custom(operands, std::move(code), dtypes::kVoid)});
}

UOp PipelineBuilder::Read(std::string code, DType type) {
  UOp value = Custom({}, std::move(code), type);
  Emit({value});
  return value;
}

UOp PipelineBuilder::ReadIndex(std::string code, int64_t least, int64_t most) {
  const UOp value = Cast(Read(std::move(code), dtypes::kInt32), dtypes::kIndex);
  return IndexMin(IndexMax(value, IndexConst(least)), IndexConst(most));
}

void PipelineBuilder::CopyBox(const Boxes& boxes, const std::string& to, const std::string& barrier,
                              const UOp& line, const UOp& position, const LoopBindings& bindings) {
  const UOps coordinates = boxes.operand->Coordinates(boxes.lines, line, position, bindings);
  Call(StrCat("copy_box(", to, ", map", boxes.map, ", ", barrier,
              coordinates.size() == 2 ? ", {0}, {1})" : ", {0}, {1}, {2})"),
       coordinates);
}

LoopNest PipelineBuilder::Finish(std::string library, bool is_persistent) && {
  outline_.library = std::move(library);
  outline_.is_persistent = is_persistent;
  HopperOutline outline = std::move(outline_);
  LoopNest nest = std::move(*this).NestBuilder::Finish();
  nest.prefers_registers = true;
  nest.outline = std::move(outline);
  return nest;
}

}  // namespace uopd
