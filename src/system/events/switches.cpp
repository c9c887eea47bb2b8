#include "src/system/events/switches.hpp"

#include <algorithm>
#include <cmath>

#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/system/conventions.hpp"

namespace costate::detail {
namespace {

/// For each node, whether the values pass through it. The condition of a `select` is not one.
std::vector<bool> on_value_path(const Graph& graph, const std::vector<Expr>& values) {
  std::vector<bool> used(graph.size());
  for (const Id id : ids_of(values)) used[id] = true;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    for (std::size_t i = node.op == Op::select ? 1 : 0; used[id] && i < node.operands.size(); ++i)
      used[node.operands[i]] = true;
  }
  return used;
}

/// It is NaN for some finite operands.
bool has_own_domain(const Graph& graph, const Node& node) {
  return needs_positive(graph, node) || node.op == Op::log1p || is_external(node.op);
}

Smoothness smoothness_of(const Node& node) {
  return is_elementwise(node.op) ? info(node.op).smoothness : Smoothness::smooth;
}

/// Whether `factor` is the square or the magnitude of `value`.
bool is_even_in(const Expr& factor, const Expr& value) {
  const Node& node = node_of(factor);
  return (node.op == Op::square || node.op == Op::abs || node.op == Op::multiply) &&
         std::ranges::count(node.operands, id_of(value)) == std::ssize(node.operands);
}

}  // namespace

Expr without_odd_power(const Expr& value) {
  const Node& node = node_of(value);
  if (node.op == Op::negate) return -without_odd_power(operand(value, 0));
  if (node.op == Op::pow && std::fmod(constant_value(operand(value, 1)).value_or(0), 2) == 1)
    return without_odd_power(operand(value, 0));
  for (int i = 0; node.op == Op::multiply && i < 2; ++i) {
    if (is_even_in(operand(value, i), operand(value, 1 - i))) return without_odd_power(operand(value, 1 - i));
  }
  return value;
}

std::vector<Expr> Switches::freeze_jumps(const std::vector<Expr>& exprs) {
  std::vector<Value> values(graph_.size());
  for (const Expr& leaf : moving_) values[id_of(leaf)].moves = true;
  for (const Id id : graph_.reachable(ids_of(exprs))) {
    std::vector<Value> operands;
    for (const Id from : graph_[id].operands) operands.push_back(values[from]);
    values[id] = operands.empty() ? Value{graph_.expr(id), graph_.expr(id), values[id].moves}
                                  : freeze_node(id, operands);
  }
  std::vector<Expr> result;
  for (const Id id : ids_of(exprs)) result.push_back(values[id].frozen);
  return result;
}

Switches::Value Switches::freeze_node(Id id, const std::vector<Value>& operands) {
  const Node& node = graph_[id];
  Value value{graph_.expr(id), graph_.expr(id), std::ranges::any_of(operands, &Value::moves)};
  value.has_domain = value.moves && (has_own_domain(graph_, node) || node.op == Op::divide ||
                                     std::ranges::any_of(operands, &Value::has_domain));
  if (value.moves && smoothness_of(node) == Smoothness::jump) {
    const Expr zero = typed_like(0, value.written);
    const Value second = operands.size() > 1 ? operands[1] : Value{zero, zero};
    return {value.written, placed_like(freeze_jump(node.op, operands[0], second), node)};
  }

  std::vector<Expr> frozen(operands.size());
  std::ranges::transform(operands, frozen.begin(), &Value::frozen);
  value.frozen = with_operands(value.written, frozen);
  if (node.op == Op::select && !same(frozen[0], operands[0].written) && value.has_domain) {
    // A stage beyond the switch may lie where the step's own side is not defined.
    frozen[0] = select(value.frozen - value.frozen == 0, frozen[0], operands[0].written);
    value.frozen = rebuild(node, node.type, frozen);
  }
  return value;
}

std::vector<Expr> Switches::freeze_kinks(const std::vector<Expr>& rates, std::span<const Expr> weights,
                                         bool all) {
  const std::vector<bool> used = on_value_path(graph_, rates), moves = graph_.dependents(ids_of(moving_));
  const std::vector<bool> stays_loose = graph_.dependents(
      ids_of(joined({moving_.begin() + 1, moving_.end()}, {weights.begin(), weights.end()})));
  return rewrite(rates, [&](const Expr& y, const std::vector<Expr>& operands) -> std::optional<Expr> {
    const Node& node = node_of(y);
    const Id id = id_of(y);
    // A kink often keeps a value inside a domain, as in sqrt(max(x, 0)). Where a stage beyond it would leave
    // that, or nothing is known of it, the value stays as it was written. The steps still end at the kink.
    if (!used[id] || !moves[id] || (is_external(node.op) && !all)) return y;
    if (is_external(node.op) && !same(operands[0], operand(y, 0))) {
      // The rate of a tangent must still take its side from the switch.
      std::vector<Expr> as_written = operands;
      as_written[0] = detach(operand(y, 0)) + (operands[0] - detach(operands[0]));
      return with_operands(y, as_written);
    }
    if (has_own_domain(graph_, node) && !same(operands[0], operand(y, 0))) {
      std::vector<Expr> inside = operands;
      inside[0] = select(operands[0] > (node.op == Op::log1p ? -1 : 0), operands[0], operand(y, 0));
      return with_operands(y, inside);
    }
    if (smoothness_of(node) != Smoothness::kink) return std::nullopt;
    if (all || node.size() == 1 || !stays_loose[id]) return freeze_kink(y, operands);
    loose_kinks.push_back(operands.size() == 1 ? operands[0] : operands[0] - operands[1]);
    return std::nullopt;
  });
}

Expr Switches::freeze_kink(const Expr& y, const std::vector<Expr>& operands) {
  const Node& node = node_of(y);
  const Expr zero = typed_like(0, y);
  const Value a{operand(y, 0), operands[0]};
  const Value b = operands.size() > 1 ? Value{operand(y, 1), operands[1]} : Value{zero, zero};
  const Expr side = placed_like(node.op == Op::max ? less(a, b, true) : less(b, a, true), node);
  if (node.op == Op::min || node.op == Op::max) return apply(Op::select, {side, b.frozen, a.frozen});
  return apply(Op::select, {side, a.frozen, node.op == Op::abs ? -a.frozen : zero});
}

// All comparisons are made of one, so that a < b and a >= b are the same switch.
Expr Switches::freeze_jump(Op op, const Value& a, const Value& b) {
  if (op == Op::floor) return whole_part(a);
  if (op == Op::less) return less(a, b);
  const Expr above = less(b, a);
  if (op == Op::less_equal) return 1 - above;
  const Expr below = less(a, b);
  return op == Op::sign ? above - below : op == Op::equal ? 1 - max(above, below) : max(above, below);
}

Expr Switches::less(const Value& a, const Value& b, bool is_kink) {
  const Expr jump = a.frozen < b.frozen;
  if (sides_.contains(id_of(jump))) return sides_[id_of(jump)];
  const Expr side = graph_.input(jump.shape()), gap = on_host(without_odd_power(b.frozen - a.frozen));
  return add({.side = side,
              .actual = on_host(a.written < b.written),
              .watched = gap,
              .margin = (2 * detach(side) - 1) * gap,
              .guard = {},
              .next = 1 - side,
              .level = 0,
              .below = 0,
              .is_kink = is_kink},
             jump);
}

Expr Switches::whole_part(const Value& a) {
  const Expr jump = floor(a.frozen);
  if (sides_.contains(id_of(jump))) return sides_[id_of(jump)];
  const Expr side = graph_.input(jump.shape()), x = on_host(a.frozen), part = x - detach(side);
  return add({.side = side,
              .actual = on_host(floor(a.written)),
              .watched = x,
              // Each distance is taken from its own level, so that both sides of a level round alike.
              .margin = min(part, detach(side) + 1 - x),
              .guard = {},
              .next = select(part < 0.5, min(side - 1, floor(x)), max(side + 1, floor(x))),
              .level = floor(x),
              .below = floor(x) - 1},
             jump);
}

Expr Switches::add(Switch own, const Expr& jump) {
  own.guard = select(own.margin == 0, select(on_host(jump) == own.side, tiny_guard, -tiny_guard), own.margin);
  return sides_[id_of(jump)] = detach(found.emplace_back(std::move(own)).side);
}

}  // namespace costate::detail
