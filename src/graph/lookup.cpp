#include "src/graph/lookup.hpp"

#include <map>
#include <numeric>

#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// A kernel takes no longer array anyway.
constexpr int longest_searched = 128;

Expr by_search(const Expr& array, const Expr& index) {
  return sum(select(one_hot(index, array.shape()), array, 0));
}

class Picker {
 public:
  Expr operator()(const Expr& array, const Expr& index) {
    if (const std::optional<double> value = constant_value(array)) return typed_like(*value, index);
    const std::pair key(id_of(array), id_of(index));
    if (!known_.contains(key)) known_.emplace(key, pick(array, index));
    return known_.at(key);
  }

 private:
  Expr pick(const Expr& array, const Expr& index) {
    if (array.size() == 1) return array;
    Graph& graph = *graph_of(array);
    const Node& node = node_of(array);
    if (array.size() <= longest_searched) return by_search(array, index);
    if (node.op == Op::reshape) return (*this)(operand(array, 0), index);
    if (node.op == Op::map && node.table->is_gather()) {
      Expr source = operand(array, 0);
      if (source.size() == 1) return source;
      const std::vector<int>& indices = node.table->indices;
      return (*this)(source, (*this)(graph.table({indices.begin(), indices.end()}, node.type), index));
    }
    if (is_elementwise(node.op)) {
      std::vector<Expr> entries;
      entries.reserve(node.operands.size());
      for (const Id from : node.operands) entries.push_back((*this)(graph.expr(from), index));
      return apply(node.op, entries);
    }
    if (node.per_lane) return by_search(array, index);
    return graph.add(
        {.op = Op::lookup, .type = node.type.with({}), .operands = {id_of(array), id_of(index)}});
  }

  std::map<std::pair<Id, Id>, Expr> known_;
};

}  // namespace

Expr one_hot(const Expr& index, Shape shape, std::size_t first) {
  std::vector<double> counting(shape.size());
  std::iota(counting.begin(), counting.end(), first);
  return graph_of(index)->table(std::move(counting), type_of(index).with(shape)) == index;
}

Expr entry_at(const Expr& array, const Expr& index) { return Picker()(array, index); }

std::vector<Expr> lookups_in(std::span<const Expr> exprs) {
  std::vector<Expr> lookups;
  if (exprs.empty()) return lookups;
  Graph& graph = *graph_of(exprs[0]);
  for (const Id id : graph.reachable(ids_of(exprs)))
    if (graph[id].op == Op::lookup) lookups.push_back(graph.expr(id));
  return lookups;
}

}  // namespace costate::detail
