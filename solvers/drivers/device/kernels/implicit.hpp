// The kernels of Newton's iteration for an implicit stage; see solvers/nonlinear/implicit_stages.hpp.
// Freestanding; arrays.hpp describes a kernel.
#pragma once

#include "solvers/drivers/device/kernels/arrays.hpp"
#include "solvers/nonlinear/implicit_stages.hpp"

namespace costate::detail::on_gpu {

struct ImplicitStage : Arrays {
  COSTATE_PORTABLE double* state(int plane) const { return plane == 0 ? state_in(slot) : tangent; }

  int stage, slot;
  unsigned states;  ///< The rows of Newton's matrix.
  bool fixed;
  double *tangent, *base;
  double *residual, *weights, *solution;  ///< Those of the linear solver.
};

/// Follows BeginStage, which has left the base in the place of the state.
struct GuessStage : OnEntries<ImplicitStage> {
  static constexpr const char* name = "GuessStage";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    for (int plane = 0; plane < planes; ++plane) {
      double guess = 0;
      for (int s = 0; s < stage; ++s) guess += Method.guess[stage][s] * slope(s, plane)[i];
      slope(stage, plane)[i] = guess;
      base[plane * plane_size + i] = state(plane)[i];
      state(plane)[i] += Method.diagonal * move_of(i).h() * guess;
    }
  }
};

/// The residual holds the right-hand side.
struct FormResidual : OnEntries<ImplicitStage> {
  static constexpr const char* name = "FormResidual";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    for (int plane = 0; plane < planes; ++plane) {
      const Size at = plane * plane_size + i;
      residual[at] -= slope(stage, plane)[i];
      weights[at] = 1 / (tolerance(lane_of(i), row_of(i)) +
                         rtol * larger(::fabs(y[at]), ::fabs(state(plane)[i])) + 1e-200);
    }
  }
};

struct CorrectStage : OnLanes<ImplicitStage> {
  static constexpr const char* name = "CorrectStage";
  enum : int { of_states, of_others, of_tangent };

  /// One entry, as a member.
  struct Row {
    using T = double;
    using Rough = double;
    struct Settings {
      double rtol;
    };
    struct Model {
      bool fixed;
    };

    const double *work, *base, *y;
    double* y_next;
    Uniform<double> atol;
    Settings settings;
    Model model;
  };

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, rows, [&](unsigned lane, unsigned row, Findings& found) {
      const Size i = Size(lane) * rows + row;
      double changes[2]{};
      COSTATE_ENTRIES(plane, 2) {
        if (plane == planes) break;
        const Size at = plane * plane_size + i;
        Row one{(row < states ? solution : residual) + at,
                base + at,
                y + at,
                state(plane) + i,
                {tolerance(lane, row)},
                {rtol},
                {fixed}};
        changes[plane] =
            correct_entries(one, slope(stage, plane) + i, Method.diagonal * moves[lane].h(), 0, 1);
      }
      found.note(of_states, row < states ? changes[0] : 0);
      found.note(of_others, changes[0]);
      found.note(of_tangent, changes[1]);
    });
  }
};

}  // namespace costate::detail::on_gpu
