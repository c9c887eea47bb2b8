#include "src/system/accuracy/parameter_sizes.hpp"

#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/system/outline.hpp"
#include "src/system/system.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// A longer array is taken to hold like things, whose mean magnitude is a fair size.
constexpr int longest_list = 16;

/// Unlike that of abs, its derivative is not zero at zero.
Expr magnitude(const Expr& value) { return select(value < 0, -value, value); }
Expr or_one(const Expr& size) { return select(size > 0, size, 1); }
/// It is 1, and changes as `value` does.
Expr bounded(const Expr& value) { return 1 + (value - detach(value)); }

Exprs without_calls(std::span<const Expr> exprs) {
  return rewrite(exprs, [](const Expr& y, const Exprs& /*operands*/) {
    return is_external(node_of(y).op) ? typed_like(0, y) : std::optional<Expr>();
  });
}

/// The size of a node that changes with time, given those of its operands.
Expr size_of(const Expr& y, const Exprs& operands) {
  const Node& node = node_of(y);
  const Expr &a = operands.front(), &b = operands.back();
  if (is_comparison(node.op)) return bounded(100 * (a + b) / detach(or_one(a + b)));
  if (is_implicit(node.op))
    return detach(abs(apply(Op::finite, {y}))) * bounded(log(or_one(sum(a) + sum(b))));
  switch (node.op) {
    case Op::negate:
    case Op::floor:
    case Op::relu:
    case Op::elu:
    case Op::softplus:
    case Op::abs: return a;
    case Op::subtract:
    case Op::hypot:
    case Op::min:
    case Op::max: return a + b;
    case Op::select: return (operands[1] + b) * bounded(a);
    case Op::tanh_slope: return a * bounded(b);
    case Op::pow: return pow(a, operand(y, 1));
    case Op::log: return bounded(a / detach(or_one(a)));
    case Op::add:
    case Op::multiply:
    case Op::scale:
    case Op::damp:
    case Op::divide:
    case Op::square:
    case Op::sqrt:
    case Op::stiff:
    case Op::nonstiff:
    case Op::detach: return with_operands(y, operands);
    case Op::map: return apply_map(node.table->absolute(), a, y.shape());
    default: return is_elementwise(node.op) ? bounded(a) : with_operands(y, operands);
  }
}

/// `known` has the sizes of the changing leaves.
Exprs sizes_of(std::span<const Expr> exprs, const std::map<Id, Expr>& known) {
  std::vector<Id> changing;
  changing.reserve(known.size());
  for (const auto& [id, size] : known) changing.push_back(id);
  const std::vector<bool> changes = graph_of(exprs[0])->dependents(changing);
  return rewrite(exprs, [&](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
    if (!changes[id_of(y)]) return magnitude(y);
    return operands.empty() ? known.at(id_of(y)) : size_of(y, operands);
  });
}

}  // namespace

ParameterSizes::ParameterSizes(const System& system, std::span<const Expr> rates)
    : end(system.graph->input()) {
  Graph& graph = *system.graph;
  const auto declare = [&](const Expr& leaf, double given) {
    if (given > 0) {
      sizes[id_of(leaf)] = typed_like(given, leaf);
    } else if (leaf.size() > longest_list || type_of(leaf).place != host) {
      sizes[id_of(leaf)] = or_one(max(abs(leaf), sum(abs(leaf)) / leaf.size()));
    } else {
      parameters.push_back(leaf);
      sizes[id_of(leaf)] = leaves.emplace_back(graph.input(leaf.shape()));
    }
  };
  for (const System::Trainable& parameter : system.trainable)
    declare(parameter.leaf, parameter.in_network ? 1 : parameter.scale);
  for (std::size_t i = 0, row = 0; i < system.state.size(); row += system.state[i++].size()) {
    if (static_cast<int>(row) >= system.first_own_row) declare(system.state[i], 0);
  }

  // A rate is sampled off the middle of the span, where no round period has a zero.
  const Expr span = abs(end - system.time), later = system.time + 0.382 * (end - system.time);
  const Exprs outlined = without_calls(outline(system, rates));
  const Exprs sampled = substitute(outlined, {&system.time, 1}, {&later, 1});
  std::map<Id, Expr> known{{id_of(system.time), max(abs(system.time), abs(end))}};
  Exprs speeds;
  for (std::size_t i = 0, row = 0; i < rates.size(); row += rates[i++].size()) {
    const Expr start = abs(system.state[i]), rate = abs(apply(Op::finite, {sampled[i]}));
    const Expr least = graph.table(system.stepping.least_sizes(row, start.size()), type_of(start));
    const Expr size = max(start, least);
    of_rows.push_back(or_one(select(size > 0, size, span * rate)));
    known[id_of(system.state[i])] = detach(max(size, span * rate));
    speeds.push_back(max(size / span, rate));
  }
  if (!parameters.empty()) weigh_effects(system, sizes_of(outlined, known), speeds);
  for (std::size_t i = rates.size(); i < system.state.size(); ++i) {
    const Expr& row = system.state[i];
    of_rows.push_back(sizes.contains(id_of(row)) ? of(row) : or_one(abs(row)));
  }
  if (!leaves.empty()) of_rows = substitute(of_rows, leaves, values);
}

void ParameterSizes::weigh_effects(const System& system, const Exprs& rates, const Exprs& speeds) {
  const Exprs initial = without_calls(outline(system, std::span(system.initial).first(rates.size())));
  Exprs weights;
  for (const Expr& speed : speeds) weights.push_back(select(speed > 0, 1 / speed, 0));
  const Exprs on_rates = vjp(rates, parameters, weights);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = select(speeds[i] > 0, 1 / of_rows[i], 0);
  const Exprs on_start = vjp(initial, parameters, weights);
  for (std::size_t j = 0; j < parameters.size(); ++j) {
    const Expr effect = abs(on_rates[j]) + abs(on_start[j]);
    const Expr size = or_one(max(abs(parameters[j]), apply(Op::finite, {1 / effect})));
    // A given atol is in the user's units. It also holds for a derivative per unit of a small parameter, as
    // far as that cannot hide the others.
    values.push_back(detach(system.stepping.automatic_atol ? size : max(size, min(30 * size, 1))));
  }
}

}  // namespace costate::detail
