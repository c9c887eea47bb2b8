// What the host has of a member whose state lies on a GPU. It is a member of solvers/equations.hpp, except
// that in place of its arrays it has what the kernels have found out about them. The overloads here hand that
// to the step control.
#pragma once

#include "solvers/drivers/device/kernels/arrays.hpp"
#include "solvers/drivers/host/lanes.hpp"
#include "solvers/nonlinear/implicit_stages.hpp"

namespace costate::detail {

struct GpuLane {
  using T = double;
  using Rough = double;

  struct Array {
    bool is_finite = true;
  };
  struct Stages {
    Array operator[](int /*stage*/) const { return extra; }
    Array extra;  ///< Those that serve only the interpolant.
    StiffnessSums<double> sums;
  };

  double inside(double time) const { return control.inside(time); }
  /// With no outputs.
  on_gpu::Move move(bool counts) const {
    return {.t = t,
            .t_next = counts ? t_next : t,
            .t_end = t_end,
            .earliest = control.interior.start,
            .latest = control.interior.end,
            .origin = control.origin,
            .number = control.size,
            .counts = counts};
  }

  int index = 0;
  StepFacts model;
  StepSettings settings;
  LaneControl control;
  double t = 0, t_next = t, t_end = t, stage_time = t;
  Trial<double> trial{};
  bool fresh = true, accepted = false, arriving = true;
  int next_output = 0;

  Array slope{}, y_next{}, atol{};
  Stages k{};
  double state_norm = 0, slope_norm = 0, slope_change = 0;
  Changes<double> changes{};
  bool runs_away = false;
  double near = 0;  ///< The `nearness` of its latest step's end.
};

inline bool all_finite(const GpuLane::Array& array, int /*entries*/) { return array.is_finite; }

inline StiffnessSums<double> stiffness_sums(const Tableau& /*method*/, const GpuLane::Stages& k,
                                            const GpuLane::Array& /*y*/, double /*rtol*/,
                                            const GpuLane::Array& /*atol*/, int /*entries*/) {
  return k.sums;
}

inline double norm_of_state(const GpuLane& m) { return m.state_norm; }
inline double norm_of_slope(const GpuLane& m) { return m.slope_norm; }
inline double change_of_slope(const GpuLane& m) { return m.slope_change; }
inline void take_euler_step(GpuLane& m, double size) {
  m.t_next = m.t + std::copysign(size, m.control.stop - m.t);
}

void guess_state(auto& /*group*/, GpuLane& /*m*/, int /*stage*/) {}
Changes<double> correct_stage(auto& /*group*/, GpuLane& m, int /*stage*/) { return m.changes; }
inline void spoil_result(GpuLane& m) { m.y_next.is_finite = false; }

}  // namespace costate::detail
