// The settings of the step control. They are derived from the user's Options and checked once, before any
// step is taken.
#pragma once

#include <climits>
#include <costate/options.hpp>
#include <string>
#include <vector>

#include "src/model/batch_data.hpp"

namespace costate::detail {

inline bool is_on_cpu(const Ensemble& ensemble) {
  return !ensemble.devices.empty() && ensemble.devices[0].is_cpu();
}
inline bool is_on_gpus(const Ensemble& ensemble) {
  return !ensemble.devices.empty() && !ensemble.devices[0].is_cpu();
}

/// What the options ask for that an ensemble lacks, as a message; or nothing.
std::string obstacle_to_ensemble(const Options& options);

/// Options, checked and in the form that a stepping loop wants.
struct Stepping {
  /// Throws if the options make no sense.
  explicit Stepping(const Options& options);

  /// Takes a method that can solve constraints, or throws if another was asked for.
  void keep_to_constraints();
  /// Refuses tolerances that rounding in `what` makes meaningless.
  void check_precision(Precision precision, std::string_view what) const;

  /// The first breakpoint on the way from t to `end`, or `end`.
  double next_breakpoint(double t, double end) const;
  /// The times at which the stages between two stops may be evaluated, lowest first.
  Span interior(double from, double to) const;

  /// An h |lambda| that counts as close to where the first method ceases to be stable.
  double stable_limit() const;
  /// Where steps are limited by the solution's own time scale, h |lambda| is a few times the root of
  /// the tolerance that the method's order gives. Above this it is another scale that limits them.
  float stiffness_limit() const;
  /// For some rows, the size below which a given tolerance says that a state does not matter. Else zeros.
  std::vector<double> least_sizes(std::size_t first, std::size_t count) const;
  /// The method with which each member starts. Under Method::automatic that is an explicit one.
  Method first_method() const;
  /// Whether the method is one of costate's own, and not that of another library.
  bool is_runge_kutta() const { return !is_multistep() && !is_odeint(); }
  bool is_odeint() const { return kind >= Method::odeint_dopri5 && kind <= Method::odeint_cash_karp; }
  bool is_multistep() const { return kind == Method::bdf || kind == Method::adams || kind == Method::idas; }
  bool is_implicit() const { return kind == Method::esdirk || kind == Method::bdf || kind == Method::idas; }

  Method kind;  ///< Never rosenbrock, which only a kernel puts in the place of esdirk.
  double rtol, step, first_step;
  double max_step;        ///< Infinite if there is no limit.
  std::size_t max_steps;  ///< With `extends`, where the progress of a solve is first looked at.
  bool extends;           ///< A solve goes on for as long as it gets somewhere.
  bool automatic_atol;    ///< `atol` is then only what it would be for a state of size 1; see scales.hpp.
  bool in_float;          ///< An ensemble on GPUs computes so.
  bool suits_high_order = false;    ///< The tolerance is tight, and the equations are smooth; see System.
  std::vector<double> breakpoints;  ///< Sorted.
  std::vector<double> atol;         ///< For each row of the integrated state.
  double least_atol = 0;            ///< Among the model's states.
  std::vector<int> algebraic_rows;  ///< Among the system's. They ascend.
  int model_rows = 0;               ///< The first rows: the model's states, which all others follow.
  int tangent_rows = 0;             ///< The last rows.
  bool probes = false;              ///< Those only steer the steps, and are dropped if they are not finite.
  int most_lanes = INT_MAX;         ///< The members that are stepped side by side.
  int fewest_lanes = 2;             ///< Fewer members go one at a time.
  /// Multiplies the probe's error. Its slope jumps at each kink that is not located, and there an estimate
  /// tells only a small part of the error.
  int probe_weight = 1;
  /// The right-hand side may jump at breakpoints, so stages keep a few roundings away, on their step's own
  /// side.
  bool one_sided() const { return !breakpoints.empty(); }
};

}  // namespace costate::detail
