#include "src/system/accuracy/root_margins.hpp"

#include <algorithm>
#include <map>

#include "src/graph/analysis/error_bounds.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// For each node, whether it is a difference that reads a state, apart from constant factors, kinks and
/// choices.
std::vector<bool> differences(const Graph& graph, std::span<const Expr> moving) {
  const std::vector<Degree> degree = degrees(graph, moving);
  const std::vector<bool> reads_state = graph.dependents(ids_of(moving.subspan(1))),
                          vanishes = vanishing(graph, moving.subspan(1)), is_opaque = reading_calls(graph);
  std::vector<bool> result(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!reads_state[id] || (is_opaque[id] && degree[id] != Degree::affine)) continue;
    const auto stands_still = [&](int index) { return degree[node.operands[index]] == Degree::constant; };
    const bool passes = node.op == Op::select || node.op == Op::negate || rearranges(node.op) ||
                        (is_elementwise(node.op) && info(node.op).smoothness == Smoothness::kink) ||
                        (node.op == Op::multiply && stands_still(0)) ||
                        ((node.op == Op::multiply || node.op == Op::divide) && stands_still(1));
    const auto values = std::span(node.operands).subspan(node.op == Op::select ? 1 : 0);
    result[id] = node.op == Op::subtract || (degree[id] == Degree::affine && !vanishes[id]) ||
                 (passes && std::ranges::any_of(values, [&](Id from) { return result[from]; }));
  }
  return result;
}

}  // namespace

std::vector<Expr> with_margins_under_roots(const std::vector<Expr>& exprs, std::span<const Expr> moving,
                                           double rtol, std::vector<Expr>* distances) {
  Graph& graph = *graph_of(moving[0]);
  const std::vector<bool> is_difference = differences(graph, moving);
  const auto is_root_of_difference = [&](Id id) {
    return is_root(graph, graph[id]) && is_difference[graph[id].operands[0]];
  };
  Exprs bases;
  for (const Id id : graph.reachable(ids_of(exprs))) {
    if (is_root_of_difference(id)) bases.push_back(operand(graph.expr(id), 0));
  }
  if (bases.empty()) return exprs;

  const std::vector<Id> states = ids_of(moving.subspan(1));
  const double share = std::clamp(100 * rtol, 1e-10, 1e-3);
  const Exprs bounds = error_bounds(
      bases, [&](Id id) { return std::ranges::binary_search(states, id) ? share * abs(graph.expr(id)) : 0; });
  std::map<Id, Expr> margins;
  for (std::size_t i = 0; i < bases.size(); ++i) margins[id_of(bases[i])] = detach(bounds[i]);
  return rewrite(exprs, [&](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
    if (!is_root_of_difference(id_of(y))) return std::nullopt;
    const Expr &u = operands[0], &margin = margins.at(id_of(operand(y, 0))), n = exponent_of(y);
    const Expr root = with_operands(y, operands), width = margin / 500, ratio = square(square(u / width));
    const Expr is_ahead = n > 0 && n < 1 && u > 0, fades = is_ahead && u < 1e4 * width;
    if (distances != nullptr) distances->push_back(select(is_ahead, u + width, 0));
    return select(u <= 0 && u >= -margin && n > 0, 0, select(fades, root * ratio / (1 + ratio), root));
  });
}

}  // namespace costate::detail
