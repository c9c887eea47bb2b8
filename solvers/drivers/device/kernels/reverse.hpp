// The kernels of the discrete adjoint, around those of the right-hand side's pullback.
// sensitivity/discrete/reverse_stage.hpp has the equations. Freestanding; arrays.hpp describes a kernel.
#pragma once

#include "solvers/drivers/device/kernels/arrays.hpp"
#include "solvers/nonlinear/refinement.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail::on_gpu {

/// The costate is also the cotangent of a step's start. That of stage 0 is carried to the step before.
struct ReverseArrays : Arrays {
  COSTATE_PORTABLE double& k_bar(int stage, Size i) const { return slopes_bar[stage * plane_size + i]; }
  COSTATE_PORTABLE double cotangent(unsigned output, unsigned row) const {
    return cotangents[Size(output_places[output]) * rows + row];
  }

  double *costate, *y1_bar, *slopes_bar;
  double* bar;               ///< The pullback's result.
  double* w;                 ///< Of an implicit stage.
  const double* cotangents;  ///< Of the outputs.
  unsigned states;           ///< The model's own rows.
  double* faults;            ///< In the host's memory: where each lane's costate ceased to be finite, or NaN.
};

/// Turns the costate at the end of a step, and the cotangents of its outputs, into those of its stages. A
/// lane that does not count gets zeros, which win over whatever its frame holds.
struct BeginReverseStep : OnEntries<ReverseArrays> {
  static constexpr const char* name = "BeginReverseStep";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    double start[1]{}, end[1]{}, slopes[Method.stages][1]{}, terms[Method.terms][1]{};
    if (move.counts) {
      const auto add = [&](double time, double value) {
        if (time == move.t_next) return void(end[0] += value);
        Basis<double, Method.terms>((time - move.t) / move.h()).reverse(value, start[0], terms, 0);
      };
      add(move.t_end, costate[i]);
      for (unsigned o = move.first_output; o < move.end_output; ++o)
        add(output_times[o], cotangent(o, row_of(i)));
      reverse_interpolant_terms<double>(Method, 1, Uniform<double>{move.h()}, terms, start, end, slopes);
      slopes[Method.last][0] += k_bar(0, i);
      costate[i] = start[0];
      k_bar(0, i) = slopes[0][0];
    }
    y1_bar[i] = end[0];
    COSTATE_EACH(s, Method.stages - 1) k_bar(s + 1, i) = slopes[s + 1][0];
  }
};

/// Where the first stage was evaluated afresh, its cotangent is not carried further, but takes the place of
/// that of stage 1.
struct BeginReverseRestart : OnEntries<ReverseArrays> {
  static constexpr const char* name = "BeginReverseRestart";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    const bool counts = move_of(i).counts;
    k_bar(1, i) = counts ? k_bar(0, i) : 0;
    if (counts) k_bar(0, i) = 0;
  }
};

/// The residual of the equation for an implicit stage's w, from the pullback of w in `bar`. Before the first
/// round it only sets w: to zero in the states, and to the solution in the rows that do not feed back.
struct FormReverseResidual : OnEntries<ReverseArrays> {
  static constexpr const char* name = "FormReverseResidual";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    const double gamma = Method.diagonal * move.h();
    const double given =
        !move.counts && is_first ? 0 : k_bar(stage, i) + (stage == Method.last ? gamma * y1_bar[i] : 0);
    if (is_first) w[i] = row_of(i) < states ? 0 : given;
    residual[i] = is_first ? given : given - w[i] + gamma * bar[i];
    weights[i] = tolerance(lane_of(i), row_of(i)) + rtol * ::fabs(state_in(stage - 1)[i]) + 1e-100;
  }

  int stage;
  bool is_first;
  double *residual, *weights;
};

/// Its findings are those of a Correction.
struct CorrectCostate : OnLanes<ReverseArrays> {
  static constexpr const char* name = "CorrectCostate";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, states, [&](unsigned lane, unsigned row, Findings& found) {
      const Size i = Size(lane) * rows + row;
      Correction one;
      one.add(solution[i], w[i] += solution[i], state_in(stage - 1)[i]);
      COSTATE_ENTRIES(which, 4) found.note(which, one.largest[which].value());
    });
  }

  int stage;
  const double* solution;
};

/// Passes the pullback's result to the step's start and its earlier stages. A restart is stage 0.
struct SpreadStage : OnEntries<ReverseArrays> {
  static constexpr const char* name = "SpreadStage";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    if (!move.counts) return;
    double own[1]{bar[i] + (stage == Method.last ? y1_bar[i] : 0)};
    if (Method.diagonal != 0 && stage > 0 && row_of(i) < states && move.h() != 0)
      own[0] = base_cotangent(own[0], w[i], k_bar(stage, i), Method.diagonal * move.h());
    double slopes[Method.stages - 1][1];
    COSTATE_EACH(s, Method.stages - 1) slopes[s][0] = s < stage ? k_bar(s, i) : 0;
    const double start = costate[i] + own[0];
    unweigh<double>(weights, Method.stages - 1, 1, Uniform<double>{move.h()}, own, slopes);
    COSTATE_EACH(s, Method.stages - 1) {
      if (s < stage) k_bar(s, i) = slopes[s][0];
    }
    costate[i] = start;
    if (stage > 1 || ::fabs(start) <= resting_costate<double>) return;

    bool rests = Method.diagonal == 0 && row_of(i) < states;
    for (int slot = 1; stage == 1 && slot < Method.last; ++slot)
      rests = rests && state_in(slot)[i] == state_in(0)[i];
    if (rests) {
      costate[i] = tamed(start);
      k_bar(0, i) = tamed(k_bar(0, i));
    }
    if (!is_finite(start) && !is_finite(faults[lane_of(i)])) faults[lane_of(i)] = move.t;
  }

  int stage;
  double weights[Tableau::most_stages];
};

/// The reverse of TakeOutputs.
struct AddOutputs : OnEntries<ReverseArrays> {
  static constexpr const char* name = "AddOutputs";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    for (unsigned o = move.first_output; move.counts && o < move.end_output; ++o)
      costate[i] += cotangent(o, row_of(i));
  }
};

/// Its totals are the products of the live rows' `slopes` with the cotangents of the move's outputs, and with
/// those of the given state.
struct WeighSlopes : OnLanes<ReverseArrays> {
  static constexpr const char* name = "WeighSlopes";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, live_rows, [&](unsigned lane, unsigned row, Findings& found) {
      const Size i = Size(lane) * rows + row;
      for (unsigned o = moves[lane].first_output; o < moves[lane].end_output; ++o)
        found.total[0] += op::scale(cotangent(o, row), slopes[i]);
      found.total[1] += op::scale(slopes[i], by_given[i]);
    });
  }

  const double *slopes, *by_given;
};

}  // namespace costate::detail::on_gpu
