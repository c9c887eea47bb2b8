#include "src/system/outline.hpp"

#include <algorithm>

#include "src/graph/build.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

std::vector<Expr> outline(const System& system, std::span<const Expr> exprs) {
  Graph& graph = *system.graph;
  const std::vector<bool> in_network = graph.dependents(ids_of(system.weights));
  // Unlike a constant, this 1 is not folded away, and so has its rounding error like the value it stands for.
  const Expr one = system.time == system.time;
  // Hidden layers are far larger than the state, and nothing in the outline reads them.
  std::vector<Id> products;
  for (const Id id : graph.reachable(ids_of(exprs))) {
    if (is_product(graph[id].op) && in_network[id]) products.push_back(id);
  }
  const std::vector<Id> needed = graph.reachable(ids_of(exprs), products);
  return rewrite(exprs, [&](const Expr& y, const std::vector<Expr>& operands) -> std::optional<Expr> {
    if (!std::ranges::binary_search(needed, id_of(y))) return y;
    const Node& node = node_of(y);
    const Type type{node.type.shape, node.type.precision, host};
    if (is_product(node.op) && in_network[id_of(y)]) return broadcast(cast(one, type.precision), type.shape);
    if (node.op == Op::parameter && (node.type.place != host || in_network[id_of(y)]))
      return graph.constant(in_network[id_of(y)] ? 0 : 1, type);
    if (node.op == Op::constant) return graph.constant(node.value, type);
    if (node.op == Op::table) return graph.table(node.table->values, type);
    return operands.empty() ? y : rebuild(node, type, operands);
  });
}

}  // namespace costate::detail
