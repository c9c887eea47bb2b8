#include "src/system/accuracy/time_layers.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "src/graph/analysis/signs.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// A layer is this share of the time at which it lies, and at a time of zero this long.
constexpr double layer_share = 1e-9, thinnest_layer = 1e-30;

/// What stands for the distance u in a layer. With it the integral of u^n is taken as u value^n / (n + 1).
struct Smoothed {
  Smoothed(const Expr& u, const Expr& thickness, const Expr& applies) {
    inside = applies && u >= 0 && u < 36 * thickness;
    const Expr rest = exp(select(inside, -u / thickness, 0));
    value = select(inside, u + thickness * rest, u);
    lack = select(inside, 1 - u * (1 - rest) / value, 0);
  }

  Expr inside, value;
  Expr lack;  ///< 1 - d log(value) / d log(u), which falls from 1 to 0.
};

Expr layered_power(const Expr& u, const Expr& n, const Expr& thickness) {
  const Smoothed base(u, thickness, abs(n) < 1);
  return (constant_value(n) == 0.5 ? sqrt(base.value) : pow(base.value, n)) *
         (1 - select(abs(n) < 1, n / (1 + n), 0) * base.lack);
}

Expr layered_logarithm(const Expr& u, const Expr& thickness) {
  const Smoothed base(u, thickness, 1);
  return log(base.value) - base.lack;
}

/// Roots of any other function of time, such as max(t - lag, 0), become straight in a layer at their zeros,
/// if the unknowns move those.
Exprs with_straight_roots(const Exprs& rates, std::span<const Expr> moving, std::span<const Expr> unknowns,
                          double share) {
  const Graph& graph = *graph_of(moving[0]);
  const Expr& time = moving[0];
  const std::vector<Degree> degree = degrees(graph, moving);
  const std::vector<bool> reads_state = graph.dependents(ids_of(moving.subspan(1))),
                          is_set = graph.dependents(ids_of(unknowns)), is_opaque = reading_calls(graph);
  return rewrite(rates, [&](const Expr& y, const Exprs& from) -> std::optional<Expr> {
    if (!is_root(graph, node_of(y))) return std::nullopt;
    const Id base = node_of(y).operands[0];
    const Expr n = exponent_of(y), &u = from[0];
    const double exponent = constant_value(n).value_or(0.5);
    if (degree[base] != Degree::nonlinear || reads_state[base] || !is_set[base] || is_opaque[base] ||
        exponent < 0 || exponent > 1)
      return std::nullopt;
    const Expr slope = abs(apply(Op::finite, jvp({&u, 1}, {&time, 1}, Exprs{1})));
    const Smoothed root(u, detach(slope * (share * abs(time) + thinnest_layer)), n > 0 && n < 1);
    Exprs smoothed = from;
    smoothed[0] = root.value;
    return with_operands(y, smoothed) * select(root.inside, u / root.value, 1);
  });
}

/// The operand of a power is offset + slope * t.
struct Base {
  Expr offset, slope;
  Expr shift;  ///< Not zero if the unknowns move the time at which it is zero.
};

std::map<Id, Base> describe(const Exprs& bases, std::span<const Expr> time, std::span<const Expr> unknowns) {
  const Exprs offsets = substitute(bases, time, Exprs{0}), slopes = jvp(bases, time, Exprs{1});
  Exprs beginnings;
  for (std::size_t i = 0; i < bases.size(); ++i) beginnings.push_back(offsets[i] / slopes[i]);
  Exprs changes;  // They differ, so that those of a difference do not cancel.
  for (std::size_t i = 0; i < unknowns.size(); ++i)
    changes.emplace_back(std::log(static_cast<double>(i) + 2.3));
  const Exprs shifts = jvp(beginnings, unknowns, changes);
  std::map<Id, Base> described;
  for (std::size_t i = 0; i < bases.size(); ++i)
    described[id_of(bases[i])] = {offsets[i], slopes[i], shifts[i]};
  return described;
}

Expr thin_layer(const Base& base) {
  return detach(layer_share * abs(base.offset) + thinnest_layer * abs(base.slope));
}

/// The power, where its derivative by the lag may cancel. That magnifies errors at a distance u by
/// (u / span)^n. The layer is so thick that the rounding of time does no harm, and the steps are so short
/// that their error, of fifth order, does none. A multistep method does not gain so much from short steps.
Expr power_with_moving_lag(const Expr& u, const Expr& n, const Base& base, const Stepping& stepping,
                           TimeLayers& layers) {
  const double rtol = stepping.rtol, share_of_span = stepping.is_multistep() ? 1e-6 : 1e-9;
  const Expr cancels = n < 0 && n > -1 && base.shift != 0, span = layers.span * abs(base.slope);
  const Expr share = min(pow(1e-15 / std::max(rtol, 1e-9), 1 / (1 - n)), 1e-5);
  const Expr thickness =
      select(cancels, detach(share * abs(base.offset) + share_of_span * span), thin_layer(base));
  const Expr distance = u + thickness, allowed = std::max(rtol, 1e-12) * pow(distance / span, -n);
  layers.longest_steps.push_back(
      select(cancels && u >= 0, 3 * distance * pow(allowed, 0.2) / abs(base.slope), 0));
  return layered_power(u, n, thickness);
}

}  // namespace

TimeLayers with_layers_in_time(const std::vector<Expr>& written, std::span<const Expr> moving,
                               std::span<const Expr> unknowns, const Stepping& stepping) {
  // A multistep method starts at order one, with steps so short that the rounding of time would be noise.
  const Exprs rates =
      with_straight_roots(written, moving, unknowns, (stepping.is_multistep() ? 100 : 1) * layer_share);
  Graph& graph = *graph_of(moving[0]);
  const std::vector<Degree> degree = degrees(graph, moving);
  const std::vector<bool> reads_state = graph.dependents(ids_of(moving.subspan(1)));
  const auto is_singular = [&](const Expr& y) {
    if (!needs_positive(graph, node_of(y))) return false;
    const Id base = node_of(y).operands[0];
    return degree[base] == Degree::affine && !reads_state[base] &&
           std::abs(constant_value(exponent_of(y)).value_or(0)) < 1;
  };

  Exprs operands;
  for (const Id id : graph.reachable(ids_of(rates))) {
    if (is_singular(graph.expr(id))) operands.push_back(operand(graph.expr(id), 0));
  }
  if (operands.empty()) return {rates, {}, {}};
  const std::map<Id, Base> bases = describe(operands, moving.first(1), unknowns);

  TimeLayers layers{{}, {}, graph.input()};
  const auto power = [&](const Expr& y, double sign) {
    const Expr u = operand(y, 0), n = sign * exponent_of(y);
    const Base& base = bases.at(id_of(u));
    return is_zero(base.shift) || constant_value(n) > 0 ? layered_power(u, n, thin_layer(base))
                                                        : power_with_moving_lag(u, n, base, stepping, layers);
  };
  layers.rates = rewrite(rates, [&](const Expr& y, const Exprs& from) -> std::optional<Expr> {
    const Op op = node_of(y).op;
    if (op == Op::divide && is_singular(operand(y, 1)) && is_root(graph, node_of(operand(y, 1))))
      return from[0] * power(operand(y, 1), -1);
    if (!is_singular(y)) return std::nullopt;
    return op == Op::log ? layered_logarithm(from[0], thin_layer(bases.at(id_of(operand(y, 0)))))
                         : power(y, 1);
  });
  return layers;
}

std::vector<Expr> with_limits_at_time_zero(const std::vector<Expr>& rates, const Expr& time) {
  const Graph& graph = *graph_of(time);
  const std::vector<bool> vanishes = vanishing(graph, {&time, 1});
  const auto has_pole = [&](Id id) {
    const Node& node = graph[id];
    if (node.op == Op::divide) return static_cast<bool>(vanishes[node.operands[1]]);
    return node.op == Op::pow && vanishes[node.operands[0]] && graph[node.operands[1]].value < 0;
  };
  if (std::ranges::none_of(graph.reachable(ids_of(rates)), has_pole)) return rates;
  // A pole that cannot be integrated, as that of 1 / t, still ends the solve, since no step is so short.
  constexpr double just_after = 1e-60;
  return rewrite(rates, [&](const Expr& y, const Exprs& from) -> std::optional<Expr> {
    if (same(y, time)) return select(time == 0, just_after, time);
    if (!has_pole(id_of(y))) return std::nullopt;
    // Its derivative may overflow there, and an instant adds nothing to an integral.
    const Expr quotient = with_operands(y, from), is_zero_time = placed_like(time == 0, node_of(y));
    return select(is_zero_time, detach(quotient), quotient);
  });
}

}  // namespace costate::detail
