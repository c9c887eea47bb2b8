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

// NOLINTBEGIN(performance-unnecessary-value-param): a specialisation has its template's signature.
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
// NOLINTEND(performance-unnecessary-value-param)

/// A state as the arrays that a step's sums work on. Few leaves are each an array, so that scalars stay
/// scalars. Many are joined, so that they fill vectors; but the tangents stay apart from the rest, and so do
/// rows that only jumps change.
class StateParts {
 public:
  using Exprs = std::vector<Expr>;

  /// The last `tangent_rows` of the leaves' entries are tangents. `rates` has one for each leaf, or none.
  StateParts(const Exprs& leaves, int tangent_rows, const Exprs& rates = {});

  int count() const { return static_cast<int>(sizes_.size()); }
  int rows() const { return rows_; }
  /// How many of the parts are no tangents.
  int count_of_state() const { return of_state_; }

  /// Whether its rate is always zero, so that it needs no sums.
  bool is_still(int part) const { return still_[part]; }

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
  std::vector<bool> still_;
  int rows_, of_state_ = 0;
};

/// Whether a function of that cost is small enough to be written out for each stage. A call would have to
/// pass that many `entries` through memory.
inline bool is_worth_copying(std::size_t cost, std::size_t entries, const Tableau& method,
                             const LaneLayout& layout) {
  return cost <=
         300 / static_cast<std::size_t>(method.last) + 2 * entries / layout.entries_in_vector(Precision::f64);
}

/// The largest entry of some arrays. NaN wins.
Expr largest_entry(std::span<const Expr> arrays);

}  // namespace costate::detail
