#include "src/graph/graph.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace costate::detail {
namespace {

std::uint64_t bits(double value) { return std::bit_cast<std::uint64_t>(value); }

std::size_t mixed(std::size_t hash, std::size_t part) {
  return (std::rotl(hash, 23) ^ part) * 0x9E3779B97F4A7C15U;
}

std::size_t hash(const Node& node) {
  std::size_t result = 0;
  const auto mix = [&](auto part) { result = mixed(result, static_cast<std::size_t>(part)); };
  mix(node.op);
  mix(node.size());
  mix(bits(node.value));
  mix(node.symbol);
  mix(node.offset);
  for (const Id id : node.operands) mix(id);
  if (node.table) {
    for (const int start : node.table->starts) mix(start);
    for (const int index : node.table->indices) mix(index);
    for (const double value : node.table->values) mix(bits(value));
  }
  return result;
}

bool same(const Node& a, const Node& b) {
  return a.op == b.op && a.type == b.type && a.operands == b.operands && bits(a.value) == bits(b.value) &&
         a.symbol == b.symbol && a.offset == b.offset && a.transposed == b.transposed &&
         a.memory == b.memory && a.routine == b.routine && (a.table == b.table || *a.table == *b.table);
}

}  // namespace

Expr Graph::expr(Id id) { return Access::make(shared_from_this(), id); }

Expr Graph::add(Node node) {
  const std::size_t key = hash(node);
  for (auto [at, end] = by_hash_.equal_range(key); at != end; ++at) {
    if (same(nodes_[at->second], node)) return expr(at->second);
  }
  node.per_lane =
      node.op == Op::input || std::ranges::any_of(node.operands, [&](Id id) { return nodes_[id].per_lane; });
  nodes_.push_back(std::move(node));
  try {
    by_hash_.emplace(key, size() - 1);
  } catch (...) {
    nodes_.pop_back();
    throw;
  }
  return expr(size() - 1);
}

Expr Graph::constant(double value, Type type) {
  if (type.precision == Precision::f32) value = static_cast<float>(value);
  return add({.op = Op::constant, .type = type, .value = value});
}

Expr Graph::table(std::vector<double> values, Type type) {
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end())
    return constant(values[0], type);
  return add({.op = Op::table,
              .type = type,
              .table = std::make_shared<SparseMatrix>(SparseMatrix{0, {}, {}, std::move(values)})});
}

Expr Graph::input(Shape shape) { return add({.op = Op::input, .type = {shape}, .symbol = new_symbol()}); }

std::vector<Id> Graph::reachable(std::span<const Id> roots, std::span<const Id> cuts) const {
  std::vector<bool> needed(size()), cut(size());
  for (const Id id : roots) needed[id] = true;
  for (const Id id : cuts) cut[id] = true;
  std::vector<Id> result;
  for (Id id = size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    result.push_back(id);
    if (cut[id]) continue;
    for (const Id from : nodes_[id].operands) needed[from] = true;
  }
  std::ranges::reverse(result);
  return result;
}

std::vector<bool> Graph::dependents(std::span<const Id> sources) const {
  std::vector<bool> result(size());
  for (const Id id : sources) result[id] = true;
  for (Id id = 0; id < size(); ++id) {
    if (std::ranges::any_of(nodes_[id].operands, [&](Id from) -> bool { return result[from]; }))
      result[id] = true;
  }
  return result;
}

std::size_t structure_hash(std::span<const Expr> exprs) {
  std::unordered_map<Id, std::size_t> hashes;
  std::size_t result = 0;
  const std::vector<Id> roots = ids_of(exprs);
  const auto in_graph = std::ranges::find_if(exprs, graph_of);
  for (const Id id : roots.empty() ? roots : graph_of(*in_graph)->reachable(roots)) {
    Node node = (*graph_of(*in_graph))[id];
    const std::vector<Id> operands = std::exchange(node.operands, {});
    std::size_t own = mixed(hash(node), static_cast<std::size_t>(node.type.precision));
    for (const Id operand : operands) own = mixed(own, hashes[operand]);
    hashes[id] = own;
  }
  for (const Expr& expr : exprs)
    result = mixed(result, graph_of(expr) != nullptr ? hashes[id_of(expr)] : bits(Access::number(expr)));
  return result;
}

std::vector<Id> ids_of(std::span<const Expr> exprs) {
  std::vector<Id> ids;
  for (const Expr& expr : exprs) {
    if (graph_of(expr) != nullptr) ids.push_back(id_of(expr));
  }
  return ids;
}

}  // namespace costate::detail
