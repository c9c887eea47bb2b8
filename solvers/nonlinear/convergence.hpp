// When Newton's iteration for an implicit stage has gone far enough, and when it never will. Freestanding.
#pragma once

#include "solvers/control/controller.hpp"

namespace costate::detail {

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
