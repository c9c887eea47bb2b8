// Completes a system whose states and columns have been declared: gives it its right-hand side, its initial
// state and the events of event_equations.hpp, with the rows that these need.
#pragma once

#include "src/system/accuracy/positive_states.hpp"
#include "src/system/constraints/constraints.hpp"

#include "src/system/second_order.hpp"

namespace costate::detail {

/// The equations at earlier points of that work, for what is derived from them afterwards.
struct Dynamics {
  Constraints constraints;
  std::vector<Expr> moving;  ///< The leaves that change between events, with time first.
  Readers readers;
  PositiveStates positive;
  std::vector<Expr> results;  ///< Those of `readers`, made safe at the edges of domains.
  /// Of all rows that have a rate: with their switches frozen, but nothing done about the edges of domains.
  std::vector<Expr> smooth_rates;
  std::vector<Expr> loose_kinks;  ///< See Switches.
  /// Limits on the length of a step, as functions of its start. Each entry counts that is positive.
  std::vector<Expr> longest_steps;
  std::optional<SecondOrder> second_order;  ///< If the model has a direction.
};

Dynamics lower_dynamics(Lowering& lowering, const Loss& loss, bool by_initial);

}  // namespace costate::detail
