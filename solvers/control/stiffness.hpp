// Noticing stiffness, and judging the iteration of an implicit stage. Freestanding, like runge_kutta.hpp.
#pragma once

#include "solvers/methods/runge_kutta.hpp"

namespace costate::detail {

/// Finds that stability, not accuracy, limits an explicit method's steps. After Hairer and Wanner, Solving
/// Ordinary Differential Equations II, section IV.2: the last two stages lie at one time, so the difference
/// of their slopes over that of their states estimates the largest eigenvalue. Each entry counts in units of
/// its tolerance, or a large and slow one would hide the small and fast one that limits the step.
class StiffnessTest {
 public:
  /// Counts an accepted step. Most need no test.
  COSTATE_PORTABLE bool is_due() { return hits_ > 0 || ++waited_ >= interval; }

  /// Takes a step of size h, whose entries are first, first + stride, ... below n. An implicit method can
  /// gain only if the ways to the next stop and to the end are long. Stability ends near h |lambda| = 3.5,
  /// and 2 counts as close to that; on a very long way, `least` does.
  template <class T, class Stages, class Absolute>
  COSTATE_PORTABLE bool proves_stiff(const Tableau& method, const Stages& k, const T* y, T rtol,
                                     const Absolute& atol, int first, int n, int stride, double h,
                                     double to_stop, double to_end, float least) {
    waited_ = 0;
    T slopes = 0, states = 0;
    COSTATE_UNROLL
    for (int i = first; i < n; i += stride) {
      const T weight = 1 / (static_cast<T>(atol[i]) + rtol * ::fabs(y[i]));
      const T change = weight * (k[method.last][i] - k[method.last - 1][i]);
      T distance = 0;
      COSTATE_EACH(j, method.last)
      distance += static_cast<T>(method.a[method.last][j] - method.a[method.last - 1][j]) * k[j][i];
      if (change - change != 0) continue;  // A probe that was dropped.
      slopes += change * change;
      states += (weight * distance) * (weight * distance);
    }
    const T limit = ::fabs(to_end) > 5000 * ::fabs(h) ? least : 2;
    const bool hit = slopes > limit * limit * states && ::fabs(to_stop) > 20 * ::fabs(h) &&
                     ::fabs(to_end) > 500 * ::fabs(h);
    hits_ = hit ? hits_ + 1 : hits_ > 2 ? hits_ - 2 : 0;
    return hits_ >= enough;
  }

 private:
  static constexpr int interval = 10, enough = 12;

  unsigned char waited_ = 0, hits_ = 0;
};

/// What the iteration's error is held to in an entry of size y, whose step may err by `tolerance`.
template <class T>
COSTATE_PORTABLE T iteration_tolerance(T tolerance, T y) {
  return T(0.02) * tolerance + T(sizeof(T) == 4 ? 0x1p-22 : 0x1p-50) * ::fabs(y);
}

/// The probe only steers the step size, so its iteration may end this much earlier.
constexpr float probe_iteration_weight = 0.1F;

/// Follows Newton's iteration through the stages of one step.
class Convergence {
 public:
  enum Verdict : char { goes_on, converged, diverged };

  /// `change` is the latest correction over its tolerance, and `of_states` the same for the model's states
  /// alone. A step that can be shortened gives up early.
  COSTATE_PORTABLE Verdict judge(float change, float of_states, int iteration, bool fixed_step) {
    const float rate = iteration > 0 ? change / previous_ : 0;
    // Tangents and integrals lag a round behind the states, and an integral's tangents two. Until then their
    // corrections may grow by any factor, however short the step.
    const bool catching_up =
        iteration <= 2 && (of_states <= stalled || of_states < 0.9F * previous_of_states_);
    previous_ = change;
    previous_of_states_ = of_states;
    if (!(change < 1e30F)) return diverged;
    if (!(rate < (iteration == 1 ? 3 : 0.9F))) {
      if (change <= stalled) return converged;
      if (!catching_up) return diverged;
    }
    // Later stages lie farther from where the Jacobian was taken, so a fast rate is not fully trusted.
    if (iteration > 0) left_ = rate < 0.5F ? rate / (1 - rate) : 1 + 10 * (rate - 0.5F);
    if (change * (iteration > 0 ? left_ : worse(4 * left_, 0.05F)) <= 1) return converged;
    return iteration + 1 < (fixed_step ? 50 : 10) ? goes_on : diverged;
  }

 private:
  static constexpr float stalled = 3;  // Rounding may keep corrections this large.

  float previous_ = 0, previous_of_states_ = 0;
  float left_ = 1;  // The error that is left, over the last correction.
};

}  // namespace costate::detail
