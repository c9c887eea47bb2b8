// Brings equations M y' = f, whose matrix may be singular, into the form that is solved: each unknown has
// either a rate of its own, or is algebraic and determined by constraints.
//
// M falls apart into blocks that share no row or column. A row with no entry is a constraint, and a block of
// one entry is divided by. In any other block, the independent rows give hidden states
//
//   q = M y,   q' = f,
//
// which are a circuit's charges. Its y are then algebraic, and each dependent row is one more constraint. So
// M is never inverted, and a large one stays sparse.
#pragma once

#include <functional>
#include <string>

#include "src/graph/graph.hpp"

namespace costate::detail {

struct ImplicitEquations {
  Expr unknowns;                 ///< The vector y.
  Expr rates;                    ///< A leaf for y'.
  Expr residual;                 ///< f - M y'
  std::vector<int> equation_of;  ///< For each entry of that.
  /// For messages: the equation that an entry of the residual belongs to.
  std::function<std::string(int)> name_of;
  std::vector<Expr> moving;  ///< The leaves that change between events.
  /// Values for the leaves that M reads. Its rank is what it is with those.
  std::function<std::vector<double>(const Node&)> typical;
};

struct SemiExplicitForm {
  /// Throws if the equations couple rates by factors that are not constant.
  explicit SemiExplicitForm(const ImplicitEquations& equations);

  std::vector<bool> has_rate;      ///< For each unknown: whether the equations read it.
  std::vector<bool> is_algebraic;  ///< For each unknown.
  Expr rates;                      ///< For each unknown, with zero for the algebraic ones.

  /// A leaf for q, its rate, and M y. They are plain numbers if there is no such block.
  Expr charges, charge_rates, charge_values;

  std::vector<Expr> constraints;
  std::vector<int> sources;  ///< For each of their entries, that of the residual which it comes from.
  /// Zero; or NaN, if the parameters of a solve give M a higher rank than the typical ones.
  Expr guard;
};

}  // namespace costate::detail
