#include "src/graph/analysis/inner_layers.hpp"

#include <algorithm>
#include <array>
#include <optional>

namespace costate::detail {
namespace {

class Search {
 public:
  Search(const Expr& function, std::span<const Expr> inputs)
      : graph_(*graph_of(function)), inputs_(ids_of(inputs)), moves_(graph_.dependents(inputs_)) {
    order_ = graph_.reachable(std::array{id_of(function)}, inputs_);
    std::erase_if(order_, [&](Id id) { return !moves_[id]; });
  }

  std::vector<InnerLayer> run() {
    std::vector<InnerLayer> layers;
    for (const Id id : order_) {
      const Node& node = graph_[id];
      if (node.op != Op::matmul) continue;
      const bool matrix_is_first = !moves_[node.operands[0]];
      const Id matrix = node.operands[matrix_is_first ? 0 : 1],
               vector = node.operands[matrix_is_first ? 1 : 0];
      if (moves_[matrix] || graph_[matrix].per_lane ||
          (matrix_is_first ? node.type.shape.columns : node.type.shape.rows) != 1)
        continue;
      const std::optional<Id> before = only_source_of(vector), after = only_exit_of(id);
      if (!before || !after) continue;
      layers.push_back({graph_.expr(*before), graph_.expr(vector), graph_.expr(matrix), graph_.expr(id),
                        graph_.expr(*after), matrix_is_first ? !node.transposed.a : node.transposed.b});
    }
    return layers;
  }

 private:
  bool is_entrywise(Id id) const {
    return (is_elementwise(graph_[id].op) || graph_[id].op == Op::reshape) &&
           std::ranges::find(inputs_, id) == inputs_.end();
  }

  static std::optional<Id> only(const std::set<Id>& nodes) {
    return nodes.size() == 1 ? std::optional(*nodes.begin()) : std::nullopt;
  }

  std::optional<Id> only_source_of(Id last) const {
    std::set<Id> sources;
    for (std::set<Id> pending{last}; !pending.empty();) {
      const Id id = pending.extract(std::prev(pending.end())).value();
      if (!is_entrywise(id)) {
        sources.insert(id);
        continue;
      }
      for (const Id from : graph_[id].operands) {
        if (moves_[from]) pending.insert(from);
      }
    }
    return only(sources);
  }

  std::optional<Id> only_exit_of(Id first) const {
    std::set<Id> inside{first}, exits;
    const auto keeps_inside = [&](Id from) { return !moves_[from] || inside.contains(from); };
    for (auto id = std::ranges::upper_bound(order_, first); id != order_.end(); ++id) {
      const std::vector<Id>& operands = graph_[*id].operands;
      if (is_entrywise(*id) && std::ranges::all_of(operands, keeps_inside)) {
        inside.insert(*id);
        continue;
      }
      for (const Id from : operands) {
        if (inside.contains(from)) exits.insert(from);
      }
    }
    if (inside.contains(order_.back())) exits.insert(order_.back());
    return only(exits);
  }

  Graph& graph_;
  const std::vector<Id> inputs_;
  const std::vector<bool> moves_;
  std::vector<Id> order_;  // The nodes of the function that move.
};

}  // namespace

std::vector<InnerLayer> inner_layers(const Expr& function, std::span<const Expr> inputs) {
  return Search(function, inputs).run();
}

}  // namespace costate::detail
