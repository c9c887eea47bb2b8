#include "src/system/accuracy/scale_equations.hpp"

#include <algorithm>
#include <map>

#include "src/graph/analysis/error_bounds.hpp"
#include "src/graph/analysis/signs.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/system/accuracy/positive_states.hpp"
#include "src/system/constraints/constraints.hpp"
#include "src/system/outline.hpp"
#include "src/system/system.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// A shorter array may well be a list of unlike things.
constexpr int smallest_field = 16;

/// Spreads the depth that each node is needed to, from what reads it down to the states, and on to their
/// rates and the values that events give them.
class Depths {
 public:
  Depths(const System& system, std::span<const Expr> states, const Readers& readers,
         const PositiveStates& positive)
      : graph_(*system.graph),
        moves_(graph_.dependents(ids_of(states))),
        vanishes_(vanishing(graph_, states)),
        in_network_(graph_.dependents(ids_of(system.weights))),
        is_data_(graph_.dependents(ids_of(system.data))),
        needed_(graph_.size(), -1) {
    std::vector<Id> unprotected = ids_of(states);
    std::erase_if(unprotected, [&](Id id) { return positive.contains(id); });
    may_be_negative_ = graph_.dependents(unprotected);
    for (std::size_t i = 0; i < readers.rates.size(); ++i)
      sources_[id_of(system.state[i])].push_back(id_of(readers.rates[i]));
    for (const auto& [target, value] : readers.assignments) sources_[id_of(target)].push_back(id_of(value));
  }

  bool vanishes(const Expr& value) const { return vanishes_[id_of(value)]; }
  Depth of(const Expr& state) const { return static_cast<Depth>(std::max(needed_[id_of(state)], 0)); }

  void need(const Expr& value, Depth depth) {
    raise(id_of(value), depth);
    while (!pending_.empty()) {
      const Id id = pending_.back();
      pending_.pop_back();
      pass_on(id);
    }
  }

 private:
  void raise(Id id, Depth depth) {
    if (!moves_[id] || needed_[id] >= static_cast<int>(depth)) return;
    needed_[id] = static_cast<int>(depth);
    pending_.push_back(id);
  }

  void pass_on(Id id) {
    const Node& node = graph_[id];
    const auto own = static_cast<Depth>(needed_[id]);
    if (const auto sources = sources_.find(id); sources != sources_.end()) {
      for (const Id source : sources->second) raise(source, own);
    }
    // A network's inputs are of order one, or it could not learn.
    const bool is_layer = is_product(node.op) && in_network_[id];
    const Depth inherited = is_layer ? Depth::peak : vanishes_[id] ? own : std::min(own, Depth::far);
    for (std::size_t i = node.op == Op::select ? 1 : 0; i < node.operands.size(); ++i)
      raise(node.operands[i], std::max(inherited, demand(node, i)));
  }

  /// What an operation needs of an operand, even if its own small values do not matter.
  Depth demand(const Node& node, std::size_t index) const {
    const Id from = node.operands[index], other = node.operands[node.operands.size() - 1 - index];
    const Depth singular = vanishes_[from] ? Depth::full : Depth::far;
    if (!is_elementwise(node.op)) return is_opaque(node.op) ? Depth::far : Depth::peak;
    switch (node.op) {
      case Op::log:
      case Op::lgamma:
      case Op::polygamma: return singular;
      case Op::sqrt: return may_be_negative_[from] ? singular : Depth::far;
      case Op::pow: {
        const double exponent = graph_[node.operands[1]].value;
        if (is_whole_power(graph_, node)) return exponent > 0 ? Depth::peak : singular;
        return may_be_negative_[from] || exponent < 0 ? singular : Depth::far;
      }
      case Op::divide:
        if (index == 1) return singular;
        [[fallthrough]];
      case Op::multiply: return is_data_[other] && !moves_[other] ? Depth::far : Depth::peak;  // A weight.
      case Op::exp:
      case Op::expm1:
      case Op::log1p:
      case Op::asinh:
      case Op::hypot:
      case Op::atan:
      case Op::tanh:
      case Op::erf:
      case Op::sigmoid:
      case Op::elu:
      case Op::softplus: return Depth::far;
      default: return Depth::peak;
    }
  }

  const Graph& graph_;
  const std::vector<bool> moves_, vanishes_, in_network_, is_data_;
  std::vector<bool> may_be_negative_;
  std::map<Id, std::vector<Id>> sources_;  // Of each state.
  std::vector<int> needed_;                // -1 where nothing has asked yet.
  std::vector<Id> pending_;
};

/// What an event adds to its target, or multiplies it by; or else its whole value. A dose does not make the
/// small values of its state matter.
Expr change_of(const Assignment& assignment) {
  const auto& [target, value] = assignment;
  const Op op = node_of(value).op;
  if (op != Op::add && op != Op::subtract && op != Op::multiply) return value;
  return same(operand(value, 0), target)   ? operand(value, 1)
         : same(operand(value, 1), target) ? operand(value, 0)
                                           : value;
}

/// Which states can lie on a loop: those that are left when all that feed none, or are fed by none, have
/// gone.
std::vector<bool> in_loops(const std::vector<std::vector<int>>& feeders) {
  const std::size_t count = feeders.size();
  std::vector<std::vector<int>> fed(count);
  for (std::size_t i = 0; i < count; ++i) {
    for (const int from : feeders[i]) fed[from].push_back(static_cast<int>(i));
  }
  std::vector<bool> left(count, true);
  const auto peel = [&](const std::vector<std::vector<int>>& in, const std::vector<std::vector<int>>& out) {
    std::vector<std::size_t> links(count), loose;
    for (std::size_t i = 0; i < count; ++i) {
      links[i] = in[i].size();
      if (links[i] == 0) loose.push_back(i);
    }
    for (std::size_t next = 0; next < loose.size(); ++next) {
      left[loose[next]] = false;
      for (const int to : out[loose[next]]) {
        if (--links[to] == 0) loose.push_back(to);
      }
    }
  };
  peel(feeders, fed);
  peel(fed, feeders);
  return left;
}

/// For each node, whether it is computed from several entries of one of these arrays.
std::vector<bool> mixing(const Graph& graph, std::span<const Expr> arrays) {
  const std::vector<bool> reads = graph.dependents(ids_of(arrays));
  std::vector<Id> sources;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (reads[id] && (is_product(node.op) || (node.op == Op::map && graph[node.operands[0]].size() > 1)))
      sources.push_back(id);
  }
  return graph.dependents(sources);
}

/// Which live rows are fields: long arrays whose entries are treated alike, and are coupled or read a field.
std::vector<bool> fields_among(const System& system, const Exprs& rates) {
  const Graph& graph = *system.graph;
  const auto is_uniform = [&](std::size_t i) {
    const Node& rate = node_of(rates[i]);
    const Node& made = rate.op == Op::reshape ? graph[rate.operands[0]] : rate;
    return rate.size() >= smallest_field &&
           !(made.op == Op::concat && std::ssize(made.operands) == rate.size());
  };
  Exprs arrays, coupled;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    if (is_uniform(i)) arrays.push_back(system.state[i]);
  }
  const std::vector<bool> mixes = mixing(graph, arrays);
  for (std::size_t i = 0; i < rates.size(); ++i) {
    if (is_uniform(i) && mixes[id_of(rates[i])]) coupled.push_back(system.state[i]);
  }
  const std::vector<bool> reads_field = graph.dependents(ids_of(coupled));
  std::vector<bool> result(rates.size());
  for (std::size_t i = 0; i < rates.size(); ++i)
    result[i] = is_uniform(i) && (mixes[id_of(rates[i])] || reads_field[id_of(rates[i])]);
  return result;
}

/// The leading states may have `errors` beyond their own rounding.
Exprs rounding_of(const System& system, const Exprs& outlined, std::span<const Expr> moving,
                  const Exprs& errors) {
  Graph& graph = *system.graph;
  const std::vector<bool> moves = graph.dependents(ids_of(moving));
  return error_bounds(outlined, [&](Id id) -> Expr {
    const Node& node = graph[id];
    const bool is_exact = node.op == Op::negate || node.op == Op::select || is_identity(node.op) ||
                          (rearranges(node.op) && node.op != Op::cast);
    if (!moves[id] || is_exact) return 0;
    const bool is_float = node.type.precision == Precision::f32 || system.stepping.in_float;
    const Expr own = (is_float ? 0x1p-24 : 0x1p-53) * abs(graph.expr(id));
    const std::span<const Expr> states(system.state.data(), errors.size());
    const auto state = std::ranges::find(states, id, id_of);
    return state == states.end() ? own : own + errors[state - states.begin()];
  });
}

}  // namespace

ScaleEquations scales_of(const System& system, std::span<const Expr> moving, const Readers& readers,
                         const PositiveStates& positive, const Constraints& constraints) {
  const Graph& graph = *system.graph;
  const Exprs& rates = readers.rates;
  const std::span<const Expr> states = moving.subspan(1);
  Depths depths(system, states, readers, positive);
  for (const Expr& rate : rates) depths.need(rate, Depth::peak);
  for (const Expr& value : readers.surfaces)
    depths.need(value, depths.vanishes(value) ? Depth::full : Depth::far);
  for (const Expr& value : readers.kinks) depths.need(value, Depth::far);
  for (const Expr& term : readers.results) depths.need(term, Depth::far);
  for (const Assignment& assignment : readers.assignments) depths.need(change_of(assignment), Depth::far);

  const bool states_are_result = system.integral_row < 0 && std::ranges::all_of(readers.results, is_zero);
  std::map<Id, int> numbers;
  for (std::size_t i = 0; i < rates.size(); ++i) numbers[id_of(system.state[i])] = static_cast<int>(i);
  std::vector<std::vector<int>> feeders(rates.size());
  std::vector<bool> has_source(rates.size());
  Signs signs(graph, joined({system.time}, system.state), moving);
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const Expr& state = system.state[i];
    const Signs::AtZero found = signs.at_zero(state, rates[i]);
    has_source[i] = found.rate != Sign::zero;
    const bool grows = found.slope == Sign::plus || found.slope == Sign::any;
    depths.need(state, grows ? Depth::full : states_are_result ? Depth::far : Depth::peak);
    for (const Id leaf : found.leaves) {
      if (leaf != id_of(state) && numbers.contains(leaf)) feeders[i].push_back(numbers[leaf]);
    }
  }

  ScaleEquations result;
  const std::vector<bool> loops = in_loops(feeders), fields = fields_among(system, rates);
  // A linear loop with constant coefficients that has once decayed goes on doing so.
  const std::vector<Degree> degree = degrees(graph, joined({system.time}, system.state));
  bool gains_change = false;
  for (std::size_t i = 0; i < rates.size(); ++i)
    gains_change = gains_change || (loops[i] && degree[id_of(rates[i])] == Degree::nonlinear);
  const std::vector<int>& algebraic = system.stepping.algebraic_rows;
  const auto algebraic_before = [&](int row) {
    return std::ranges::lower_bound(algebraic, row) - algebraic.begin();
  };
  const auto is_algebraic = [&](int row) { return std::ranges::binary_search(algebraic, row); };
  Exprs all_rates;
  for (int row = 0; row < system.events.first_input_row; row += all_rates.back().size()) {
    const std::size_t i = all_rates.size();
    const bool is_live = i < rates.size();
    const int size = all_rates.emplace_back(system.residual[i]).size();
    const bool is_mixed =
        algebraic_before(row + size) - algebraic_before(row) != (is_algebraic(row) ? size : 0);
    const int count = is_live && fields[i] && !is_mixed ? size : 1;
    // Fixed steps have the tolerance for Newton's iteration and for events only.
    const bool adapts = is_live && system.stepping.step == 0;
    // A state that runs out cannot be followed all the way, and nothing grows from what is left of it.
    const Depth deepest = !adapts                                        ? Depth::peak
                          : positive.can_run_out(id_of(system.state[i])) ? Depth::far
                                                                         : Depth::full;
    const bool is_tangent = adapts && row >= readers.first_tangent_row;
    const Depth depth = std::min(depths.of(system.state[i]), deepest);
    const bool may_regrow = adapts && !is_tangent && loops[i] && has_source[i] && gains_change;
    for (int first = row; first < row + size; first += count)
      result.groups.push_back({first, count, depth, may_regrow, is_algebraic(first), is_tangent});
  }
  const Exprs outlined = outline(system, all_rates);
  result.rounding = constraints.rounding(
      outlined, [&](const Exprs& errors) { return rounding_of(system, outlined, moving, errors); });
  return result;
}

}  // namespace costate::detail
