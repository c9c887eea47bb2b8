// What the equations say about the automatic absolute tolerance of scales.hpp.
//
// A state's small values matter if something magnifies them. In full, that is a logarithm, a division or a
// comparison with zero, and growth in proportion to the state itself. Far below the peak, it is any other
// function with a scale of its own, such as x / (K + x), and the user, who reads the results or the states
// themselves. So does an event, which may read a state long after its peak. What feeds such a state matters
// as much.
#pragma once

#include <climits>

#include <vector>

#include "src/graph/graph.hpp"
#include "src/system/conventions.hpp"

namespace costate::detail {

struct System;
class Constraints;
class PositiveStates;

struct ScaleEquations {
  /// They cover the rows that have a rate. None if the tolerance is given.
  std::vector<ScaleGroup> groups;
  /// For each of those rows, a bound on the rounding error of its rate, or of its value if it is algebraic.
  std::vector<Expr> rounding;
};

/// What reads the states, as it was written.
struct Readers {
  std::vector<Expr> rates;     ///< Of the live rows.
  std::vector<Expr> surfaces;  ///< Values whose sign decides an event or a jump.
  std::vector<Expr> kinks;     ///< Values whose sign decides a kink.
  std::vector<Expr> results;   ///< Loss::observed and Loss::final. If they and the integral are zero, the
                               ///< states are the result.
  std::vector<Assignment> assignments;  ///< Of events.
  int first_tangent_row = INT_MAX;      ///< The live rows from this one on are those of a SecondOrder.
};

/// `moving` are the leaves that change between events, with time first.
ScaleEquations scales_of(const System& system, std::span<const Expr> moving, const Readers& readers,
                         const PositiveStates& positive, const Constraints& constraints);

}  // namespace costate::detail
