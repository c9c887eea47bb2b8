#include "sensitivity/interpolating/costate_equations.hpp"

#include <algorithm>
#include <utility>

#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/system/tangents.hpp"

namespace costate::detail {
namespace {

/// The inner product of a cotangent and a direction, without forming a weight's cotangent.
Expr project(const Expr& cotangent, const Expr& direction) {
  Expr total;
  for (const Term& term : terms_of(cotangent)) {
    total += sum(term.left * (term.is_product ? matmul(term.right, direction, {.b = true}) : direction));
  }
  return on_host(total);
}

}  // namespace

CostateEquations::CostateEquations(const System& system, std::uint64_t seed, bool has_factors) {
  const std::vector<Expr> lambda = system.like_state();
  quadrature = {.inputs = {{system.time}, system.state, system.context, lambda},
                .gradients = system.parameter_cotangents(system.rhs, lambda, system.computed_weights)};
  std::vector<Expr> rates;
  for (const Expr& bar : vjp(system.rhs, system.state, lambda)) rates.push_back(-bar);
  const Seeds seeds = probe_seeds(system, seed, has_factors ? &factors : nullptr);
  std::vector<Expr> leaves(quadrature.gradients.size());
  std::ranges::transform(quadrature.gradients, leaves.begin(), &ParameterCotangent::leaf);
  const std::vector<Expr> directions = Tangent(system, seeds, lambda).of(leaves);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    // Computed weights may be NaN on the unused side of a select.
    const Expr direction =
        node_of(leaves[i]).op == Op::parameter ? directions[i] : apply(Op::finite, {directions[i]});
    rates.push_back(typed_like(project(quadrature.gradients[i].cotangent, direction), system.time));
  }
  backward = {.inputs = {{system.time}, system.state, joined(system.context, seeds.context), lambda},
              .outputs = {rates}};
}

Stepping backward_stepping(const PreparedModel& prepared, int rows) {
  const Stepping& forward = prepared.system.stepping;
  const double atol = std::ranges::min(forward.atol);
  Stepping stepping = prepared.stepping(
      std::vector(rows, forward.rtol == 0 ? atol : std::clamp(atol, 1e-3 * forward.rtol, forward.rtol)));
  stepping.algebraic_rows.clear();
  if (forward.kind == Method::idas) stepping.kind = Method::bdf;
  if (prepared.options.max_backward_steps > 0) {
    stepping.max_steps = prepared.options.max_backward_steps;
    stepping.extends = false;
  }
  // A stiff costate decays quickly after each jump, and the gradient is an integral over that decay. A fixed
  // implicit step would pass over it, so it is only the first trial.
  stepping.first_step = forward.kind == Method::esdirk ? std::exchange(stepping.step, 0) : 0;
  return stepping;
}

// At a kink the costate's
// rate jumps by about that largest, and the step across errs by the jump times its length, which cannot be
// less than a few roundings of the time.
double least_share(const System& system, double atol) {
  const Graph& graph = *system.graph;
  std::vector<Expr> rates;
  for (std::size_t i = 0; rows_of(rates) < system.live_rows; ++i) rates.push_back(system.rhs[i]);
  const bool kinked = std::ranges::any_of(graph.reachable(ids_of(rates)), [&](Id id) {
    return is_elementwise(graph[id].op) && info(graph[id].op).smoothness == Smoothness::kink;
  });
  return kinked ? std::clamp(1e-14 / atol, 1e-6, 1.0) : 1e-6;
}

double least_significant(std::span<const double> sizes, double share) {
  const double largest = std::ranges::max(sizes);
  double least = largest;
  for (const double size : sizes) least = size > 0 ? std::min(least, size) : least;
  return std::max(least, share * largest);
}

void reach_for_stop(LaneControl& control, const Stepping& stepping, double distance) {
  if (!stepping.is_runge_kutta() || stepping.step > 0) return;
  control.controller = {};
  if (distance < 1.2 * control.size) control.size = std::max(control.size, distance);
}

}  // namespace costate::detail
