#include "src/system/stiff_terms.hpp"

#include <algorithm>

#include "src/graph/build.hpp"

namespace costate::detail {

std::vector<Expr> stiff_terms(std::span<const Expr> rates, std::span<const Expr> weights) {
  const Graph& graph = *graph_of(rates[0]);
  std::vector<Id> marked = graph.reachable(ids_of(rates));
  std::erase_if(marked, [&](Id id) { return graph[id].op != Op::stiff; });
  const std::vector<Id> kept = graph.reachable(marked);
  const std::vector<bool> in_network = graph.dependents(ids_of(weights));
  const auto is_weight = [&](Id id) { return in_network[id] && !graph[id].per_lane; };
  return rewrite(rates, [&](const Expr& y, const std::vector<Expr>& /*operands*/) -> std::optional<Expr> {
    const Node& node = node_of(y);
    const bool is_layer =
        is_product(node.op) && node.per_lane && std::ranges::any_of(node.operands, is_weight);
    if (node.op == Op::nonstiff || (is_layer && !std::ranges::binary_search(kept, id_of(y))))
      return detach(y);
    return std::nullopt;
  });
}

}  // namespace costate::detail
