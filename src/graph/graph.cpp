#include "src/graph/graph.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "src/base/guest.hpp"
#include "src/device/windows.hpp"
#include "src/graph/root.hpp"
#include "src/graph/size_limit.hpp"

namespace costate::detail {
namespace {

std::uint64_t bits(double value) { return std::bit_cast<std::uint64_t>(value); }

std::size_t mixed(std::size_t hash, std::size_t part) {
  return (std::rotl(hash, 23) ^ part) * 0x9E3779B97F4A7C15U;
}

std::size_t hash(const SparseMatrix* table) {
  std::size_t result = 0;
  if (table == nullptr) return result;
  for (const int start : table->starts) result = mixed(result, start);
  for (const int index : table->indices) result = mixed(result, index);
  for (const double value : table->values) result = mixed(result, bits(value));
  return result;
}

std::size_t hash(const Node& node, std::size_t table_hash) {
  std::size_t result = 0;
  const auto mix = [&](auto part) { result = mixed(result, static_cast<std::size_t>(part)); };
  mix(node.op);
  mix(node.size());
  mix(bits(node.value));
  mix(node.symbol);
  mix(node.offset);
  for (const Id id : node.operands) mix(id);
  if (node.root) mix(structure_hash({&node.root->residual, 1}));
  if (node.convolution) {
    mix(node.convolution->windows.periodic);
    for (const Axis& axis : node.convolution->windows.axes) {
      for (const int part : {axis.extent, axis.size, axis.stride, axis.dilation, axis.padding}) mix(part);
    }
  }
  return mixed(result, table_hash);
}

std::size_t hash(const Node& node) { return hash(node, hash(node.table.get())); }

bool same(const Node& a, const Node& b) {
  return a.op == b.op && a.type == b.type && a.operands == b.operands && bits(a.value) == bits(b.value) &&
         a.symbol == b.symbol && a.offset == b.offset && a.transposed == b.transposed &&
         a.memory == b.memory && a.routine == b.routine && a.callee == b.callee && a.pattern == b.pattern &&
         a.root == b.root && (a.table == b.table || *a.table == *b.table) &&
         (a.convolution == b.convolution || *a.convolution == *b.convolution);
}

}  // namespace

Expr Graph::expr(Id id) {
  if (id < first_recent_) return Access::make(shared_from_this(), id);
  std::shared_ptr<std::shared_ptr<Graph>> owner = recent_owner_.lock();
  if (!owner) recent_owner_ = owner = std::make_shared<std::shared_ptr<Graph>>(shared_from_this());
  return Access::make({owner, this}, id);
}

std::shared_ptr<Graph> Graph::clone() const {
  auto copy = std::make_shared<Graph>();
  copy->nodes_ = nodes_;
  copy->by_hash_ = by_hash_;
  copy->symbols_ = symbols_;
  copy->network_calls = network_calls;
  return copy;
}

void Graph::begin_recent_nodes() {
  // A model knows its parameters by their symbols, and holds no expression for them.
  const auto is_parameter = [](const Node& node) { return node.op == Op::parameter; };
  if (first_recent_ < size() && recent_owner_.expired() &&
      std::none_of(nodes_.begin() + first_recent_, nodes_.end(), is_parameter)) {
    for (; size() > first_recent_; nodes_.pop_back()) {
      const auto [first, end] = by_hash_.equal_range(hash(nodes_.back()));
      by_hash_.erase(std::find_if(first, end, [&](const auto& entry) { return entry.second == size() - 1; }));
    }
    std::erase_if(network_calls, [&](const NetworkCall& call) { return call.output >= size(); });
  }
  std::erase_if(long_tables_, [](const auto& entry) { return entry.second.expired(); });
  first_recent_ = size();
  recent_owner_.reset();
  is_used_ = false;
}

Expr Graph::add(Node node) {
  const SoleUse use(user_, "Model");
  if (is_used_) begin_recent_nodes();
  SizeLimit::spend(node.size() + 100.0);  // A node itself takes the room of many entries.
  const std::size_t table_hash = hash(node.table.get()), key = hash(node, table_hash);
  // A derivative repeats the tables of its function, so equal long ones are stored once.
  if (node.table && node.table->indices.size() + node.table->values.size() > 1000) {
    std::weak_ptr<const SparseMatrix>& known = long_tables_[table_hash];
    if (const auto table = known.lock(); table && *table == *node.table) node.table = table;
    known = node.table;
  }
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

std::size_t multiplications(const Graph& graph, const Node& product) {
  if (const Convolution* c = product.convolution.get()) return c->window_entries() * (c->outputs / c->groups);
  return static_cast<std::size_t>(graph[product.operands[0]].size()) * product.type.shape.columns;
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
