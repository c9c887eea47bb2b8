#include "src/system/accuracy/positive_states.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "src/graph/analysis/signs.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/model/declarations.hpp"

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

/// Unlike Graph::reachable, this takes no longer in a large graph. `always` leaves out what a choice may
/// skip.
std::set<Id> nodes_under(const Graph& graph, Id top, bool always = false) {
  std::set<Id> seen{top};
  for (std::vector<Id> pending{top}; !pending.empty();) {
    const Node& node = graph[pending.back()];
    pending.pop_back();
    if (always && node.op == Op::select) continue;
    std::ranges::copy_if(node.operands, std::back_inserter(pending),
                         [&](Id id) { return seen.insert(id).second; });
  }
  return seen;
}

/// Whether a value is a state or a part of it, apart from factors that stand still.
bool is_part_of(const Graph& graph, Id value, Id state, const std::vector<bool>& moves) {
  for (;;) {
    const Node& node = graph[value];
    if (value == state || node.operands.empty()) return value == state;
    const bool has_factor = (node.op == Op::multiply && !moves[node.operands[0]]) ||
                            ((node.op == Op::multiply || node.op == Op::divide) && !moves[node.operands[1]]);
    if (!has_factor && node.op != Op::reshape && !(node.op == Op::map && node.table->is_gather()))
      return false;
    value = node.operands[moves[node.operands[0]] ? 0 : 1];
  }
}

/// The roots and powers of a state in its own rate.
struct OwnRoots {
  OwnRoots(const Expr& state, const Expr& rate, const std::vector<bool>& vanishes,
           const std::vector<bool>& moves) {
    Graph& graph = *graph_of(state);
    const std::set<Id> always = nodes_under(graph, id_of(rate), true);
    for (const Id id : nodes_under(graph, id_of(rate))) {
      const Node& node = graph[id];
      if (!is_root(graph, node) || !vanishes[node.operands[0]]) continue;
      const Id base = node.operands[0];
      if (always.contains(id) && is_part_of(graph, base, id_of(state), moves))
        bases.push_back(graph.expr(base));
      const Expr n = exponent_of(graph.expr(id));
      const std::optional<double> known = constant_value(n);
      if ((known && !(*known > 0 && *known < 1)) || !nodes_under(graph, base).contains(id_of(state)))
        continue;
      const Expr own = typed_like(known ? *known : n.shape() == state.shape() ? n : sum(n) / n.size(), state);
      exponent = exponent ? min(*exponent, own) : own;
    }
  }

  std::optional<Expr> exponent;  ///< The least, unless it is known to be no root's.
  Exprs bases;                   ///< Those that are always read, and are parts of the state.
};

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

PositiveStates::PositiveStates(std::span<const Expr> moving, std::span<const Expr> rates,
                               std::span<const Expr> readers) {
  Graph& graph = *graph_of(moving[0]);
  std::vector<Id> pending = read_at_edges(graph, moving.subspan(1), readers);
  if (pending.empty()) return;
  auto proofs = prove_signs(graph, moving, rates);
  const std::vector<bool> vanishes = vanishing(graph, moving.subspan(1)),
                          moves = graph.dependents(ids_of(moving));
  for (std::size_t i = 1; i < moving.size(); ++i) {
    const Id state = id_of(moving[i]);
    if (!std::ranges::binary_search(pending, state)) continue;
    const OwnRoots roots(moving[i], rates[i - 1], vanishes, moves);
    if (roots.exponent) roots_[state] = *roots.exponent;
    if (roots.bases.empty() || !proofs.try_emplace(state).second) continue;
    unproven_[state] = vjp(roots.bases, moving.subspan(i, 1), Exprs(roots.bases.size(), 1))[0] > 0;
  }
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

  if (any()) row_ = graph.input();
}

bool PositiveStates::contains(Id state) const {
  return std::ranges::binary_search(states_, state, {}, id_of);
}

std::vector<Expr> PositiveStates::signed_parts() const {
  Exprs parts = states_;
  for (Expr& part : parts) {
    if (const auto read = unproven_.find(id_of(part)); read != unproven_.end())
      part = select(read->second, part, 0);
  }
  return parts;
}

Expr PositiveStates::at_start(std::span<const Expr> leaves, std::span<const Expr> values,
                              std::span<const Expr> unknowns) const {
  const Exprs assumed = substitute(joined(signed_parts(), atoms_), leaves, values);
  Expr negatives;
  for (const Expr& value : assumed) negatives += count(value < 0);
  return select(negatives > 0, 0, 1 + (count_moved_zeros(assumed, unknowns) > 0));
}

Expr PositiveStates::after_jump(std::span<const Expr> leaves, std::span<const Expr> values,
                                std::span<const Expr> unknowns) const {
  const Exprs assumed = substitute(joined(signed_parts(), atoms_), leaves, values);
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
  const Exprs parts = signed_parts();
  std::map<Id, Expr> clamped;
  for (std::size_t i = 0; i < parts.size(); ++i)
    clamped[id_of(states_[i])] = select(row_ && parts[i] < 0, 0, states_[i]);
  std::vector<Expr> twins(graph.size());
  return rewrite(exprs, [&](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
    const Node& node = node_of(y);
    Exprs from;
    for (const Id id : node.operands) from.push_back(twins[id]);
    Expr& twin = twins[id_of(y)];
    twin = contains(id_of(y)) ? clamped.at(id_of(y)) : with_operands(y, from);
    if (!needs_positive(graph, node) || same(from[0], operands[0])) return std::nullopt;
    if (node.op == Op::log) return twin;
    // A state that leaves zero meets the infinite slope for an instant only, which adds nothing to a
    // derivative.
    const Expr n = node.op == Op::pow ? from[1] : 0.5;
    const Expr is_flat = placed_like(!(at_rest_ && row_ == 2), node);
    twin = select(from[0] == 0 && n > 0 && n < 1 && is_flat, 0, twin);
    return twin;
  });
}

std::vector<Expr> PositiveStates::with_extinctions(const std::vector<Expr>& rates, const Expr& time,
                                                   std::span<const Expr> rows) const {
  Exprs checked = rates, leaves, hurried;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const Expr &state = rows[i], &rate = rates[i];
    if (const auto read = unproven_.find(id_of(state)); read != unproven_.end())
      checked[i] = select(read->second && state < 0 && rate < 0, NAN, rate);
    if (!can_run_out(id_of(state))) continue;
    // The tangent falls like the time that is left to the power n / (1 - n). The haste adds 4 to that. Three
    // decades later it is gone, and its rate fades before it grows beyond what the time can resolve.
    const Expr &n = roots_.at(id_of(state)), left = square(state / (1e-9 * time * rate));
    const Expr factor = (1 + 4 * (1 - n) / n / (1 + square(left))) / (1 + 1e-6 / left);
    const Expr haste = select(state > 0 && rate < 0 && n > 0 && n < 1, factor - 1, 0);
    leaves.push_back(state);
    hurried.push_back(state + detach(haste) * (state - detach(state)));
  }
  return leaves.empty() ? checked : substitute(checked, leaves, hurried);
}

}  // namespace costate::detail
