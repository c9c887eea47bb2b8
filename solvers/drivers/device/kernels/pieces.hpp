// The kernels that keep the interpolant of a step, and read it later. Freestanding; arrays.hpp describes a
// kernel.
#pragma once

#include "solvers/drivers/device/kernels/arrays.hpp"

namespace costate::detail::on_gpu {

/// One step of each lane: its start, one over its size, and the planes of its first state and its terms.
struct Pieces {
  COSTATE_PORTABLE Size place(int plane) const { return 2 * times_size + plane * plane_size; }
  COSTATE_PORTABLE const double* operator[](int term) const { return numbers + place(1 + term); }

  COSTATE_PORTABLE double state(int terms, unsigned lane, unsigned row, double t) const {
    const int i = static_cast<int>(lane * rows + row);
    return NestedBasis<double>{terms, (t - numbers[lane]) * numbers[times_size + lane]}.value(
        numbers[place(0) + i], *this, i);
  }

  double* numbers = nullptr;
  Size times_size = 0, plane_size = 0;
  unsigned rows = 0;
};

/// A lane that does not count gets a constant.
struct KeepPieces : OnEntries<Arrays> {
  static constexpr const char* name = "KeepPieces";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Move& move = move_of(i);
    const Entry<Method> entry(*this, move, i, 0, move.counts);
    if (row_of(i) == 0) {
      to.numbers[lane_of(i)] = move.t;
      to.numbers[to.times_size + lane_of(i)] = move.counts ? 1 / move.h() : 0;
    }
    to.numbers[to.place(0) + i] = entry.y[0];
    COSTATE_EACH(m, Method.terms) to.numbers[to.place(1 + m) + i] = entry.terms[m][0];
  }

  Pieces to;
};

/// Writes the states at the times of a slot; or if that is negative, at the start of the moves.
struct ReadPieces : OnEntries<Arrays> {
  static constexpr const char* name = "ReadPieces";

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const unsigned lane = lane_of(i), row = row_of(i);
    if (row < from.rows)
      states[lane * from.rows + row] =
          from.state(Method.terms, lane, row, slot < 0 ? moves[lane].t : times_in(slot)[lane]);
  }

  Pieces from;
  int slot;
  double* states;
};

}  // namespace costate::detail::on_gpu
