// Second derivatives. The derivative of a loss L along a direction v of the parameters is itself the loss of
// an ODE, whose state has the tangent dy beside y:
//
//   dy' = (df/dy) dy + (df/dp) v,   dL = (dL/dy) dy + (dL/dp) v.
//
// Its gradient is the Hessian of L times v, and its costate is the costate of L with its tangent. So every
// method, mode and back end gives that product as it gives any gradient.
//
// A jump y+ = a(t, y) whose time moves by d along v takes the tangent to
//
//   dy+ = (da/dt) d + (da/dy) (dy + f- d) + (da/dp) v - f+ d.
//
// Here d and the rates are functions of the state, so that they are differentiated too.
#pragma once

#include "src/system/lowering.hpp"

namespace costate::detail {

struct Dynamics;

class SecondOrder {
 public:
  using Exprs = std::vector<Expr>;

  /// The time of a jump, as event_equations.hpp describes it.
  struct Timing {
    Expr shift;    ///< Its value is zero, and its derivative is d.
    Expr at_kink;  ///< Not zero if the jump is a kink, which leaves the lag as it is.
    Exprs paces;   ///< The values of -1 / g' that `shift` holds fixed.
  };

  /// Gives the tangents rows in a system that lacks only the derivative of its jumps, and whose `rhs` still
  /// holds the residual. The integral's row becomes that of its tangent. The model must have a direction.
  SecondOrder(Lowering& lowering, Dynamics& dynamics, const Timing& timing);

  /// The tangent of a function of the system's state.
  Expr tangent(const Expr& value) const { return tangents({value})[0]; }

 private:
  Exprs tangents(const Exprs& values) const;
  Exprs tangents(const Exprs& values, const Exprs& leaves, const Exprs& changes) const;
  void add_tangent(std::size_t row);
  Exprs after_jump(const Timing& timing, const Exprs& rates) const;
  void add_rows(Dynamics& dynamics, const Exprs& jumped);

  System* system_;
  const Declarations::Direction* direction_;
  Exprs parameters_, changes_;
  Exprs leaves_, leaf_tangents_;      // Of the state, with the live ones first.
  std::size_t coupled_ = 0;           // The leaves of the state before the integral.
  std::map<std::size_t, Expr> rows_;  // For a leaf of the state, by its place, that of its tangent.
};

}  // namespace costate::detail
