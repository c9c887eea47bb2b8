#include "src/system/computed_weights.hpp"

#include <set>

#include "src/graph/build.hpp"

namespace costate::detail {

std::vector<Expr> computed_weights_of(const System& system) {
  constexpr int least_entries = 64;
  Graph& graph = *system.graph;
  std::vector<Id> leaves;
  leaves.reserve(system.trainable.size());
  for (const System::Trainable& parameter : system.trainable) leaves.push_back(id_of(parameter.leaf));
  const std::vector<bool> is_trained = graph.dependents(leaves);

  std::set<Id> found;
  for (const Id id : graph.reachable(ids_of(joined(system.rhs, system.residual)))) {
    if (!graph[id].per_lane || !is_product(graph[id].op)) continue;
    for (const Id from : graph[id].operands) {
      const Node& factor = graph[from];
      if (is_trained[from] && !factor.per_lane && factor.op != Op::parameter &&
          factor.size() >= least_entries)
        found.insert(from);
    }
  }
  std::vector<Expr> weights;
  weights.reserve(found.size());
  for (const Id id : found) weights.push_back(graph.expr(id));
  return weights;
}

ComputedWeightsPullback::ComputedWeightsPullback(const System& system) {
  std::vector<Expr> cotangents;
  for (const Expr& weights : system.computed_weights) {
    sums.push_back(system.graph->input(weights.shape()));
    cotangents.push_back(placed_like(sums.back(), node_of(weights)));
  }
  gradients = system.parameter_cotangents(system.computed_weights, cotangents);
}

}  // namespace costate::detail
