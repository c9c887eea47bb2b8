#pragma once

#include <costate/options.hpp>
#include <vector>

#include "solvers/problem.hpp"
#include "solvers/tableau.hpp"

namespace costate::detail {

/// Null for the methods of other libraries. The automatic method starts with this one.
const Tableau* tableau_of(Method method);

/// Options, checked and in the form that a stepping loop wants.
struct Stepping {
  /// Throws if the options make no sense.
  explicit Stepping(const Options& options);

  /// Refuses tolerances that rounding in `what` makes meaningless.
  void check_precision(Precision precision, std::string_view what) const;

  /// The first breakpoint on the way from t to `end`, or `end`.
  double next_breakpoint(double t, double end) const;
  /// The times at which the stages between two stops may be evaluated, lowest first.
  Span interior(double from, double to) const;

  /// Where steps are limited by the solution's own time scale, h |lambda| is a few times the fifth root of
  /// the tolerance. Above this it is another scale that limits them.
  float stiffness_limit() const;
  bool is_multistep() const { return kind == Method::bdf || kind == Method::adams; }

  Method kind;
  const Tableau* method;
  double rtol, step, first_step;
  std::size_t max_steps;
  std::vector<double> breakpoints;  ///< Sorted.
  std::vector<double> atol;         ///< For each row of the integrated state.
  int model_rows = 0;               ///< The first rows: the model's states, which all others follow.
  int probe_rows = 0;               ///< The last rows. They are dropped if they are not finite.
  /// Multiplies the probe's error. The probe's slope jumps at each kink, so where there are many, as with
  /// relu, following it closely would take many times the steps. It is then held to about three digits.
  double probe_weight = 1;
  /// The right-hand side may jump at breakpoints, so stages keep a few roundings away, on their step's own
  /// side.
  bool one_sided() const { return !breakpoints.empty(); }
};

}  // namespace costate::detail
