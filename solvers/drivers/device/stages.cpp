#include "solvers/drivers/device/stages.hpp"

#include <algorithm>

namespace costate::detail {
namespace {

/// In doubles.
constexpr std::size_t alignment = 32;

fused::Function function_of(const System& system, const Signature& rhs, const fused::Function* pullback) {
  const auto beyond = [](const std::vector<Expr>& all, const std::vector<Expr>& first) {
    return std::span(all).subspan(first.size());
  };
  fused::Function function;
  function.reads(rhs.inputs[0])
      .in_frame()
      .reads(system.state)
      .in_frame()
      .reads(system.context)
      .writes(system.rhs);
  function.reads(beyond(rhs.inputs[1], system.state))
      .reads(beyond(rhs.inputs[2], system.context))
      .writes(beyond(rhs.outputs[0], system.rhs));
  if (pullback != nullptr) function.keep_for(*pullback);
  return function;
}

on_gpu::Arrays arrays_for(GpuSpace& space, int planes, bool records, std::size_t kept_bytes) {
  const System& system = space.system;
  on_gpu::Arrays arrays{};
  arrays.planes = planes;
  arrays.last_slot = records ? space.method.last - 1 : 1;
  arrays.plane_size = round_up(space.capacity * system.rows, alignment);
  arrays.times_size = round_up(space.capacity, alignment);
  arrays.slot_bytes = sizeof(double) * (arrays.times_size + arrays.plane_size) +
                      round_up(kept_bytes * space.capacity, sizeof(double) * alignment);
  arrays.frame = space.frame();
  // The first stage follows the state, so that a checkpoint is one copy.
  arrays.y = space.take((1 + space.method.stages) * planes * arrays.plane_size);
  arrays.k = arrays.y + planes * arrays.plane_size;
  if (planes > 1) arrays.tangent_next = space.take(arrays.plane_size);
  arrays.rtol = system.stepping.rtol;
  arrays.atol = space.keep(system.stepping.atol);
  return arrays;
}

}  // namespace

GpuStages::GpuStages(GpuSpace& space, const ForwardPass::Equations& equations, const GpuInputs& inputs,
                     const fused::Function* pullback)
    : space_(space),
      inputs_(inputs),
      probes_(equations.stepping.probes),
      records_(pullback != nullptr),
      rhs_(space.compile(function_of(space.system, equations.rhs, pullback))),
      arrays(arrays_for(space, 1 + equations.tangents(), records_, rhs_.kept_bytes())),
      tape(space, arrays.slot_bytes, records_ ? space.method.stages - 1 : 2) {
  if (arrays.planes > 1) tangent_ = space.take(arrays.plane_size);
  space.want<on_gpu::BeginStage, on_gpu::KeepSlopes, on_gpu::MeasureStart, on_gpu::MeasureErrors,
             on_gpu::FinishStep, on_gpu::TakeOutputs>();
  if (space.method.stages > space.method.last + 1) space.want<on_gpu::CheckExtraStages>();
}

void GpuStages::start() {
  static_cast<on_gpu::Lanes&>(arrays) = space_.lanes();
  rhs_.prepare();
  space_.copy(inputs_.initial, arrays.y, arrays.entries());
  if (arrays.planes > 1) space_.copy(inputs_.initial_tangent, arrays.y + arrays.plane_size, arrays.entries());
}

fused::Arguments GpuStages::from_slot(int slot, std::vector<const void*> matrices) const {
  const auto in_slot = [&](std::size_t doubles) {
    return fused::offset_in_frame(slot * arrays.slot_bytes + doubles * sizeof(double));
  };
  matrices.insert(matrices.begin(), {in_slot(0), in_slot(arrays.times_size)});
  return {std::move(matrices), in_slot(arrays.times_size + arrays.plane_size),
          static_cast<const void*>(arrays.frame)};
}

void GpuStages::enqueue(const on_gpu::StagePoint& point, int slot, double* tangent, int stage) {
  space_.launch(on_gpu::BeginStage{{arrays}, point, slot, tangent});
  rhs_.enqueue(arrays.lanes, from_slot(slot, {inputs_.context, arrays.slope(stage, 0), tangent,
                                              inputs_.seed_context, arrays.slope(stage, arrays.planes - 1)}));
}

void GpuStages::enqueue(int first, int last) {
  const Tableau& method = space_.method;
  for (int s = first; s <= last; ++s) {
    on_gpu::StagePoint point{method.c[s], s, {}};
    std::ranges::copy(method.a[s], point.weights);
    const bool is_last = s == method.last;
    enqueue(point, records_ ? s - 1 : is_last ? 1 : 0, is_last ? arrays.tangent_next : tangent_, s);
  }
}

void GpuStages::evaluate(const on_gpu::StagePoint& point) {
  space_.send(tape.room());
  enqueue(point, 0, tangent_, 1);
}

std::span<const on_gpu::Findings> GpuStages::take_step() {
  space_.send(tape.room());
  space_.replay(steps_, [&] {
    enqueue(1, space_.method.last);
    space_.launch(on_gpu::MeasureErrors{{arrays}, measured_planes()});
    space_.join_findings();
  });
  return space_.findings();
}

std::span<const on_gpu::Findings> GpuStages::take_extra_stages() {
  space_.replay(extra_stages_, [&] {
    enqueue(space_.method.last + 1, space_.method.stages - 1);
    space_.launch(on_gpu::CheckExtraStages{{arrays}});
    space_.join_findings();
  });
  return space_.findings();
}

}  // namespace costate::detail
