// The kernels of an explicit Runge-Kutta step, around those of the right-hand side. Freestanding; arrays.hpp
// describes a kernel.
#pragma once

#include "solvers/control/stiffness.hpp"
#include "solvers/drivers/device/kernels/arrays.hpp"
#include "solvers/events/crossings.hpp"

namespace costate::detail::on_gpu {

/// Where an evaluation lies: at t + c h, and at y + h times the first `count` slopes, each with its weight.
struct StagePoint {
  double c;
  int count;
  double weights[Tableau::most_stages];
};

struct BeginStage : OnEntries<Arrays> {
  static constexpr const char* name = "BeginStage";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    if (row_of(i) == 0)
      times_in(slot)[lane_of(i)] = ::fmin(
          ::fmax(point.c == 1 ? move.t_next : move.t + point.c * move.h(), move.earliest), move.latest);
    double state[2];
    COSTATE_ENTRIES(plane, 2) {
      if (plane == planes) break;
      double slopes[Method.stages - 1][1], sum[1];
      COSTATE_EACH(s, Method.stages - 1) slopes[s][0] = s < point.count ? slope(s, plane)[i] : 0;
      weigh<double>(point.weights, Method.stages - 1, 1, slopes, sum);
      state[plane] = y[plane * plane_size + i] + move.h() * sum[0];
    }
    state_in(slot)[i] = state[0];
    if (planes == 2) tangent[i] = state[1];
  }

  StagePoint point;
  int slot;
  double* tangent;
};

/// Makes the slope in the place of stage 1 the first stage.
struct KeepSlopes : OnEntries<Arrays> {
  static constexpr const char* name = "KeepSlopes";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    for (int plane = 0; plane < planes && move_of(i).counts; ++plane) slope(0, plane)[i] = slope(1, plane)[i];
  }
};

/// The norms of first_step.hpp, over the first `measured_planes`. The trial's slope is in the place of
/// stage 1.
struct MeasureStart : OnLanes<Arrays> {
  static constexpr const char* name = "MeasureStart";
  enum : int { of_state, of_slope, of_change };

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, rows, [&](unsigned lane, unsigned row, Findings& found) {
      for (int plane = 0; plane < measured_planes; ++plane) {
        const Size i = Size(lane) * rows + row;
        const double size = ::fabs(y[plane * plane_size + i]), unit = tolerance(lane, row) + rtol * size;
        found.note(of_state, size / unit);
        found.note(of_slope, ::fabs(slope(0, plane)[i]) / unit);
        found.note(of_change, ::fabs(slope(1, plane)[i] - slope(0, plane)[i]) / unit);
      }
    });
  }

  int measured_planes;
};

/// All that judges a trial step. The totals are its StiffnessSums.
struct MeasureErrors : OnLanes<Arrays> {
  static constexpr const char* name = "MeasureErrors";
  enum : int { of_state, of_tangent, first_stage_poison, runaway };

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, rows, [&](unsigned lane, unsigned row, Findings& found) {
      const Uniform<double> unit{tolerance(lane, row)};
      COSTATE_ENTRIES(plane, 2) {
        if (plane == planes) break;
        const Entry<Method> entry(*this, moves[lane], Size(lane) * rows + row, plane, false);
        double error[1], scratch[1];
        step_errors<double>(Method, 1, entry.h, entry.y, entry.y_next, entry.k, rtol, unit, error, scratch);
        found.note(of_state + plane, error[0]);
        if (plane < measured_planes) found.note(first_stage_poison, keep_nan(entry.k[0][0]));
        if (plane == 0 && row < live_rows && runs_away(entry.y[0], entry.y_next[0], unit.value, rtol))
          found.note(runaway, 1);
        const StiffnessSums<double> sums = stiffness_sums(Method, entry.k, entry.y_next, rtol, unit, 1);
        found.total[0] += sums.slopes;
        found.total[1] += sums.states;
      }
    });
  }

  int measured_planes;  ///< For the first stage.
};

/// Its first finding is NaN unless the stages that serve only the interpolant are finite.
struct CheckExtraStages : OnLanes<Arrays> {
  static constexpr const char* name = "CheckExtraStages";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, rows, [&](unsigned lane, unsigned row, Findings& found) {
      for (int s = Method.last + 1; s < Method.stages; ++s)
        found.note(0, keep_nan(slope(s, 0)[Size(lane) * rows + row]));
    });
  }
};

/// Each observation has the rows of its first `planes`.
struct OutputMatrix {
  double* values;
  int planes;
};

/// Takes the outputs of an accepted step, and makes its end the state. The slope there becomes the first
/// stage.
struct FinishStep : OnEntries<Arrays> {
  static constexpr const char* name = "FinishStep";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    const bool is_cut = move.t_end != move.t_next;
    for (int plane = 0; plane < planes && move.counts; ++plane) {
      double end = y_next(plane)[i], end_slope = slope(Method.last, plane)[i];
      const bool has_outputs = plane < outputs.planes && move.first_output < move.end_output;
      if (is_cut || has_outputs) {
        const Entry<Method> entry(*this, move, i, plane, true);
        for (unsigned o = move.first_output; has_outputs && o < move.end_output; ++o)
          outputs.values[(Size(output_places[o]) * outputs.planes + plane) * rows + row_of(i)] =
              entry.at(output_times[o]);
        end = entry.at(move.t_end);
        if (is_cut) end_slope = entry.basis(move.t_end).slope(entry.terms, 0) / move.h();
      }
      y[plane * plane_size + i] = end;
      slope(0, plane)[i] = end_slope;
    }
  }

  OutputMatrix outputs;
};

/// Takes outputs between steps.
struct TakeOutputs : OnEntries<Arrays> {
  static constexpr const char* name = "TakeOutputs";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    for (unsigned o = move.first_output; o < move.end_output; ++o) {
      for (int plane = 0; plane < outputs.planes; ++plane)
        outputs.values[(Size(output_places[o]) * outputs.planes + plane) * rows + row_of(i)] =
            y[plane * plane_size + i];
    }
  }

  OutputMatrix outputs;
};

}  // namespace costate::detail::on_gpu
