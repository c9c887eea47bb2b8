// Noticing stiffness. Freestanding, like runge_kutta.hpp.
#pragma once

#include "solvers/methods/runge_kutta.hpp"

namespace costate::detail {

/// The squared differences of the last two stages' slopes, and of their states over the step's size.
template <class T>
struct StiffnessSums {
  T slopes = 0, states = 0;
};

/// Each of the n entries counts in units of its tolerance, or a large and slow one would hide the small and
/// fast one that limits the step.
template <class T, class Stages, class Vector, class Absolute>
COSTATE_PORTABLE StiffnessSums<T> stiffness_sums(const Tableau& method, const Stages& k, const Vector& y,
                                                 T rtol, const Absolute& atol, int n) {
  StiffnessSums<T> sums;
  COSTATE_EACH(i, n) {
    const T weight = 1 / (static_cast<T>(atol[i]) + rtol * ::fabs(y[i]));
    const T change = weight * (k[method.last][i] - k[method.last - 1][i]);
    T distance = 0;
    COSTATE_EACH(j, method.last)
    distance += static_cast<T>(method.a[method.last][j] - method.a[method.last - 1][j]) * k[j][i];
    if (change - change != 0) continue;  // A probe that was dropped.
    sums.slopes += change * change;
    sums.states += (weight * distance) * (weight * distance);
  }
  return sums;
}

/// Finds that stability, not accuracy, limits an explicit method's steps. After Hairer and Wanner, Solving
/// Ordinary Differential Equations II, section IV.2: the last two stages lie at one time, so the difference
/// of their slopes over that of their states estimates the largest eigenvalue.
class StiffnessTest {
 public:
  /// Counts an accepted step. Most need no test.
  COSTATE_PORTABLE bool is_due() { return hits_ > 0 || ++waited_ >= interval; }

  /// Takes a step of size h. An implicit method can gain only if the ways to the next stop and to the end are
  /// long. An h |lambda| of `usual` counts as close to the end of stability; on a very long way, `least`
  /// does.
  template <class T>
  COSTATE_PORTABLE bool proves_stiff(StiffnessSums<T> sums, double h, double to_stop, double to_end,
                                     float least, float usual) {
    waited_ = 0;
    const T limit = ::fabs(to_end) > 5000 * ::fabs(h) ? least : usual;
    const bool hit = sums.slopes > limit * limit * sums.states && ::fabs(to_stop) > 20 * ::fabs(h) &&
                     ::fabs(to_end) > 500 * ::fabs(h);
    hits_ = hit ? hits_ + 1 : hits_ > 2 ? hits_ - 2 : 0;
    return hits_ >= enough;
  }

 private:
  static constexpr int interval = 10, enough = 12;

  unsigned char waited_ = 0, hits_ = 0;
};

}  // namespace costate::detail
