// What a method must do to be driven by the stepping loop. The loop owns stops, events, limits and the stored
// solution; a stepper tries one step at a time, and describes it by one polynomial.
#pragma once

#include <memory>

#include "solvers/drivers/host/lanes.hpp"

namespace costate::detail {

class Stepper {
 public:
  virtual ~Stepper() = default;

  /// Null for the stepper of another library. Such a one gets one job at a time, and since its memory of
  /// earlier steps is no part of Lanes, a job is fresh whenever it gets one.
  virtual const Tableau* tableau() const { return nullptr; }

  /// Tries one step of each lane, from t and y toward its stop, which the step that reaches it hits exactly.
  /// Sets `t_next` and `accepted`; if accepted also `y_next`, which is finite, and the interpolant where the
  /// problem needs it. Counts its work in the lane's outcome, and fails a lane that cannot go on.
  virtual void attempt(Problem& problem, Lanes& lanes) = 0;
};

std::unique_ptr<Stepper> runge_kutta_stepper(const Tableau& method);
// The stepping must outlive these.
std::unique_ptr<Stepper> cvodes_stepper(const Stepping& stepping);
std::unique_ptr<Stepper> idas_stepper(const Stepping& stepping);
std::unique_ptr<Stepper> odeint_stepper(const Stepping& stepping);

}  // namespace costate::detail
