// The host's driver of the stepping loop. It decides which jobs are stepped together, and by which stepper.
//
// As many jobs as the stepping allows are the lanes. Those that finish, fail, wait or prove stiff drop out,
// and when none is left the next ones are loaded.
#pragma once

#include <span>
#include <utility>

#include "solvers/methods/stepper.hpp"

namespace costate::detail {

/// BDF of a high order is unstable near the imaginary axis, and then creeps through what a damped wave has
/// long left. So the automatic method keeps it only while its steps grow, or few are left.
struct BdfWatch {
  void count(double taken, double left) {
    covered += taken;
    if (++steps < window) return;
    has_stalled = covered < 2 * earlier && left > 5 * covered;
    earlier = std::exchange(covered, 0);
    steps = 0;
  }

  static constexpr int window = 200;
  double covered = 0, earlier = 0;  ///< The time in this window of steps, and in the one before.
  int steps = 0;
  bool has_stalled = false;
};

class Integrator {
 public:
  /// All jobs, between calls. A copy is a checkpoint.
  struct Jobs {
    std::vector<LaneControl> control;
    std::vector<double> t;
    std::vector<char> fresh;
    std::vector<double> y, slope;  ///< A column for each.
    AlignedDoubles atol;           ///< Likewise; or empty, if all have the stepping's.
    std::vector<BdfWatch> bdf;     ///< For each, or empty if none has changed to that.
    int first_open = 0;            ///< Those before it have ended or wait.
  };

  Integrator(Stepping stepping, int context_rows);
  Integrator(const Integrator&) = delete;
  Integrator& operator=(const Integrator&) = delete;

  const Stepping& stepping() const { return stepping_; }
  int rows() const { return lanes_.rows; }

  /// `y` and `context` have a column for each job, and the context must last.
  void start(std::span<const Span> spans, const double* y, const double* context);
  /// Gives each job tolerances of its own, which begin as the stepping's. Returns their matrix.
  double* own_tolerances();
  /// Lets each job that has not ended arrive where it is. Needed after `start`, and to end a wait.
  void visit(Problem& problem);
  /// Steps until each job has ended or waits. False if the problem asked for a pause before that.
  bool run(Problem& problem);

  /// Whether the automatic method has taken a job to its end with bdf.
  bool has_ended_with_bdf() const;

  Jobs jobs;

 private:
  template <bool Alone>
  struct Turn;

  /// The stepping's, unless the automatic method has changed.
  Method method_of(Problem& problem, int job) const;
  Stepper& stepper_for(Method method);
  void load();
  void store(int lane);
  /// They all have the method that it gives.
  Method choose_lanes(Problem& problem);
  void arrive(Problem& problem);
  void repeat_tolerances(AlignedDoubles& matrix, std::size_t columns) const;
  /// Stores the lanes that `leaves` picks, and closes the gaps.
  template <class Leaves>
  void drop(Leaves leaves);

  Stepping stepping_;
  std::optional<Stepping> bdf_stepping_;
  std::unique_ptr<Stepper> stepper_, stiff_stepper_, bdf_stepper_;
  int context_rows_;
  const double* context_ = nullptr;
  Lanes lanes_;
  std::vector<int> survivors_;
};

}  // namespace costate::detail
