// Roots, powers and logarithms at the edge of their domain. Four things bring a solve there.
//
// A power of the time since something began, as in (t - lag)^(b - 1), has a rate or a derivative that is
// infinite at first, but can be integrated. No step can be shorter than a few roundings of the time, so in a
// thin layer the power is replaced by a parabola with the same integral. Beyond the layer nothing changes.
//
// A quotient by a power of the time, as in exp(-1 / t) / t, is not defined at a time of zero, though it has a
// limit. There the time is read as later by less than any step.
//
// A state may come to rest where a difference under a root reaches zero, as in sqrt(h - outlet). Within a
// margin of some tolerances beyond, the root is zero.
//
// A state whose equations keep it from turning negative, as a concentration's do, can still be a little below
// zero in a stage or after washout. Such operations then read it as zero.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

/// `moving` are the leaves that change between events, with time first. Derivatives are taken by `unknowns`.
std::vector<Expr> with_layers_in_time(const std::vector<Expr>& rates, std::span<const Expr> moving,
                                      std::span<const Expr> unknowns, double rtol);

std::vector<Expr> with_limits_at_time_zero(const std::vector<Expr>& rates, const Expr& time);

std::vector<Expr> with_margins_under_roots(const std::vector<Expr>& exprs, std::span<const Expr> moving,
                                           double rtol);

/// The states that keep their sign, among those that a root, a power or a logarithm reads at its edge.
class PositiveStates {
 public:
  PositiveStates() = default;
  /// `rates` are those of the moving states, as they were written. `readers` are all that will be protected.
  PositiveStates(std::span<const Expr> moving, std::span<const Expr> rates, std::span<const Expr> readers);

  bool any() const { return !states_.empty(); }
  bool contains(Id state) const;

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

 private:
  std::vector<Expr> states_;  // In the order of their nodes.
  Expr row_;
  std::vector<Expr> atoms_;  // Each is assumed not to be negative.
  Expr at_rest_;             // None of the states is moving.
};

}  // namespace costate::detail
