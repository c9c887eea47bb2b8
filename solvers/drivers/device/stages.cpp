#include "solvers/drivers/device/stages.hpp"

#include <algorithm>

#include "solvers/methods/methods.hpp"

namespace costate::detail {
namespace {

/// In doubles.
constexpr std::size_t alignment = 32;

on_gpu::Arrays arrays_for(GpuSpace& space, const GpuEquations& equations, std::size_t kept_bytes) {
  const StepFacts facts = facts_of(equations.stepping);
  const int planes = facts.width / facts.rows;
  on_gpu::Arrays arrays{};
  arrays.rows = facts.rows;
  arrays.planes = planes;
  arrays.last_slot = equations.keeps_stages ? space.method.last - 1 : 1;
  arrays.plane_size = round_up(space.capacity * facts.rows, alignment);
  arrays.times_size = round_up(space.capacity, alignment);
  arrays.slot_bytes = sizeof(double) * (arrays.times_size + arrays.plane_size) +
                      round_up(kept_bytes * space.capacity, sizeof(double) * alignment);
  arrays.frame = space.frame();
  // The first stage follows the state, so that a checkpoint is one copy.
  arrays.y = space.take((1 + space.method.stages) * planes * arrays.plane_size);
  arrays.k = arrays.y + planes * arrays.plane_size;
  if (planes > 1) arrays.tangent_next = space.take(arrays.plane_size);
  arrays.rtol = equations.stepping.rtol;
  const auto atol = equations.stepping.atol.begin();
  arrays.atol = space.keep(std::vector(atol, atol + facts.rows));
  return arrays;
}

int slots_for(const GpuEquations& equations, const Tableau& method) {
  return equations.keeps_stages ? method.stages - 1 : equations.keeps_pieces ? 1 + method.terms : 2;
}

}  // namespace

GpuStages::GpuStages(GpuSpace& space, GpuEquations equations)
    : space_(space),
      equations_(std::move(equations)),
      rhs_(space.compile(equations_.rhs)),
      arrays(arrays_for(space, equations_, rhs_.kept_bytes())),
      tape(space, arrays.slot_bytes, slots_for(equations_, space.method)) {
  if (arrays.planes > 1 || is_costate()) extra_ = space.take(arrays.plane_size);
  space.want<on_gpu::BeginStage, on_gpu::KeepSlopes, on_gpu::MeasureStart, on_gpu::MeasureErrors,
             on_gpu::FinishStep, on_gpu::TakeOutputs>();
  if (space.method.stages > space.method.last + 1) space.want<on_gpu::CheckExtraStages>();
  if (is_costate()) space.want<on_gpu::ReadPieces>();
  if (!space.is_implicit) return;

  const on_gpu::KrylovArrays& vectors =
      solver_.emplace(space, arrays, equations_.context, is_costate()).arrays;
  implicit_.states = vectors.size;
  implicit_.fixed = equations_.stepping.step > 0;
  implicit_.base = space.take(arrays.planes * arrays.plane_size);
  implicit_.residual = vectors.r;
  implicit_.weights = vectors.weights;
  implicit_.solution = vectors.x;
  space.want<on_gpu::GuessStage, on_gpu::FormResidual, on_gpu::CorrectStage>();
}

void GpuStages::start() {
  const unsigned rows = arrays.rows;
  static_cast<on_gpu::Lanes&>(arrays) = space_.lanes();
  arrays.rows = rows;
  rhs_.prepare();
}

fused::Arguments GpuStages::from_slot(int slot, std::vector<const void*> matrices) const {
  const auto in_slot = [&](std::size_t doubles) {
    return fused::offset_in_frame(slot * arrays.slot_bytes + doubles * sizeof(double));
  };
  matrices.insert(matrices.begin(), {in_slot(0), in_slot(arrays.times_size)});
  return {std::move(matrices), in_slot(arrays.times_size + arrays.plane_size),
          static_cast<const void*>(arrays.frame)};
}

int GpuStages::slot_of(int stage) const {
  return equations_.keeps_stages ? stage - 1 : stage == space_.method.last ? 1 : 0;
}

on_gpu::StagePoint GpuStages::point_of(int stage) const {
  on_gpu::StagePoint point{space_.method.c[stage], stage, {}};
  std::ranges::copy(space_.method.a[stage], point.weights);
  return point;
}

void GpuStages::enqueue_state(const on_gpu::StagePoint& point, int slot, double* tangent) {
  space_.launch(on_gpu::BeginStage{{arrays}, point, slot, tangent});
  if (is_costate()) space_.launch(on_gpu::ReadPieces{{arrays}, equations_.solution, slot, extra_});
}

void GpuStages::enqueue_rates(int slot, const double* tangent, double* rates) {
  rhs_.enqueue(arrays.lanes, from_slot(slot, {equations_.context, rates, tangent, equations_.seed_context,
                                              rates + (arrays.planes - 1) * arrays.plane_size}));
}

void GpuStages::enqueue(int first, int last) {
  for (int s = first; s <= last; ++s) {
    enqueue_state(point_of(s), slot_of(s), tangent_of(s));
    enqueue_rates(slot_of(s), tangent_of(s), arrays.slope(s, 0));
  }
}

void GpuStages::enqueue_errors() {
  space_.launch(on_gpu::MeasureErrors{{arrays}, measured_planes()});
  space_.join_findings();
}

void GpuStages::evaluate(const on_gpu::StagePoint& point) {
  space_.send(tape.room());
  enqueue_state(point, 0, extra_);
  enqueue_rates(0, extra_, arrays.slope(1, 0));
}

GpuStages::Found GpuStages::take_step() {
  space_.send(tape.room());
  space_.replay(steps_, [&] {
    enqueue(1, space_.method.last);
    enqueue_errors();
  });
  return space_.findings();
}

GpuStages::Found GpuStages::take_extra_stages() {
  space_.replay(extra_stages_, [&] {
    enqueue(space_.method.last + 1, space_.method.stages - 1);
    space_.launch(on_gpu::CheckExtraStages{{arrays}});
    space_.join_findings();
  });
  return space_.findings();
}

// The costate's Jacobian is minus the transpose of the state's.
void GpuStages::factorise() {
  space_.send(tape.room());
  if (is_costate()) space_.launch(on_gpu::ReadPieces{{arrays}, equations_.solution, -1, extra_});
  solver_->factor(space_.times(), is_costate() ? extra_ : arrays.y, is_costate() ? -1 : 1);
}

void GpuStages::begin_stage(int stage) {
  static_cast<on_gpu::Arrays&>(implicit_) = arrays;
  implicit_.stage = stage;
  implicit_.slot = slot_of(stage);
  implicit_.tangent = tangent_of(stage);
  space_.send(tape.room());
  enqueue_state(point_of(stage), implicit_.slot, implicit_.tangent);
  space_.launch(on_gpu::GuessStage{{implicit_}});
}

GpuStages::Found GpuStages::correct_stage() {
  space_.send(tape.room());
  enqueue_rates(implicit_.slot, implicit_.tangent, implicit_.residual);
  space_.launch(on_gpu::FormResidual{{implicit_}});
  solver_->solve();
  return space_.find(on_gpu::CorrectStage{{implicit_}});
}

GpuStages::Found GpuStages::measure_errors() {
  space_.send(tape.room());
  enqueue_errors();
  return space_.findings();
}

}  // namespace costate::detail
