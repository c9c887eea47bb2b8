// What it takes to record a step as a graph.
//
// The templates of runge_kutta.hpp are run with expressions for entries, so the graph has the same arithmetic
// as the loops of the host and the kernels of a GPU. Compiled, it has the stage sums fused with the
// equations, and a small state never leaves the registers.
#pragma once

#include "solvers/methods/runge_kutta.hpp"
#include "src/backend/llvm/lane_layout.hpp"
#include "src/graph/build.hpp"
#include "src/graph/subgraph.hpp"

namespace costate::detail {

template <>
inline Expr worse(Expr a, Expr b) {
  return max(a, b);
}

template <>
inline Expr larger(Expr a, Expr b) {
  return max(a, b);
}

/// It is made by hand, since building a product with zero gives zero.
template <>
inline Expr keep_nan(Expr x) {
  const Expr zero = typed_like(0, x);
  return graph_of(x)->add({.op = Op::multiply, .type = type_of(x), .operands = {id_of(zero), id_of(x)}});
}

template <>
inline Expr rough_inverse_root(Expr x) {
  return 1 / sqrt(x);
}

/// A state as the arrays that a step's sums work on. Few leaves are each an array, so that scalars stay
/// scalars. Many are joined, so that they fill vectors; but the tangents always stay apart from the rest.
class StateParts {
 public:
  using Exprs = std::vector<Expr>;

  /// The last `tangent_rows` of the leaves' entries are tangents.
  StateParts(const Exprs& leaves, int tangent_rows);

  int count() const { return static_cast<int>(sizes_.size()); }
  int rows() const { return rows_; }
  /// How many of the parts are no tangents.
  int count_of_state() const { return of_state_; }

  /// New inputs for a whole state.
  Exprs inputs() const;
  Exprs zeros() const;
  /// The state among the entries of an array, from `first` on.
  Exprs among(const Expr& array, int first = 0) const;

  /// About how many instructions the sums of a whole step take; or nothing, if they cannot be compiled.
  std::optional<std::size_t> cost_of_sums(const Tableau& method, const LaneLayout& layout) const;

 private:
  Graph& graph_;
  std::vector<int> sizes_;
  int rows_, of_state_ = 0;
};

/// Whether a function of that cost is small enough to be written out for each stage.
inline bool is_worth_copying(std::size_t cost, const Tableau& method) { return cost * method.last <= 500; }

/// The largest entry of some arrays. NaN wins.
Expr largest_entry(std::span<const Expr> arrays);

}  // namespace costate::detail
