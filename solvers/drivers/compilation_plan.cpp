#include "solvers/drivers/compilation_plan.hpp"

#include <algorithm>

#include "src/backend/llvm/lane_layout.hpp"
#include "src/backend/llvm/machine_code.hpp"

namespace costate::detail {

namespace {

// These are costs of one right-hand side, in the instructions of LaneLayout::cost_of.

/// Compiling more would take several seconds.
constexpr std::size_t most_compiled_cost = 60000;

/// A network that costs more in lanes is faster for one member at a time, which fills the vectors with its
/// layers, unless there are enough members for matrix products. One that costs more even alone is always
/// faster as products of all members.
constexpr std::size_t most_network_cost_in_lanes = 150, most_network_cost_alone = 1000;
constexpr int fewest_lanes_for_products = 12, lanes_for_products = 64;

/// Beyond this a member is so much work that a few of them are worth a thread.
constexpr std::size_t most_cheap_cost = 1000;

/// With 64 lanes, the rows of a matrix would compete for the same few sets of the cache.
constexpr int cheap_lanes = 56, costly_lanes = 16;

}  // namespace

CompilationPlan plan_compilation(const System& system, const Options& options) {
  const Graph& graph = *system.graph;
  const std::vector<Id> nodes = graph.reachable(ids_of(system.residual));
  if (!(options.compile || is_on_cpu(options.ensemble)) || nodes.size() > most_compiled_cost) return {};
  if (const std::string& obstacle = obstacle_to_compiling(); !obstacle.empty())
    return {.note = "interpreted, because " + obstacle};

  const std::optional<std::size_t> alone = LaneLayout::of(false, 1).cost_of(system.residual),
                                   in_lanes = LaneLayout::of(true, 1).cost_of(system.residual);
  const bool has_network =
      std::ranges::any_of(nodes, [&](Id id) { return graph[id].per_lane && is_product(graph[id].op); });
  // A large network's time is in its products, which are the library's either way.
  if (!alone) return {.compiles = !has_network || system.devices.size() > 1};
  int lanes = 1, fewest = 2;
  if (in_lanes && (!has_network || *in_lanes <= most_network_cost_in_lanes)) {
    lanes = *in_lanes <= most_cheap_cost ? cheap_lanes : costly_lanes;
  } else if (has_network && *alone > most_network_cost_alone) {
    lanes = INT_MAX;
  } else if (has_network) {
    lanes = lanes_for_products;
    fewest = fewest_lanes_for_products;
  }
  return {true, true, system.stepping.is_runge_kutta() ? lanes : 1, fewest};
}

}  // namespace costate::detail
