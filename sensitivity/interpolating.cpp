// The interpolating adjoint. The costate obeys
//
//   lambda' = -(df/dy)' lambda,
//
// backward along the stored solution, and jumps by the cotangent of each output. Then
//
//   dL/dy0 = lambda(t0),   dL/dp = integral of (df/dp)' lambda dt.
//
// The integral is no part of the backward state: it is a Gauss quadrature over the accepted steps, done many
// nodes at a time. Steps must suit it all the same, so the state carries its projection on one random
// direction for each parameter array. For a scalar parameter that is its whole gradient.
#include <array>
#include <cmath>

#include "sensitivity/mode.hpp"
#include "sensitivity/tangents.hpp"
#include "solvers/runge_kutta.hpp"
#include "src/graph/build.hpp"
#include "src/graph/declarations.hpp"
#include "src/graph/derivatives.hpp"
#include "src/runtime/host_loops.hpp"

namespace costate::detail {
namespace {

struct GaussNode {
  double at, weight;
};

/// Gauss-Legendre on [0, 1], of higher order than the method.
std::span<const GaussNode> gauss_rule(int order) {
  static constexpr std::array<GaussNode, 3> three{
      {{0.11270166537925831, 5.0 / 18}, {0.5, 8.0 / 18}, {0.8872983346207417, 5.0 / 18}}};
  static constexpr std::array<GaussNode, 5> five{{{0.046910077030668004, 0.11846344252809454},
                                                  {0.23076534494715845, 0.23931433524968324},
                                                  {0.5, 64.0 / 225},
                                                  {0.7692346550528415, 0.23931433524968324},
                                                  {0.953089922969332, 0.11846344252809454}}};
  return order <= 5 ? std::span<const GaussNode>(three) : five;
}

/// The inner product of a cotangent and a direction, without forming a weight's cotangent.
Expr project(const Expr& cotangent, const Expr& direction) {
  Expr total;
  for (const Term& term : terms_of(cotangent)) {
    total += sum(term.left * (term.is_product ? matmul(term.right, direction, {.b = true}) : direction));
  }
  return on_host(total);
}

struct Equations {
  Equations(const System& system, std::uint64_t seed) {
    const std::vector<Expr> lambda = system.like_state();
    quadrature = {.inputs = {{system.time}, system.state, system.context, lambda},
                  .gradients = system.parameter_cotangents(system.rhs, lambda)};
    std::vector<Expr> rates;
    for (const Expr& bar : vjp(system.rhs, system.state, lambda)) rates.push_back(-bar);
    const Seeds seeds = probe_seeds(system, seed);
    for (const auto& [leaf, cotangent] : quadrature.gradients) {
      const auto own = std::ranges::find(seeds.parameters, id_of(leaf),
                                         [](const System::Trainable& p) { return id_of(p.leaf); });
      rates.push_back(
          typed_like(project(cotangent, seeds.tangents[own - seeds.parameters.begin()]), system.time));
    }
    backward = {.inputs = quadrature.inputs, .outputs = {rates}};
  }

  Signature backward, quadrature;
};

/// Cotangents are scaled so that the least significant state's are of size 1, which gives `atol` a meaning.
Stepping backward_stepping(const Simulator& simulator, int rows) {
  const Stepping& forward = simulator.system.stepping;
  const double atol = std::ranges::min(forward.atol);
  Stepping stepping = simulator.stepping(
      std::vector(rows, forward.rtol == 0 ? atol : std::clamp(atol, 1e-3 * forward.rtol, forward.rtol)));
  stepping.max_steps = simulator.options.max_backward_steps;
  stepping.first_step = 0;
  return stepping;
}

class InterpolatingAdjoint final : public Mode, Problem {
 public:
  InterpolatingAdjoint(Simulator& simulator, Equations equations)
      : simulator_(simulator),
        run_(simulator.run),
        rows_(simulator.system.rows),
        context_rows_(simulator.system.context_rows),
        has_parameters_(!equations.quadrature.gradients.empty()),
        most_nodes_(std::clamp<std::size_t>((std::size_t{1} << 20) / rows_, 1,
                                            simulator.system.devices.size() > 1 ? 4096 : 128)),
        integrator_(backward_stepping(simulator, rows_of(equations.backward.outputs[0])),
                    simulator.system.context_rows),
        backward_(*simulator.system.graph, std::move(equations.backward), simulator.workspace),
        quadrature_(*simulator.system.graph, std::move(equations.quadrature), simulator.workspace) {}

  void forward() override { simulator_.solve(); }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    const int members = run_.members();
    cotangents_ = cotangents;
    costate_ = costate;
    members_.assign(members, {});
    spans_.assign(members, {});
    start_.assign(static_cast<std::size_t>(integrator_.rows()) * members, 0);
    outcomes_.resize(members);
    for (int member = 0; member < members; ++member) {
      if (outcomes[member].ok()) begin(member);
    }
    nodes_.clear();
    quadrature_.discard_gradient();
    integrator_.run(*this, spans_, start_.data(), run_.context.data(), outcomes_.data());
    integrate_nodes();
    quadrature_.finish_gradient();
    for (int member = 0; member < members; ++member)
      merge(outcomes[member], outcomes_[member], Pass::backward);
  }

 private:
  struct Member {
    int next = -1;  ///< The last output that is not yet taken in, and has a cotangent.
    double scale = 1;
    std::size_t hint = 0;
  };

  const double* cotangent(const Timeline& line, int output) const {
    return cotangents_ + (line.first + line.slot(output)) * rows_;
  }

  void begin(int member) {
    const Timeline& line = run_.timelines[member];
    Member& own = members_[member];
    own.next = line.count - 1;
    skip_idle_outputs(member);
    if (own.next < 0) return;

    sizes_.assign(rows_, 0);
    for (int output = own.next; output >= 0 && line.time(output) != line.span.start; --output) {
      for (std::size_t row = 0; row < rows_; ++row)
        sizes_[row] = std::max(sizes_[row], std::abs(cotangent(line, output)[row]));
    }
    const double largest = std::ranges::max(sizes_);
    own.scale = largest;
    for (const double size : sizes_) own.scale = size > 0 ? std::min(own.scale, size) : own.scale;
    own.scale = std::max(own.scale, 1e-6 * largest);

    spans_[member] = {line.time(own.next), line.span.start};
    at_stop(member, spans_[member].start, &start_[member], run_.members());
  }

  void skip_idle_outputs(int member) {
    const Timeline& line = run_.timelines[member];
    const auto is_zero = [](double value) { return value == 0; };
    int& next = members_[member].next;
    while (next >= 0 && (line.time(next) == line.span.start ||
                         std::ranges::all_of(std::span(cotangent(line, next), rows_), is_zero)))
      --next;
  }

  /// No step crosses an end of the solve's steps, or it could pass over what the solve had to resolve.
  double next_stop(int job, double t) override {
    const Timeline& line = run_.timelines[job];
    const int next = members_[job].next;
    const double stop = run_.trajectory->step_before(job, t);
    return next >= 0 && line.before(stop, line.time(next)) ? line.time(next) : stop;
  }

  void at_stop(int job, double t, double* lambda, int stride) override {
    const Timeline& line = run_.timelines[job];
    Member& own = members_[job];
    for (; own.next >= 0 && line.time(own.next) == t; skip_idle_outputs(job)) {
      const double* bar = cotangent(line, own.next--);
      for (std::size_t row = 0; row < rows_; ++row) lambda[row * stride] += bar[row] / own.scale;
    }
    if (t != line.span.start) return;
    for (std::size_t row = 0; row < rows_; ++row)
      costate_[row * run_.members() + job] += own.scale * lambda[row * stride];
  }

  void evaluate(const Stage& stage) override {
    state_.resize(rows_ * stage.lanes);
    for (int lane = 0; lane < stage.lanes; ++lane) {
      run_.trajectory->state_at(stage.jobs[lane], stage.t[lane], &state_[lane], stage.lanes,
                                members_[stage.jobs[lane]].hint);
    }
    backward_.run(stage.lanes, {stage.t, state_.data(), stage.context, stage.y}, {stage.dydt});
  }

  bool needs_interpolant(int /*job*/, double /*t_next*/) override { return has_parameters_; }

  /// A node is a row of `nodes_`: time, state, context and weighted costate.
  std::size_t node_size() const { return 1 + 2 * rows_ + context_rows_; }

  void stepped(const Round& round) override {
    for (int lane = 0; has_parameters_ && lane < round.lanes; ++lane) {
      if (round.accepted[lane] == 0) continue;
      const int job = round.jobs[lane];
      const double h = round.t_next[lane] - round.t[lane];
      for (const auto [at, weight] : gauss_rule(integrator_.stepping().method->order)) {
        nodes_.resize(nodes_.size() + node_size());
        double* node = &nodes_[nodes_.size() - node_size()];
        *node = round.t[lane] + at * h;
        run_.trajectory->state_at(job, *node, node + 1, 1, members_[job].hint);
        node += 1 + rows_;
        for (std::size_t row = 0; row < context_rows_; ++row)
          *node++ = run_.context[row * run_.members() + job];
        const double factor = -h * weight * members_[job].scale;
        with_basis(round.term_count, at, [&](const auto& basis) {
          for (int i = lane; i < static_cast<int>(rows_) * round.lanes; i += round.lanes)
            *node++ = factor * basis.value(round.y[i], round.terms, i);
        });
        if (nodes_.size() == most_nodes_ * node_size()) integrate_nodes();
      }
    }
  }

  void integrate_nodes() {
    const std::size_t lanes = nodes_.size() / node_size();
    if (lanes == 0) return;
    columns_.resize(nodes_.size());
    transpose(Precision::f64, lanes, node_size(), nodes_.data(), columns_.data());
    const double *state = &columns_[lanes], *context = state + rows_ * lanes;
    quadrature_.run(static_cast<int>(lanes),
                    {columns_.data(), state, context, context + context_rows_ * lanes}, {});
    nodes_.clear();
  }

  Simulator& simulator_;
  Run& run_;
  std::size_t rows_, context_rows_;
  bool has_parameters_;
  std::size_t most_nodes_;
  Integrator integrator_;
  Program backward_, quadrature_;

  const double* cotangents_ = nullptr;
  double* costate_ = nullptr;
  std::vector<Member> members_;
  std::vector<Span> spans_;
  std::vector<Outcome> outcomes_;
  std::vector<double> start_, sizes_, state_, nodes_, columns_;
};

}  // namespace

std::unique_ptr<Mode> interpolating_adjoint(Simulator& simulator) {
  return std::make_unique<InterpolatingAdjoint>(simulator,
                                                Equations(simulator.system, simulator.options.seed));
}

}  // namespace costate::detail
