#include "src/engine/steady/balance.hpp"

#include <algorithm>
#include <cmath>

#include "src/base/random.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/root.hpp"
#include "src/graph/subgraph.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// The residual of all equations, the right side less the left, as a function of four leaves.
struct Residual {
  Residual(Graph& graph, const Relaxation& relaxation)
      : t(graph.input()),
        x(graph.input({rows_of(relaxation.arguments), 1})),
        y(graph.input({rows_of(relaxation.targets), 1})),
        rates(graph.input(y.shape())) {
    const Declarations& model = Declarations::of(relaxation.model);
    const Exprs arguments = split_like(x, relaxation.arguments), states = split_like(y, relaxation.targets),
                own_rates = split_like(rates, relaxation.targets);
    std::map<Id, Expr> leaves{{id_of(model.time), t}};
    for (std::size_t i = 0; i < states.size(); ++i) {
      leaves[id_of(model.states[i].symbol)] = states[i];
      if (model.states[i].rate) leaves[id_of(*model.states[i].rate)] = own_rates[i];
    }
    const auto leaf = [&](Id id) {
      const Declarations::Parameter* parameter = model.parameter_of((*model.graph)[id]);
      return parameter != nullptr ? arguments[parameter - model.parameters.data()] : leaves.at(id);
    };
    Exprs parts = copy_into(graph, model.dynamics(), leaf, std::identity());
    for (std::size_t i = 0, part = 0; i < states.size(); ++i) {
      if (model.states[i].derivative) parts[part++] -= own_rates[i];
    }
    value = concat(parts);
    at_rest = substitute({&value, 1}, {&rates, 1}, Exprs{0})[0];
  }

  Expr t, x, y, rates, value, at_rest;
};

}  // namespace

Balance::Balance(const Relaxation& relaxation) : size_(rows_of(relaxation.targets)) {
  const Residual f(*graph_, relaxation);
  const Expr given = graph_->input(f.y.shape());
  Random random(1);
  Vector signs(size_);
  for (double& sign : signs) sign = random.near_one();
  const Expr change = given * graph_->table(signs, type_of(given));
  const auto at_rest = [&](const Expr& expr) { return substitute({&expr, 1}, {&f.rates, 1}, Exprs{0})[0]; };
  const Expr inertia = at_rest(jvp({&f.value, 1}, {&f.rates, 1}, {&change, 1})[0]);
  const Expr force = abs(jvp({&f.at_rest, 1}, {&f.y, 1}, {&change, 1})[0]) + abs(f.at_rest);
  const std::vector<Exprs> inputs{{f.t}, {f.x}, {f.y}, {given}};
  rates_.emplace(*graph_, Signature{inputs, {{apply(Op::finite, {force / abs(inertia)})}}}, workspace_);

  const Matching matching(whole_pattern(f.at_rest, f.y));
  if (!matching.overdetermined.empty()) return;
  const Expr ordered = gather(f.at_rest, matching.row_of_column);
  const ExprMatrix jacobian = ExprMatrix::jacobian(ordered, f.y, whole_pattern(ordered, f.y).with_diagonal());
  const Expr unknown = graph_->input(f.y.shape());
  const Expr root = root_of(substitute({&ordered, 1}, {&f.y, 1}, {&unknown, 1})[0], unknown, f.y);
  leaves_ = {f.t, f.x, f.y};
  found_ = root;
  const Expr lasting = solve_with(jacobian, gather(inertia, matching.row_of_column));
  root_.emplace(*graph_, Signature{inputs, {{root}, {lasting}}}, workspace_);
  const Expr weights = -solve_with(jacobian, given, true);
  pullback_.emplace(*graph_, Signature{inputs, {vjp({&ordered, 1}, {&f.x, 1}, {&weights, 1})}}, workspace_);
}

double Balance::fastest_rate(const double* x, const double* y, const double* sizes) {
  const double start = 0;
  Vector rates(size_);
  rates_->run(1, {&start, x, y, sizes}, {rates.data()});
  return std::ranges::max(rates);
}

// J^-1 times a change of the states is that change integrated over the time that it lasts. If a total is
// conserved that is infinite, or as large as rounding leaves it.
std::optional<Balance::Vector> Balance::refined(double t, const double* x, const double* y,
                                                const double* sizes) {
  if (!root_) return std::nullopt;
  Vector root(size_), lasting(size_);
  root_->run(1, {&t, x, y, sizes}, {root.data(), lasting.data()});
  for (std::size_t i = 0; i < size_; ++i) {
    if (!(std::abs(lasting[i]) <= t * sizes[i] && std::abs(root[i] - y[i]) <= 1e-4 * sizes[i]))
      return std::nullopt;
  }
  return root;
}

void Balance::pull_back(double t, const double* x, const double* y, const double* cotangent, double* result) {
  pullback_->run(1, {&t, x, y, cotangent}, {result});
}

void Balance::prepare_tangent() {
  if (tangent_pullback_) return;
  const Expr &t = leaves_[0], &x = leaves_[1], &y = leaves_[2];
  const Expr direction = graph_->input(x.shape()), cotangent = graph_->input(y.shape());
  const Exprs both{x, direction}, tangent = jvp({&found_, 1}, {&x, 1}, {&direction, 1});
  tangent_.emplace(*graph_, Signature{{{t}, both, {y}}, {tangent}}, workspace_);
  tangent_pullback_.emplace(
      *graph_, Signature{{{t}, both, {y}, {cotangent}}, {vjp(tangent, both, {&cotangent, 1})}}, workspace_);
}

void Balance::push_forward(double t, const double* both, const double* y, double* tangent) {
  prepare_tangent();
  tangent_->run(1, {&t, both, y}, {tangent});
}

void Balance::pull_back_tangent(double t, const double* both, const double* y, const double* cotangent,
                                double* result) {
  prepare_tangent();
  tangent_pullback_->run(1, {&t, both, y, cotangent}, {result});
}

}  // namespace costate::detail
