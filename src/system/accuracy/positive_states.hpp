// States that cannot turn negative, under roots, powers and logarithms.
//
// Such a state, as a concentration is, can still be a little below zero in a stage or after washout. Those
// operations then read it as zero. That it keeps its sign is proved from the signs in its rate. Where that
// fails for a state whose own rate has a root of it, it is assumed, and the rate is not finite if it leads on
// below zero.
//
// With such a root, as in F' = -k F^0.2, the state reaches zero in a finite time. Its tangent goes there too,
// and passes what it holds on to other states; but so late that no step can follow. In the last 1e-9 of the
// time it is therefore hurried. That changes no value, and no derivative afterwards.
#pragma once

#include <map>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The states that keep their sign, among those that a root, a power or a logarithm reads at its edge.
class PositiveStates {
 public:
  PositiveStates() = default;
  /// `rates` are those of the moving states, as they were written. `readers` are all that will be protected.
  PositiveStates(std::span<const Expr> moving, std::span<const Expr> rates, std::span<const Expr> readers);

  bool any() const { return !states_.empty(); }
  bool contains(Id state) const;
  /// Its own rate has a root of it.
  bool can_run_out(Id state) const { return contains(state) && roots_.contains(state); }

  /// A row for each member. It is 0 if the signs on which this rests do not hold, and then nothing is
  /// protected. It is 2 if a derivative moves a state that is at zero, so that the infinite slope of a root
  /// there counts; otherwise that slope would only ever be multiplied by zero, and the row is 1.
  const Expr& row() const { return row_; }
  /// Its value where `leaves` have their first `values`. Derivatives are taken by `unknowns`.
  Expr at_start(std::span<const Expr> leaves, std::span<const Expr> values,
                std::span<const Expr> unknowns) const;
  /// Its value after a jump that takes `leaves` to `values`.
  Expr after_jump(std::span<const Expr> leaves, std::span<const Expr> values,
                  std::span<const Expr> unknowns) const;

  std::vector<Expr> protect(const std::vector<Expr>& exprs) const;
  /// Hurries the tangents of states that run out, and checks those whose sign is assumed. `rates` are
  /// protected, and are those of `rows`.
  std::vector<Expr> with_extinctions(const std::vector<Expr>& rates, const Expr& time,
                                     std::span<const Expr> rows) const;

 private:
  /// Each state, or zero in the entries of which nothing is assumed.
  std::vector<Expr> signed_parts() const;

  std::vector<Expr> states_;  // In the order of their nodes.
  Expr row_;
  std::vector<Expr> atoms_;      // Each is assumed not to be negative.
  std::map<Id, Expr> roots_;     // For a state whose own rate has a root of it, the exponent.
  std::map<Id, Expr> unproven_;  // For a state whose sign is assumed, the entries that its roots read.
  Expr at_rest_;                 // None of the states is moving.
};

}  // namespace costate::detail
