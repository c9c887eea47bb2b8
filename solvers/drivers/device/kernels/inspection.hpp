// The kernels that look into a trial step, for features and for the crossings of guards. Freestanding;
// arrays.hpp describes a kernel.
#pragma once

#include "solvers/control/features.hpp"
#include "solvers/drivers/device/kernels/arrays.hpp"

namespace costate::detail::on_gpu {

/// See `write_feature_inputs`. Move::number is the share of the step.
struct WriteFeatureInputs : OnEntries<Arrays> {
  static constexpr const char* name = "WriteFeatureInputs";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const unsigned row = row_of(i);
    if (row >= live_rows) return;
    double own[feature_inputs(1)];
    write_feature_inputs(Entry<Method>(*this, move_of(i), i, 0, reads_states), move_of(i).number, 1,
                         reads_states, own);
    double* to = inputs + Size(lane_of(i)) * feature_inputs(static_cast<int>(live_rows));
    COSTATE_ENTRIES(point, 2) {
      if (row == 0) to[point] = own[point];
      to[2 + point * live_rows + row] = own[2 + point];
    }
  }

  double* inputs;
  bool reads_states;
};

/// Its first finding is 1 where `is_worth_a_step`. Move::number is the share of the step.
struct WeighFeatures : OnLanes<Arrays> {
  static constexpr const char* name = "WeighFeatures";

  struct Row {
    struct Settings {
      double rtol;
    };
    double t, t_next, y[1], y_next[1], atol[1];
    Settings settings;
  };

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, hidden_rows, [&](unsigned lane, unsigned row, Findings& found) {
      const Move& move = moves[lane];
      const Size i = Size(lane) * rows + row;
      const Row one{move.t, move.t_next, {y[i]}, {y_next(0)[i]}, {tolerance(lane, row)}, {rtol}};
      if (is_worth_a_step(one, move.number, hidden + Size(lane) * hidden_rows + row, 1, is_automatic))
        found.note(0, 1);
    });
  }

  const double* hidden;
  unsigned hidden_rows;
  bool is_automatic;
};

/// For each lane and each of some rows, writes y, y_next and the terms of the interpolant.
struct ReportRows : Arrays {
  static constexpr const char* name = "ReportRows";

  COSTATE_PORTABLE Size threads(int /*warp*/) const { return Size(lanes) * count; }

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size thread) const {
    const Size lane = thread / count;
    const Entry<Method> entry(*this, moves[lane], lane * rows + which[thread % count], 0, true);
    double* to = report + thread * (2 + Method.terms);
    to[0] = entry.y[0];
    to[1] = entry.y_next[0];
    COSTATE_EACH(m, Method.terms) to[2 + m] = entry.terms[m][0];
  }

  const int* which;
  unsigned count;
  double* report;
};

}  // namespace costate::detail::on_gpu
