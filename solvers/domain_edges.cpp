#include "solvers/domain_edges.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "src/graph/build.hpp"
#include "src/graph/declarations.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/error_bounds.hpp"
#include "src/graph/signs.hpp"
#include "src/graph/structure.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

Expr count(const Expr& conditions) { return on_host(sum(conditions)); }

/// How many entries of the values are zero, and yet change with the unknowns.
Expr count_moved_zeros(const Exprs& values, std::span<const Expr> unknowns) {
  const Exprs changes = jvp(values, unknowns, Exprs(unknowns.size(), 1));
  Expr total;
  for (std::size_t i = 0; i < values.size(); ++i) total += count(values[i] == 0 && changes[i] != 0);
  return total;
}

/// The leaves that roots, powers and logarithms read where their operand is zero or infinite with them.
std::vector<Id> read_at_edges(const Graph& graph, std::span<const Expr> states,
                              std::span<const Expr> readers) {
  const std::vector<bool> vanishes = vanishing(graph, states);
  std::vector<Id> operands;
  for (const Id id : graph.reachable(ids_of(readers))) {
    if (!needs_positive(graph, graph[id])) continue;
    const Id base = graph[id].operands[0];
    if (vanishes[base] || (graph[base].op == Op::divide && vanishes[graph[base].operands[1]]))
      operands.push_back(base);
  }
  return graph.reachable(operands);
}

/// For each node, whether it is affine between its kinks and jumps.
std::vector<bool> piecewise_affine(const Graph& graph, const std::vector<Degree>& degree) {
  std::vector<bool> result(degree.size());
  for (std::size_t id = 0; id < degree.size(); ++id) {
    const Node& node = graph[static_cast<Id>(id)];
    const auto stands_still = [&](int index) { return degree[node.operands[index]] == Degree::constant; };
    const bool passes = node.op == Op::select || node.op == Op::negate ||
                        (is_elementwise(node.op) && info(node.op).smoothness == Smoothness::kink) ||
                        (node.op == Op::multiply && stands_still(0)) ||
                        ((node.op == Op::multiply || node.op == Op::divide) && stands_still(1));
    const auto values = std::span(node.operands).subspan(node.op == Op::select ? 1 : 0);
    result[id] = degree[id] != Degree::nonlinear ||
                 (passes && std::ranges::all_of(values, [&](Id from) { return result[from]; }));
  }
  return result;
}

/// Unlike Graph::reachable, this takes no longer in a large graph.
std::set<Id> nodes_under(const Graph& graph, Id top) {
  std::set<Id> seen{top};
  for (std::vector<Id> pending{top}; !pending.empty();) {
    const Node& node = graph[pending.back()];
    pending.pop_back();
    std::ranges::copy_if(node.operands, std::back_inserter(pending),
                         [&](Id id) { return seen.insert(id).second; });
  }
  return seen;
}

/// For each state whose own rate has a root of it, the exponent.
std::map<Id, Expr> own_roots(Graph& graph, std::span<const Expr> states, std::span<const Expr> rates) {
  const std::vector<bool> vanishes = vanishing(graph, states);
  std::map<Id, Expr> exponents;
  for (std::size_t i = 0; i < states.size(); ++i) {
    for (const Id id : nodes_under(graph, id_of(rates[i]))) {
      const Node& node = graph[id];
      if (!needs_positive(graph, node) || node.op == Op::log || !vanishes[node.operands[0]]) continue;
      const Expr n = exponent_of(graph.expr(id));
      const double known = constant_value(n).value_or(0.5);
      if (known < 0 || known > 1 || node.type.shape != states[i].shape() ||
          !nodes_under(graph, node.operands[0]).contains(id_of(states[i])))
        continue;
      const auto [entry, is_first] = exponents.emplace(id_of(states[i]), typed_like(n, states[i]));
      if (!is_first) entry->second = min(entry->second, typed_like(n, states[i]));
    }
  }
  return exponents;
}

/// For each state that keeps its sign, the signs on which that rests. States that fail take those with them
/// that relied on them.
std::map<Id, std::vector<std::pair<Id, Sign>>> prove_signs(const Graph& graph, std::span<const Expr> moving,
                                                           std::span<const Expr> rates) {
  Exprs positive(moving.begin(), moving.end());
  constexpr int most_rounds = 20;
  for (int round = 0; round < most_rounds; ++round) {
    Signs signs(graph, moving, positive);
    std::map<Id, std::vector<std::pair<Id, Sign>>> proofs;
    Exprs proven{moving[0]};
    for (std::size_t i = 1; i < moving.size(); ++i) {
      if (signs.of(id_of(moving[i])) != Sign::plus ||
          signs.at_zero(moving[i], rates[i - 1]).rate > Sign::plus)
        continue;
      proven.push_back(moving[i]);
      auto& proof = proofs[id_of(moving[i])];
      for (const Id id : signs.assumptions(rates[i - 1])) proof.emplace_back(id, signs.of(id));
    }
    if (proven.size() == positive.size()) return proofs;
    positive = std::move(proven);
  }
  return {};
}

}  // namespace

std::vector<Expr> with_margins_under_roots(const std::vector<Expr>& exprs, std::span<const Expr> moving,
                                           double rtol, std::vector<Expr>* distances) {
  Graph& graph = *graph_of(moving[0]);
  const std::vector<Id> states = ids_of(moving.subspan(1));
  const std::vector<Degree> degree = degrees(graph, moving);
  const std::vector<bool> reads_state = graph.dependents(states),
                          vanishes = vanishing(graph, moving.subspan(1));
  const std::vector<bool> is_straight = piecewise_affine(graph, degree);
  std::vector<Id> differences;
  for (const Id id : graph.reachable(ids_of(exprs))) {
    const Op op = graph[id].op;
    if (reads_state[id] && (op == Op::subtract || op == Op::add)) differences.push_back(id);
  }
  const std::vector<bool> has_difference = graph.dependents(differences);
  const auto is_root_of_difference = [&](Id id) {
    if (!needs_positive(graph, graph[id]) || graph[id].op == Op::log) return false;
    const Id base = graph[id].operands[0];
    return is_straight[base] && has_difference[base] &&
           (degree[base] != Degree::affine || !vanishes[base] || graph[base].op == Op::subtract);
  };
  Exprs bases;
  for (const Id id : graph.reachable(ids_of(exprs))) {
    if (is_root_of_difference(id)) bases.push_back(operand(graph.expr(id), 0));
  }
  if (bases.empty()) return exprs;
  const double share = std::clamp(100 * rtol, 1e-10, 1e-3);
  const Exprs bounds = error_bounds(
      bases, [&](Id id) { return std::ranges::binary_search(states, id) ? share * abs(graph.expr(id)) : 0; });
  std::map<Id, Expr> margins;
  for (std::size_t i = 0; i < bases.size(); ++i) margins[id_of(bases[i])] = bounds[i];
  return rewrite(exprs, [&](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
    if (!is_root_of_difference(id_of(y))) return std::nullopt;
    const Expr &u = operands[0], &margin = margins.at(id_of(operand(y, 0))), n = exponent_of(y);
    const Expr root = with_operands(y, operands), width = detach(margin) / 500;
    const Expr is_ahead = n > 0 && n < 1 && u > 0, fades = is_ahead && u < 1e4 * width,
               ratio = square(square(u / width));
    if (distances != nullptr) distances->push_back(select(is_ahead, u + width, 0));
    return select(u <= 0 && u > -margin && n > 0, 0, select(fades, root * ratio / (1 + ratio), root));
  });
}

PositiveStates::PositiveStates(std::span<const Expr> moving, std::span<const Expr> rates,
                               std::span<const Expr> readers) {
  Graph& graph = *graph_of(moving[0]);
  std::vector<Id> pending = read_at_edges(graph, moving.subspan(1), readers);
  if (pending.empty()) return;
  const auto proofs = prove_signs(graph, moving, rates);
  std::erase_if(pending, [&](Id id) { return !proofs.contains(id); });

  std::set<Id> seen(pending.begin(), pending.end());
  while (!pending.empty()) {
    const Id state = pending.back();
    pending.pop_back();
    for (const auto& [id, sign] : proofs.at(state)) {
      if (!seen.insert(id).second) continue;
      if (proofs.contains(id)) {
        pending.push_back(id);
      } else if (sign != Sign::any) {
        atoms_.push_back(sign == Sign::minus ? -graph.expr(id) : graph.expr(id));
      }
    }
  }

  Expr speed;
  for (std::size_t i = 1; i < moving.size(); ++i) {
    if (!seen.contains(id_of(moving[i])) || !proofs.contains(id_of(moving[i]))) continue;
    states_.push_back(moving[i]);
    speed += sum(abs(rates[i - 1]));
  }
  at_rest_ = !(speed > 0);
  roots_ = own_roots(graph, moving.subspan(1), rates);
  if (any()) row_ = graph.input();
}

bool PositiveStates::contains(Id state) const {
  return std::ranges::binary_search(states_, state, {}, id_of);
}

Expr PositiveStates::at_start(std::span<const Expr> leaves, std::span<const Expr> values,
                              std::span<const Expr> unknowns) const {
  const Exprs assumed = substitute(joined(states_, atoms_), leaves, values);
  Expr negatives;
  for (const Expr& value : assumed) negatives += count(value < 0);
  return select(negatives > 0, 0, 1 + (count_moved_zeros(assumed, unknowns) > 0));
}

Expr PositiveStates::after_jump(std::span<const Expr> leaves, std::span<const Expr> values,
                                std::span<const Expr> unknowns) const {
  const Exprs assumed = substitute(joined(states_, atoms_), leaves, values);
  Expr negatives;
  for (std::size_t i = 0; i < assumed.size(); ++i)
    negatives += count(assumed[i] < (i < states_.size() ? min(states_[i], 0) : 0));
  return detach(
      select(negatives > 0 || row_ == 0, 0, max(row_, 2 * (count_moved_zeros(assumed, unknowns) > 0))));
}

std::vector<Expr> PositiveStates::protect(const std::vector<Expr>& exprs) const {
  if (!any()) return exprs;
  Graph& graph = *graph_of(row_);
  // Each node has a twin that reads the states as not negative. The operations in question use only that.
  std::vector<Expr> twins(graph.size());
  return rewrite(exprs, [&](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
    const Node& node = node_of(y);
    Exprs from;
    for (const Id id : node.operands) from.push_back(twins[id]);
    Expr& twin = twins[id_of(y)];
    twin = contains(id_of(y)) ? select(row_ && y < 0, 0, y) : with_operands(y, from);
    if (!needs_positive(graph, node) || same(from[0], operands[0])) return std::nullopt;
    if (node.op == Op::log) return twin;
    // A state that leaves zero meets the infinite slope for an instant only, which adds nothing to a
    // derivative.
    const Expr n = node.op == Op::pow ? from[1] : 0.5;
    const Expr is_flat =
        move_to(cast(!(at_rest_ && row_ == 2), node.type.precision), node.type.place, Memory::mapped);
    twin = select(from[0] == 0 && n > 0 && n < 1 && is_flat, 0, twin);
    return twin;
  });
}

std::vector<Expr> PositiveStates::with_extinctions(const std::vector<Expr>& rates, const Expr& time,
                                                   std::span<const Expr> rows) const {
  Exprs leaves, hurried;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const Expr &state = rows[i], &rate = rates[i];
    const auto root = roots_.find(id_of(state));
    if (root == roots_.end() || !contains(id_of(state))) continue;
    // The tangent falls like the time that is left to the power n / (1 - n). The haste adds 4 to that. Three
    // decades later it is gone, and its rate fades before it grows beyond what the time can resolve.
    const Expr &n = root->second, left = square(state / (1e-9 * time * rate));
    const Expr factor = (1 + 4 * (1 - n) / n / (1 + square(left))) / (1 + 1e-6 / left);
    const Expr haste = select(state > 0 && rate < 0 && n > 0 && n < 1, factor - 1, 0);
    leaves.push_back(state);
    hurried.push_back(state + detach(haste) * (state - detach(state)));
  }
  return leaves.empty() ? rates : substitute(rates, leaves, hurried);
}

}  // namespace costate::detail
