// The constraints of a differential-algebraic system of index 1,
//
//   x' = f(t, x, z),   0 = g(t, x, z),   with dg/dz regular.
//
// Its *residual* has f in the rows of x, and in each row of z an entry of g that determines it. An implicit
// stage solves those equations as they are, so no step drifts from the constraints. Everything else sees an
// ordinary ODE, with the rate z' = -(dg/dz)^-1 (dg/dt + dg/dx f). The initial state and each jump end with a
// root of g, whose derivative makes tangents and costates consistent too.
#pragma once

#include "src/system/lowering.hpp"

namespace costate::detail {

class Constraints {
 public:
  using Exprs = std::vector<Expr>;

  Constraints() = default;
  /// Fills the system's `rhs` with the residual of the model's states, and adds the rows of hidden ones.
  /// Throws if the equations do not determine the states, or if their index is higher than 1.
  explicit Constraints(Lowering& lowering);

  bool any() const { return !algebraic_.empty(); }

  /// Says that the tangents of all its rows follow them, with the tangents of the residual as theirs. After
  /// that, `consistent` is of no use.
  void add_tangents(const Exprs& leaves);

  // These take a list for the system's first rows, and change those of the model's states and the hidden
  // ones.

  /// The rates that belong to a residual.
  Exprs rates_of(Exprs residual) const;
  /// The `values` of the `leaves`, with the algebraic ones taken as guesses and made to satisfy the
  /// constraints.
  Exprs consistent(const Exprs& residual, const Exprs& leaves, Exprs values) const;
  /// Bounds on the rounding of z, and on that of f, which inherits it. `bounds` gives those of the residual
  /// for some errors of the states.
  Exprs rounding(const Exprs& residual, const std::function<Exprs(const Exprs&)>& bounds) const;

 private:
  void add_equations(Lowering& lowering, const std::vector<std::size_t>& open);
  /// Puts the constraints into the rows of the algebraic states.
  void place(const Expr& constraints, const std::function<std::string(int)>& name_of);
  Expr algebraic_part(const Exprs& values) const;
  Exprs with_algebraic_part(Exprs values, const Expr& part) const;
  /// Multiplies by the inverse of dg/dz.
  Expr divided(const Exprs& residual, const Expr& vector) const;

  System* system_ = nullptr;
  Exprs states_;                // With the hidden ones, which are the last leaf.
  std::vector<int> algebraic_;  // Rows.
  Expr charges_, guard_;        // See SemiExplicitForm.
};

}  // namespace costate::detail
