#include "solvers/drivers/device/turn.hpp"

namespace costate::detail {

void GpuTurn::evaluate_fresh_slopes() const {
  plan_moves([](const GpuLane& m) { return m.fresh; });
  stages.evaluate({0, 0, {}});
  space.launch(on_gpu::KeepSlopes{{stages.arrays}});
  if (records_restarts) stages.tape.add(GpuTape::Entry::restart, 1);
  if (any([](const GpuLane& m) { return m.control.size == 0; })) measure_start();
}

void GpuTurn::evaluate_trial() const {
  begin_step();
  stages.evaluate({1, 1, {1}});
  measure_start();
}

void GpuTurn::measure_start() const {
  using on_gpu::MeasureStart;
  const GpuStages::Found found = space.find(MeasureStart{{stages.arrays}, stages.measured_planes()});
  each([&](GpuLane& m) {
    m.state_norm = found[m.index].largest[MeasureStart::of_state];
    m.slope_norm = found[m.index].largest[MeasureStart::of_slope];
    m.slope_change = found[m.index].largest[MeasureStart::of_change];
  });
}

void GpuTurn::keep_errors(GpuStages::Found found) const {
  using on_gpu::MeasureErrors;
  each([&](GpuLane& m) {
    const auto& [largest, total] = found[m.index];
    m.trial.state_error = std::exchange(m.y_next.is_finite, true) ? largest[MeasureErrors::of_state] : NAN;
    m.trial.tangent_error = largest[MeasureErrors::of_tangent];
    m.slope.is_finite = largest[MeasureErrors::first_stage_poison] == 0;
    m.runs_away = largest[MeasureErrors::runaway] > 0;
    m.k.sums = {total[0], total[1]};
  });
}

void GpuTurn::interpolate() {
  if (std::exchange(evaluated, method().stages - 1) == method().stages - 1) return;
  const GpuStages::Found found = stages.take_extra_stages();
  each([&](GpuLane& m) { m.k.extra.is_finite = found[m.index].largest[0] == 0; });
}

void GpuTurn::factorise() const {
  stages.factorise();
  each([](GpuLane& m) { ++m.control.outcome.stats.factorisations; });
}

void GpuTurn::evaluate_residual() const {
  using on_gpu::CorrectStage;
  plan_moves([](const GpuLane& m) { return m.trial.iterating; });
  const GpuStages::Found found = stages.correct_stage();
  each([&](GpuLane& m) {
    const double* largest = found[m.index].largest;
    m.changes = {largest[CorrectStage::of_states], largest[CorrectStage::of_others],
                 largest[CorrectStage::of_tangent]};
    if (!model.probes) m.changes.of_others = worse(m.changes.of_others, m.changes.of_probe);
  });
}

// The host has the whole matrix and direct solvers. A fixed step cannot wait for another failure.
bool GpuTurn::count_iterations() const {
  const bool is_rough = space.home.pattern.value().is_rough;
  bool goes_on = true;
  each([&](GpuLane& m) {
    const bool blames_matrix =
        (is_rough && m.trial.fault == Status::no_convergence) || stages.solver().has_failed(m.index);
    m.control.count_iteration(!blames_matrix);
    goes_on = goes_on && !m.control.needs_whole_matrix() && !(m.model.fixed && blames_matrix);
  });
  return goes_on;
}

}  // namespace costate::detail
