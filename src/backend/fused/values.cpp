#include "src/backend/fused/values.hpp"

#include <algorithm>

#include "src/compile/schedule.hpp"

namespace costate::detail::fused {
namespace {

constexpr int most_formula_cost = 8, most_joined_parts = 4, deepest_formula_product = 8;

/// With fewer rows in all, one thread for each would leave most of a GPU idle. Only tiny layers can afford
/// that.
constexpr std::size_t least_rows_for_wide_layers = 8192;
constexpr int widest_tiny_layer = 16;

std::optional<DenseLayer> as_thread_layer(const Graph& graph, Id id, std::size_t lanes) {
  if (graph[id].op != Op::matmul) return std::nullopt;
  Id a = graph[id].operands[0], b = graph[id].operands[1];
  if (graph[a].per_lane == graph[b].per_lane) return std::nullopt;
  Gemm g = product_of(graph, id);
  if (graph[b].per_lane) {
    if (g.n > 1) return std::nullopt;
    g = g.transposed();
    std::swap(a, b);
  }
  const bool has_whole_rows = g.m == 1 || g.k == 1 || g.a.column == 1;
  const int widest = g.m * lanes >= least_rows_for_wide_layers ? widest_row : widest_tiny_layer;
  if (!has_whole_rows || std::max(g.k, g.n) > widest) return std::nullopt;
  return DenseLayer{a,       b,         static_cast<int>(g.m), static_cast<int>(g.k), static_cast<int>(g.n),
                    g.b.row, g.b.column};
}

bool is_costly(Op op) {
  return op == Op::divide || op == Op::pow || (op >= Op::sqrt && op <= Op::softplus && op != Op::tanh_slope);
}

}  // namespace

Values::Values(const Graph& graph, const std::vector<Binding>& given, Target target)
    : graph_(graph), target_(target), values_(graph.size()) {
  for (const auto& [id, at] : given) {
    values_[id] = {Value::given, at.parts};
    given_.push_back(id);
  }
}

Id Values::alias(Id id) const {
  for (;; id = graph_[id].operands[0]) {
    const Op op = graph_[id].op;
    if (values_[id].kind == Value::given || (op != Op::reshape && op != Op::transfer && !is_identity(op)))
      return id;
  }
}

Id Values::core(Id id) const {
  id = alias(id);
  return graph_[id].op == Op::finite && values_[id].kind != Value::given ? core(graph_[id].operands[0]) : id;
}

void Values::classify(std::span<const Id> roots) {
  values_.resize(graph_.size());
  order_ = graph_.reachable(roots, given_);
  std::erase_if(order_, [&](Id id) { return core(id) != id; });
  find_rows();
  for (const Id id : order_) {
    if (values_[id].kind != Value::given) classify(id);
  }
}

// The rows of a layer spread to all that is joined to it entry by entry.
void Values::find_rows() {
  std::multimap<Id, Id> joined;
  std::vector<std::pair<Id, int>> pending;
  for (const Id id : order_) {
    if (values_[id].kind == Value::given || !graph_[id].per_lane) continue;
    values_[id].layer = as_thread_layer(graph_, id, target_.lanes);
    if (values_[id].layer) {
      values_[id].rows = values_[id].layer->rows;
      pending.emplace_back(core(values_[id].layer->input), values_[id].rows);
    }
    for (const Id from : is_entrywise(graph_[id]) ? graph_[id].operands : std::vector<Id>()) {
      const Id other = core(from);
      if (values_[other].layer) pending.emplace_back(id, values_[other].rows);
      joined.emplace(id, other);
      joined.emplace(other, id);
    }
  }
  while (!pending.empty()) {
    const auto [id, rows] = pending.back();
    pending.pop_back();
    if (values_[id].rows != 0 || values_[id].kind == Value::given || !graph_[id].per_lane) continue;
    values_[id].rows = rows;
    for (auto [at, end] = joined.equal_range(id); at != end; ++at) pending.emplace_back(at->second, rows);
  }
  for (const Id id : order_) {
    if (values_[id].rows == 0) values_[id].rows = graph_[id].size();
  }
}

std::optional<Contraction> Values::contraction_of(Id id) const {
  const Node& node = graph_[id];
  if (node.op == Op::convolve ||
      (node.op == Op::matmul && product_of(graph_, id).k > deepest_formula_product))
    return product_contraction(graph_, id);
  if (node.op != Op::map || values_[id].copies || longest_row(*node.table) <= longest_short_row)
    return std::nullopt;
  const std::optional<AxisPattern> pattern = as_sums(*node.table);
  return pattern ? sum_contraction(graph_, node.operands[0], *pattern, false) : table_contraction(graph_, id);
}

int Values::cost_of(Id id) const {
  const Node& node = graph_[id];
  int operands = 0;
  for (const Id from : node.operands) operands += values_[core(from)].cost;
  if (node.op == Op::constant) return 0;
  if (node.op == Op::matmul) return static_cast<int>(product_of(graph_, id).k) * (operands + 1);
  if (node.op == Op::map) return values_[id].copies ? operands : longest_row(*node.table) * (operands + 1);
  return operands + (is_costly(node.op) ? most_formula_cost : 1);
}

void Values::classify(Id id) {
  const Node& node = graph_[id];
  Value& value = values_[id];
  if (node.op == Op::map) value.copies = as_copies(*node.table);
  if (node.op == Op::table) {
    value.kind = Value::given;
  } else if (node.op == Op::concat && std::ssize(node.operands) > most_joined_parts) {
    value.kind = Value::assembled;
  } else if (node.op == Op::external) {
    value.kind = Value::transformed;
  } else if (value.layer) {
    value.kind = Value::member;
  } else {
    value.contraction = contraction_of(id);
    if (value.contraction) {
      const bool is_long = value.contraction->depth.each >= 1 << 16;
      value.division.emplace(*value.contraction, target_.lanes, target_.processors,
                             is_long ? 256 : most_formula_cost);
      prepare_factors(*value.contraction, *value.division);
    }
    value.cost = value.division ? value.division->parts : cost_of(id);
    const bool follows_member =
        is_entrywise(node) && std::ranges::any_of(node.operands, [&](Id from) {
          return values_[core(from)].kind == Value::member && graph_[from].per_lane == node.per_lane;
        });
    if (!follows_member && value.cost <= most_formula_cost) return;
    value.kind = Value::member;
  }
  value.cost = 1;
}

void Values::prepare_factors(const Contraction& contraction, const Division& division) {
  const auto prepare = [&](const Factor& factor, Extent across) {
    if (factor.node < 0 || (!division.is_tiled && !factor.window)) return;
    Value& value = values_[core(factor.node)];
    const bool is_read_seldom = !factor.window && across.of(target_.lanes) <= 256;
    if (value.kind != Value::formula || value.cost <= (is_read_seldom ? 2 : 1)) return;
    value.kind = Value::member;
    value.cost = 1;
  };
  prepare(contraction.left, contraction.columns);
  prepare(contraction.right, contraction.rows);
}

}  // namespace costate::detail::fused
