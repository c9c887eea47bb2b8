// The automatic tolerance for the member of a GPU thread, as tolerances.hpp wants it. Freestanding.
#pragma once

#include "solvers/control/tolerances.hpp"
#include "solvers/drivers/kernel/member.hpp"

namespace costate::detail::ensemble {

template <class M>
struct Scales {
  using T = typename M::T;
  static constexpr int count = M::scales;

  struct Roundings {
    T rows[M::scaled_rows + 1];
    COSTATE_PORTABLE T operator[](int row) const { return rows[row]; }
  };

  static COSTATE_PORTABLE ScaleGroup group(int g) { return M::group(g); }
  COSTATE_PORTABLE Scale<T>& at(int g) { return scales[g]; }
  COSTATE_PORTABLE RoundingWatch& watch() { return rounding_watch; }

  template <class Turn>
  static COSTATE_PORTABLE bool is_implicit(const Turn& /*m*/) {
    return M::implicit;
  }

  template <class Turn>
  static COSTATE_PORTABLE T largest_tangent(const Turn& m, const ScaleGroup& group) {
    T largest = 0;
    COSTATE_EACH(j, M::width / M::rows - 1)
    largest = ::fmax(largest, largest_in<T>(m.y_next + (j + 1) * M::rows, group) / m.atol.factor[j + 1]);
    return largest;
  }

  template <class Turn>
  static COSTATE_PORTABLE T end_rate(const Turn& m, int row) {
    return m.slope[row];
  }

  template <class Turn>
  static COSTATE_PORTABLE Roundings rounding(const Turn& m) {
    Roundings found;
    M::template rounding<true>(static_cast<T>(m.t), m.y, m.member.own, m.member.p, nullptr, found.rows);
    return found;
  }

  Scale<T> scales[count + 1];
  RoundingWatch rounding_watch;
};

}  // namespace costate::detail::ensemble
