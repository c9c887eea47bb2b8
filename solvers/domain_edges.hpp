// Roots, powers and logarithms of states at the edge of their domain. Three things bring a solve there. Those
// of the time are in time_layers.hpp.
//
// A state may come to rest where a difference under a root reaches zero, as in sqrt(h - outlet). Within a
// margin of some tolerances beyond, the root is zero. And within a fifth of a tolerance before, it fades, so
// that the state arrives smoothly and its tangent with it.
//
// A state whose equations keep it from turning negative, as a concentration's do, can still be a little below
// zero in a stage or after washout. Such operations then read it as zero.
//
// Such a state reaches zero in a finite time if its own rate has a root of it, as in F' = -k F^0.2. Its
// tangent goes there too, and passes what it holds on to other states; but so late that no step can follow.
// In the last 1e-9 of the time it is therefore hurried. That changes no value, and no derivative afterwards.
#pragma once

#include <map>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// `moving` are the leaves that change between events, with time first.
/// `distances`, if given, gets for each root how far it is from the end of its fading, or zero beyond.
std::vector<Expr> with_margins_under_roots(const std::vector<Expr>& exprs, std::span<const Expr> moving,
                                           double rtol, std::vector<Expr>* distances = nullptr);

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
  /// Hurries the tangents of states that run out. `rates` are protected, and are those of `rows`.
  std::vector<Expr> with_extinctions(const std::vector<Expr>& rates, const Expr& time,
                                     std::span<const Expr> rows) const;

 private:
  std::vector<Expr> states_;  // In the order of their nodes.
  Expr row_;
  std::vector<Expr> atoms_;   // Each is assumed not to be negative.
  std::map<Id, Expr> roots_;  // For a state whose own rate has a root of it, the exponent.
  Expr at_rest_;              // None of the states is moving.
};

}  // namespace costate::detail
