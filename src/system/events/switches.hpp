// A jump or a kink in the right-hand side that moves with time or a state is a switch. It is replaced by a
// row that holds its side, so the stages of a step see a smooth function; a guard says when the side must
// change. Over an array there is a row and a guard for each entry, and the expressions stay arrays.
#pragma once

#include <map>

#include "src/graph/graph.hpp"

namespace costate::detail {

class Switches {
 public:
  struct Switch {
    Expr side;             ///< The new leaf.
    Expr actual;           ///< What it stands for.
    Expr watched;          ///< The value whose course decides it.
    Expr margin;           ///< Positive while the side is right, and zero where it changes.
    Expr guard;            ///< The same, with a zero given the sign that the jump's own definition asks for.
    Expr next;             ///< The side after the guard has turned negative.
    Expr level;            ///< The watched value at which it changed last, or 0.
    Expr below;            ///< The side just under that level.
    bool is_kink = false;  ///< The rate is the same on both sides, so the time of the change does not matter.
  };

  /// `moving` are the leaves that change between events, with time first.
  Switches(Graph& graph, std::span<const Expr> moving)
      : graph_(graph), moving_(moving.begin(), moving.end()) {}

  /// The expressions with their jumps replaced.
  std::vector<Expr> freeze_jumps(const std::vector<Expr>& exprs);
  /// Rates that have no jumps left, with their kinks replaced. That leaves out arrays of kinks that depend on
  /// a state or on `weights`: a relu layer or a flux limiter would have an event in nearly every step. But a
  /// second derivative needs `all`.
  std::vector<Expr> freeze_kinks(const std::vector<Expr>& rates, std::span<const Expr> weights, bool all);

  std::vector<Switch> found;
  std::vector<Expr> loose_kinks;  ///< For each array of kinks that is left, the value that passes zero.

 private:
  /// A node as it was written, and with switches replaced.
  struct Value {
    Expr written, frozen;
    bool moves = false;
    bool has_domain = false;  ///< It may be NaN just beyond a switch.
  };

  Value freeze_node(Id id, const std::vector<Value>& operands);
  Expr freeze_jump(Op op, const Value& a, const Value& b);
  Expr freeze_kink(const Expr& y, const std::vector<Expr>& operands);
  Expr less(const Value& a, const Value& b, bool is_kink = false);
  Expr whole_part(const Value& a);
  Expr add(Switch own, const Expr& jump);

  Graph& graph_;
  std::vector<Expr> moving_;
  std::map<Id, Expr> sides_;  // By the jump of frozen operands.
};

/// A value with the same sign and the same zeros, but without an odd power that would flatten it there.
Expr without_odd_power(const Expr& value);

}  // namespace costate::detail
