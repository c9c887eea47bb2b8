#include "src/backend/llvm/lane_layout.hpp"

#include "src/base/isa.hpp"
#include "src/compile/schedule.hpp"

namespace costate::detail {

namespace {

/// More directions than this are taken in several calls.
constexpr int most_directions_at_once = 16;

constexpr std::size_t most_node_cost = 600;

}  // namespace

LaneLayout LaneLayout::of(bool side_by_side, int directions) {
  const int doubles = vector_bytes() / static_cast<int>(sizeof(double));
  if (side_by_side) return {Kind::members, directions, doubles};
  if (directions == 1) return {Kind::one_lane, 1, 1};
  return {Kind::directions, directions, directions <= most_directions_at_once ? directions : doubles};
}

int LaneLayout::entries_in_vector(Precision precision) const {
  return kind == Kind::one_lane ? vector_bytes() / static_cast<int>(bytes_of(precision)) : 1;
}

std::optional<std::size_t> LaneLayout::cost_of(const Graph& graph, Id id) const {
  const Node& node = graph[id];
  if (node.type.place != host) return std::nullopt;
  if (node.op == Op::input || is_view(node)) return 0;
  const std::size_t together = entries_in_vector(node.type.precision);
  const auto vectors = [&](std::size_t entries) { return (entries + together - 1) / together; };
  if (node.op == Op::call) return vectors(node.size() + graph[node.operands[0]].size());
  if (node.size() > most_listed_entries()) return std::nullopt;
  if (node.op == Op::concat) return 0;

  std::size_t cost = vectors(node.size());
  if (node.op == Op::matmul) {
    cost = vectors(multiplications(graph, node));
  } else if (node.size() > most_entries() ||
             !(is_elementwise(node.op) || node.op == Op::cast || node.op == Op::map)) {
    return std::nullopt;
  } else if (node.op == Op::map) {
    if (graph[node.operands[0]].size() > most_listed_entries()) return std::nullopt;
    cost = node.table->is_gather() ? cost : node.table->indices.size();
  }
  return cost <= most_node_cost ? std::optional(cost) : std::nullopt;
}

std::optional<std::size_t> LaneLayout::cost_of(std::span<const Expr> values) const {
  std::size_t total = 0;
  for (const Id id : values.empty() ? std::vector<Id>() : graph_of(values[0])->reachable(ids_of(values))) {
    const Graph& graph = *graph_of(values[0]);
    if (!graph[id].per_lane) continue;
    const std::optional<std::size_t> cost = cost_of(graph, id);
    if (!cost) return std::nullopt;
    total += *cost;
  }
  return total;
}

}  // namespace costate::detail
