#include "src/graph/analysis/structure.hpp"

#include <algorithm>
#include <cmath>

namespace costate::detail {
namespace {

Degree degree_of(const Node& node, const std::vector<Degree>& known) {
  Degree highest = Degree::constant;
  for (const Id from : node.operands) highest = std::max(highest, known[from]);
  if (highest == Degree::constant || rearranges(node.op) || is_identity(node.op)) return highest;
  const auto is_constant = [&](int index) { return known[node.operands[index]] == Degree::constant; };
  switch (node.op) {
    case Op::negate:
    case Op::add:
    case Op::subtract: return highest;
    case Op::multiply:
    case Op::scale:
    case Op::damp:
    case Op::matmul:
    case Op::convolve: return is_constant(0) || is_constant(1) ? highest : Degree::nonlinear;
    case Op::divide: return is_constant(1) ? highest : Degree::nonlinear;
    case Op::select: return is_constant(0) ? highest : Degree::nonlinear;
    default: return Degree::nonlinear;
  }
}

bool vanishes(const Graph& graph, const Node& node, const std::vector<bool>& known) {
  const auto is_known = [&](Id id) -> bool { return known[id]; };
  const auto at = [&](int index) { return is_known(node.operands[index]); };
  const auto is_zero = [&](int index) {
    const Node& from = graph[node.operands[index]];
    return at(index) || (from.op == Op::constant && from.value == 0);
  };
  if (rearranges(node.op) || is_identity(node.op)) return std::ranges::any_of(node.operands, is_known);
  switch (node.op) {
    case Op::add:
    case Op::subtract:
    case Op::hypot:
    case Op::min:
    case Op::max: return is_zero(0) && is_zero(1);
    case Op::multiply:
    case Op::scale:
    case Op::damp:
    case Op::matmul:
    case Op::convolve: return at(0) || at(1);
    case Op::select: return at(1) || at(2);
    case Op::negate:
    case Op::divide:
    case Op::pow:
    case Op::square:
    case Op::sqrt:
    case Op::expm1:
    case Op::elu:
    case Op::log1p:
    case Op::sin:
    case Op::tan:
    case Op::atan:
    case Op::sinh:
    case Op::tanh:
    case Op::tanh_slope:
    case Op::asinh:
    case Op::erf:
    case Op::abs:
    case Op::relu: return at(0);
    default: return false;
  }
}

}  // namespace

std::vector<Degree> degrees(const Graph& graph, std::span<const Expr> variables) {
  std::vector<Degree> result(graph.size(), Degree::constant);
  for (const Id id : ids_of(variables)) result[id] = Degree::affine;
  for (Id id = 0; id < graph.size(); ++id) {
    if (!graph[id].operands.empty()) result[id] = degree_of(graph[id], result);
  }
  return result;
}

std::vector<bool> vanishing(const Graph& graph, std::span<const Expr> variables) {
  std::vector<bool> result(graph.size());
  for (const Id id : ids_of(variables)) result[id] = true;
  for (Id id = 0; id < graph.size(); ++id) {
    if (!graph[id].operands.empty()) result[id] = vanishes(graph, graph[id], result);
  }
  return result;
}

std::vector<bool> reading_calls(const Graph& graph) {
  std::vector<Id> calls;
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_opaque(graph[id].op)) calls.push_back(id);
  }
  return graph.dependents(calls);
}

bool is_whole_power(const Graph& graph, const Node& node) {
  if (node.op != Op::pow) return false;
  const Node& exponent = graph[node.operands[1]];
  return exponent.op == Op::constant && exponent.value == std::floor(exponent.value);
}

bool is_root(const Graph& graph, const Node& node) {
  return node.op == Op::sqrt || (node.op == Op::pow && !is_whole_power(graph, node));
}

bool needs_positive(const Graph& graph, const Node& node) {
  return node.op == Op::log || is_root(graph, node);
}

}  // namespace costate::detail
