// What the forward pass and the costate on a GPU share of the group that `attempt_step` works on; see
// solvers/control/stepping_loop.hpp. Each call has kernels do the work, and hands their findings to the
// lanes.
#pragma once

#include <algorithm>

#include "solvers/drivers/device/lane.hpp"
#include "solvers/drivers/device/stages.hpp"

namespace costate::detail {

struct GpuTurn {
  void each(const auto& visit) const {
    for (GpuLane* m : stepping) visit(*m);
  }
  bool any(const auto& test) const {
    return std::ranges::any_of(stepping, [&](const GpuLane* m) { return test(*m); });
  }
  const Tableau& method() const { return space.method; }
  bool iterates() const { return space.is_implicit; }

  /// Makes a move for each lane, which counts where the lane is stepping and `counts(lane)`.
  void plan_moves(const auto& counts) const {
    if (stepping.size() < lanes.size()) {
      for (const GpuLane& m : lanes) space.moves[m.index] = m.move(false);
    }
    for (const GpuLane* m : stepping) space.moves[m->index] = m->move(counts(*m));
  }

  void evaluate_fresh_slopes() const;
  void evaluate_trial() const;
  void begin_step() const {
    plan_moves([](const GpuLane& /*lane*/) { return true; });
  }
  void take_direct_step() const { keep_errors(stages.take_step()); }
  void interpolate();
  /// FinishStep does both.
  static void keep_last_stages() {}
  static void keep_states() {}

  void factorise() const;
  void begin_stage(int s) const { begin_step(), stages.begin_stage(s); }
  /// It does the whole round of the iteration.
  void evaluate_residual() const;
  static void end_stage(int /*s*/) {}
  void measure_errors() const { begin_step(), keep_errors(stages.measure_errors()); }
  /// After an implicit trial step. False if a lane's iterations fail so often that it needs the host.
  bool count_iterations() const;

  void measure_start() const;
  void keep_errors(GpuStages::Found found) const;

  GpuSpace& space;
  GpuStages& stages;
  std::span<const GpuLane> lanes;
  std::span<GpuLane* const> stepping;
  bool records_restarts = false;
  const StepFacts& model = lanes[0].model;
  int evaluated = space.method.last;  ///< The last stage of this round.
};

/// The refusal when `count_iterations` is false.
constexpr const char* iterations_fail_on_gpu =
    "the iterations of their implicit steps kept failing on the GPU";

}  // namespace costate::detail
