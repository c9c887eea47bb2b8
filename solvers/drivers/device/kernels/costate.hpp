// The kernels of the interpolating adjoint, beside those that step its costate. Freestanding; arrays.hpp
// describes a kernel.
#pragma once

#include "solvers/drivers/device/kernels/pieces.hpp"
#include "solvers/drivers/device/kernels/reverse.hpp"

namespace costate::detail::on_gpu {

/// Each row's size is its largest cotangent among the move's outputs, times its value if there are `units`.
/// The findings are the largest size, and the inverse of the least that is not zero.
struct MeasureCotangents : OnLanes<ReverseArrays> {
  static constexpr const char* name = "MeasureCotangents";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, rows, [&](unsigned lane, unsigned row, Findings& found) {
      double size = 0;
      for (unsigned o = moves[lane].first_output; o < moves[lane].end_output; ++o) {
        const double value = ::fabs(outputs[Size(output_places[o]) * rows + row]);
        const double weight = units == nullptr ? 1 : value > 0 ? value : units[Size(lane) * rows + row];
        size = ::fmax(size, ::fabs(cotangent(o, row)) * weight);
      }
      found.note(0, size);
      if (size > 0) found.note(1, 1 / size);
    });
  }

  const double *outputs, *units;
};

/// Gives each entry of the costate its own tolerance. Move::number is the size that `atol` is meant for.
struct SetTolerances : OnEntries<Arrays> {
  static constexpr const char* name = "SetTolerances";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    const unsigned row = row_of(i);
    const double unit = units != nullptr && row < unit_rows ? units[Size(lane_of(i)) * unit_rows + row] : 1;
    group_atol[i] = ::fmax(atol[row] * move_of(i).number / unit, 1e-300);
  }

  const double* units;
  unsigned unit_rows;
};

/// Writes the time, the state and the weighted costate at one node of the quadrature over the costate's step.
struct WriteNode : OnEntries<Arrays> {
  static constexpr const char* name = "WriteNode";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const unsigned lane = lane_of(i), row = row_of(i), to = lane * from.rows + row;
    if (row >= from.rows) return;
    const Move& move = moves[lane];
    const double t = move.t + at * move.h();
    if (row == 0) times[lane] = t;
    states[to] = from.state(Method.terms, lane, row, t);
    const Entry<Method> entry(*this, move, i, 0, true);
    costates[to] =
        move.counts ? -move.h() * weight * Basis<double, Method.terms>(at).value(entry.y[0], entry.terms, 0)
                    : 0;
  }

  Pieces from;
  double at, weight;
  double *times, *states, *costates;
};

}  // namespace costate::detail::on_gpu
