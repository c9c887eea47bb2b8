#include "src/graph/rewrites/plain_arithmetic.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// Whether the operation can make a value that is not finite out of moderate ones.
bool can_diverge(Op op) {
  using enum Op;
  constexpr std::array harmless{copy,       detach, negate,    add,   subtract,   multiply, scale,    damp,
                                square,     sin,    cos,       tanh,  tanh_slope, sigmoid,  softplus, finite,
                                abs,        relu,   min,       max,   select,     sign,     floor,    less,
                                less_equal, equal,  not_equal, input, parameter,  constant, table,    reshape,
                                map,        concat, matmul,    cast};
  return std::ranges::count(harmless, op) == 0;
}

/// What follows for each node from the rates being finite.
class Finiteness {
 public:
  Finiteness(const Graph& graph, std::span<const Expr> exprs, std::span<const Expr> rates)
      : finite_(graph.size()), nonzero_(graph.size()) {
    for (const Expr& rate : rates) finite_[id_of(rate)] = true;
    const std::vector<Id> of_rates = graph.reachable(ids_of(rates));
    for (auto id = of_rates.rbegin(); id != of_rates.rend(); ++id) {
      if (finite_[*id]) pass_to_operands(graph[*id]);
    }
    for (const Id id : graph.reachable(ids_of(exprs)))
      finite_[id] = finite_[id] || follows_from_operands(graph, graph[id]);
  }

  bool operator[](Id id) const { return finite_[id]; }

 private:
  void pass_to_operands(const Node& node) {
    using enum Op;
    if (node.op == divide) {
      finite_[node.operands[0]] = nonzero_[node.operands[1]] = true;
    } else if (std::ranges::count(std::array{negate, add, subtract, multiply, square, reshape, concat},
                                  node.op) > 0) {
      for (const Id from : node.operands) finite_[from] = true;
    }
  }

  bool follows_from_operands(const Graph& graph, const Node& node) const {
    if (node.op == Op::constant) return std::isfinite(node.value);
    if (node.op == Op::table)
      return std::ranges::all_of(node.table->values, [](double value) { return std::isfinite(value); });
    if (!std::ranges::all_of(node.operands, [&](Id from) -> bool { return finite_[from]; })) return false;
    if (node.op != Op::divide) return !can_diverge(node.op);
    const Node& divisor = graph[node.operands[1]];
    return nonzero_[node.operands[1]] || (divisor.op == Op::constant && divisor.value != 0);
  }

  std::vector<bool> finite_, nonzero_;
};

/// A last digit may decide a comparison or a floor, so what those read stays as it is written.
std::vector<Id> read_by_jumps(const Graph& graph, std::span<const Expr> exprs) {
  std::vector<Id> jumps = graph.reachable(ids_of(exprs));
  std::erase_if(jumps, [&](Id id) {
    return !is_elementwise(graph[id].op) || info(graph[id].op).smoothness != Smoothness::jump;
  });
  return graph.reachable(jumps);
}

}  // namespace

std::vector<Expr> with_plain_arithmetic(std::span<const Expr> exprs, std::span<const Expr> rates,
                                        std::span<const Expr> moving) {
  const Graph& graph = *graph_of(exprs[0]);
  const Finiteness is_finite(graph, exprs, rates);
  const std::vector<bool> moves = graph.dependents(ids_of(moving));
  const std::vector<Id> exact = read_by_jumps(graph, exprs);
  return rewrite(exprs, [&](const Expr& y, const std::vector<Expr>& operands) -> std::optional<Expr> {
    const Op op = node_of(y).op;
    if (operands.size() != 2 || std::ranges::binary_search(exact, id_of(y))) return std::nullopt;
    const Id a = node_of(y).operands[0], b = node_of(y).operands[1];
    if (op == Op::divide && moves[a] && !moves[b]) return operands[0] * (1 / operands[1]);
    if (is_finite[b] && (op == Op::scale || (op == Op::damp && is_finite[a])))
      return operands[0] * operands[1];
    if (is_finite[b] && op == Op::tanh_slope) return operands[0] * (1 - square(operands[1]));
    return std::nullopt;
  });
}

}  // namespace costate::detail
