// What a method must do to be driven by the stepping loop. The loop owns stops, events, limits and the stored
// solution; a stepper tries one step at a time, and describes it by one polynomial.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "solvers/control/stiffness.hpp"
#include "solvers/drivers/host/problem.hpp"
#include "src/system/stepping.hpp"

namespace costate::detail {

/// How one job is being stepped. With its state and slope, this is all that it needs to go on.
struct StepControl {
  double start = 0, end = 0, span = 0;
  double origin = 0, stop = 0;  ///< The stops on either side.
  Span interior{};              ///< The times at which the right-hand side may be evaluated, lowest first.
  double size = 0;              ///< Of the next step; zero until it is chosen.
  double count = 0;             ///< Steps since the origin.
  double horizon = NAN;         ///< If a feature lies ahead, the time at which the next steps must end.
  std::size_t limit = 0;        ///< Of its trial steps, for now.
  double reviewed = 0;          ///< Where it was when that was last raised.
  Controller controller{};
  StiffnessTest stiffness{};
  bool done = false;
  Outcome outcome{};

  double inside(double t) const { return std::min(std::max(t, interior.start), interior.end); }
};

/// The largest of some errors, none of which is negative. NaN wins.
inline double largest_error(const double* errors, int count) {
  std::uint64_t largest = 0;  // Compared as integers, NaN is above infinity, and the loop vectorises.
  for (int i = 0; i < count; ++i) largest = std::max(largest, std::bit_cast<std::uint64_t>(errors[i]) << 1);
  return std::bit_cast<double>(largest >> 1);
}

/// The jobs that are being stepped.
struct Lanes {
  int count = 0, rows = 0;

  // One for each lane.
  std::vector<int> jobs;
  std::vector<StepControl> control;
  std::vector<double> t, t_next, t_end;
  std::vector<char> fresh;  ///< What came before says nothing. The stepper clears this.
  std::vector<char> accepted, arriving;
  // Matrices. `slope` is the stepper's own: whatever it leaves there stays with the lane.
  std::vector<double> y, y_next, slope, context, atol;

  // The interpolant of the last round, in the stepper's memory. No terms if no lane asked for it.
  Rows<const double> terms;
  int term_count = 0;

  int entries() const { return rows * count; }
  /// Copies the columns of the marked lanes.
  void copy_where(const std::vector<char>& marked, const double* from, double* to) const {
    if (count == 1) return void(std::copy_n(from, marked[0] != 0 ? rows : 0, to));
    for (int first = 0; first < entries(); first += count) {
      for (int lane = 0, i = first; lane < count; ++lane, ++i) to[i] = marked[lane] != 0 ? from[i] : to[i];
    }
  }
  /// Ends a lane with a failure.
  void fail(int lane, Status status) {
    Outcome& outcome = control[lane].outcome;
    outcome.status = status;
    outcome.time = t[lane];
    outcome.step = std::abs(t_next[lane] - t[lane]);
    control[lane].done = true;
  }
};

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

// The stepping must outlive these.
std::unique_ptr<Stepper> runge_kutta_stepper(const Stepping& stepping, const Tableau& method);
std::unique_ptr<Stepper> cvodes_stepper(const Stepping& stepping);
std::unique_ptr<Stepper> odeint_stepper(const Stepping& stepping);

}  // namespace costate::detail
