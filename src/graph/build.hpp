// Makes nodes: checks their operands, and folds constants, zeros and needless steps away.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The number in every entry of a constant or a plain number.
std::optional<double> constant_value(const Expr& expr);
inline bool is_zero(const Expr& expr) { return constant_value(expr) == 0.0; }

/// `expr` itself, or for a plain number a constant with the graph and type of `like`.
Expr typed_like(const Expr& expr, const Expr& like);

/// "3 x 2"
std::string describe(Shape shape);

/// Throws unless the shape has between 1 and 2^31 - 1 entries.
void check_shape(std::string_view where, Shape shape);

/// An elementwise operation.
Expr apply(Op op, std::vector<Expr> operands);

/// d times a partial derivative; a zero d wins over NaN and infinity.
inline Expr scale(const Expr& d, const Expr& partial) { return apply(Op::scale, {d, partial}); }

/// The same value, with no derivative.
inline Expr detach(const Expr& a) { return apply(Op::detach, {a}); }

/// The product of a sparse matrix and the entries of `a`, as an array of the given shape.
Expr apply_map(const SparseMatrix& table, const Expr& a, Shape shape);

Expr move_to(const Expr& a, Place place, Memory memory);

/// A value of the host in the precision and place of a node.
inline Expr placed_like(const Expr& value, const Node& node) {
  return move_to(cast(value, node.type.precision), node.type.place, Memory::mapped);
}

/// The operation of `node` on other operands. Casts and transfers go to the precision and place of `type`.
Expr rebuild(const Node& node, Type type, const std::vector<Expr>& operands);

/// The operation of y on other operands.
Expr with_operands(const Expr& y, const std::vector<Expr>& operands);

/// Gets a node and its rewritten operands, and gives what stands for it; or nothing, to keep its operation.
using Rewriting = std::function<std::optional<Expr>(const Expr& y, const std::vector<Expr>& operands)>;
/// Applies the rule to each node that the expressions are computed from, operands first.
std::vector<Expr> rewrite(std::span<const Expr> exprs, const Rewriting& rule);

/// Copies expressions into `target`, with `leaf` giving what stands for each input and parameter and
/// `retype` the precision and place of the rest. Plain numbers stay as they are. The nodes `cuts`, which
/// ascend, count as leaves.
std::vector<Expr> copy_into(Graph& target, std::span<const Expr> exprs, const std::function<Expr(Id)>& leaf,
                            const std::function<Type(Type)>& retype, std::span<const Id> cuts = {});

/// The expressions with each of `leaves` replaced by the matching one of `values`.
std::vector<Expr> substitute(std::span<const Expr> exprs, std::span<const Expr> leaves,
                             std::span<const Expr> values);

/// `expr` in double on the host, where solvers and losses work.
inline Expr on_host(const Expr& expr) { return cast(move_to(expr, host, Memory::mapped), Precision::f64); }

/// The column and the row of a matrix, or of its transpose, that is their outer product.
std::optional<std::pair<Expr, Expr>> outer_factors(const Expr& matrix, bool transposed);

}  // namespace costate::detail
