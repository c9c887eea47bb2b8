// What the form of an expression says about its values, whatever the parameters are. Each function answers
// for all nodes of a graph in one pass, so asking about thousands of expressions costs no more than about
// one.
#pragma once

#include <span>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

enum class Degree : unsigned char { constant, affine, nonlinear };

/// How each node depends on the leaves `variables`.
std::vector<Degree> degrees(const Graph& graph, std::span<const Expr> variables);

/// Whether each node, or a part of it, is zero when all of the leaves `variables` are.
std::vector<bool> vanishing(const Graph& graph, std::span<const Expr> variables);

/// Whether each node is computed from an external call, or from another operation that is opaque.
std::vector<bool> reading_calls(const Graph& graph);

/// Reshapes, sparse maps, concatenations, casts and transfers, which are linear in their operands.
inline bool rearranges(Op op) { return op >= Op::reshape && op <= Op::transfer; }

inline bool is_comparison(Op op) { return op >= Op::less && op <= Op::not_equal; }

/// Whether the node is a power with a constant whole exponent.
bool is_whole_power(const Graph& graph, const Node& node);

/// Whether the node is a square root, or a power that is not known to be whole.
bool is_root(const Graph& graph, const Node& node);

/// Whether the node is NaN where its first operand is negative, as roots and logarithms are.
bool needs_positive(const Graph& graph, const Node& node);

/// Of a power or a square root.
inline Expr exponent_of(const Expr& y) { return node_of(y).op == Op::pow ? operand(y, 1) : 0.5; }

}  // namespace costate::detail
