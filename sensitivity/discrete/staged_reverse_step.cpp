#include "sensitivity/discrete/staged_reverse_step.hpp"

#include <utility>

#include "sensitivity/discrete/reverse_stage.hpp"
#include "src/base/isa.hpp"

namespace costate::detail {

namespace {

// These two are reverse_stage_state in parts: that for the stage just before, and the rest.

COSTATE_PORTABLE void reverse_to_previous(const Tableau& method, int s, int n, const double* h,
                                          const double* bar, Rows<double> k_bar) {
  unweigh<double>(&method.a[s][s - 1], 1, n, h, bar, Rows<double>{k_bar[s - 1]});
}

COSTATE_PORTABLE void reverse_the_rest(const Tableau& method, int s, int n, const double* h,
                                       const double* bar, double* y_bar, Rows<double> k_bar) {
  COSTATE_EACH(i, n) y_bar[i] += bar[i];
  unweigh<double>(method.a[s], s - 1, n, h, bar, k_bar);
}

Signature restoring(Signature signature, const ActivationLayout& layout) {
  signature.restores = &layout;
  return signature;
}

/// What a cotangent of the integral's rate passes to the state.
Signature integrand_pullback(const PreparedModel& prepared) {
  const System& system = prepared.system;
  if (system.integral_row < 0) return {};
  const std::vector<Expr> bar{system.graph->input()}, integrand{system.rhs[system.events.before.size() - 1]};
  Signature signature = prepared.function(vjp(integrand, system.state, bar));
  signature.inputs.push_back(bar);
  return signature;
}

/// The state at a stage, if there are so many lanes that it is worth fetching into the cache ahead.
std::span<const double> long_state(const Tape::Entry& entry, int stage, int rows) {
  if (stage == 0 || entry.lanes < lanes_in_a_wait || entry.evaluations == nullptr) return {};
  return {entry.evaluations[stage - 1].y, static_cast<std::size_t>(rows) * entry.lanes};
}

}  // namespace

Signature pullback_of(const System& system, const std::vector<Expr>& values) {
  const std::vector<Expr> bar = system.like_state();
  return {.inputs = {{system.time}, system.state, system.context, bar},
          .outputs = {vjp(values, system.state, bar)},
          .gradients = system.parameter_cotangents(values, bar, system.computed_weights)};
}

struct StagedReverseStep::Step {
  const Tape::Evaluation& at(int s) const { return entry.evaluations[std::max(s, 1) - 1]; }

  void pull(int s, const double* cotangent) {
    if (std::all_of(cotangent, cotangent + entries, [](double value) { return value == 0; })) {
      std::fill_n(bar, entries, 0.0);
      return;
    }
    const int rows = owner.prepared_.system.rows;
    next_state = s > 1 ? long_state(entry, s - 1, rows) : long_state(earlier, earlier.stages, rows);
    const bool has_constraints = s > 0 && owner.prepared_.system.has_constraints();
    (has_constraints         ? owner.of_residual_
     : at(s).kept != nullptr ? owner.restoring_
                             : owner.recomputing_)
        .run(entry.lanes, {at(s).t, at(s).y, entry.context, cotangent}, {bar}, at(s).kept,
             [this] { meanwhile(); });
    ++work.rhs_evals;
  }

  void spread(int s) {
    pay();
    Versions<reverse_to_previous>::best()(*entry.method, s, entries, h, bar, k_bar);
    std::swap(bar, owed_bar);
    owed_stage = s;
  }

  /// Passes on the rest of the last stage's cotangent.
  void pay() {
    if (owed_stage == 0) return;
    Versions<reverse_the_rest>::best()(*entry.method, std::exchange(owed_stage, 0), entries, h, owed_bar,
                                       cotangents.y0.data(), k_bar);
  }

  void meanwhile() {
    pay();
    coming.take_in_some();
    constexpr std::size_t cache_line = 64 / sizeof(double);
    for (std::size_t i = 0; i < next_state.size(); i += cache_line) __builtin_prefetch(&next_state[i], 0, 2);
  }

  bool pull_integrand(int s) const {
    const std::ptrdiff_t row = owner.prepared_.system.integral_row;
    if (row >= 0)
      owner.integrand_.run(entry.lanes, {at(s).t, at(s).y, entry.context, w + row * entry.lanes}, {bar});
    return row >= 0;
  }

  bool is_algebraic(int i) const { return owner.prepared_.matrix->equations().mass[i / entry.lanes] == 0; }

  void solve(int s) {
    if (!owner.stages_) owner.stages_.emplace(owner.prepared_);
    work += owner.stages_->solve(entry, s, cotangents.lanes, h, w);
  }

  StagedReverseStep& owner;
  const Tape::Entry &entry, &earlier;
  StepCotangents &cotangents, &coming;
  const int entries = owner.prepared_.system.rows * entry.lanes;
  const int state_entries = owner.prepared_.system.coupled_rows * entry.lanes;
  const double *h = cotangents.h.data(), *y1_bar = cotangents.y1.data();
  const Rows<double> k_bar = cotangents.k();
  double *bar = owner.bar_.data(), *owed_bar = owner.owed_bar_.data(), *w = owner.w_.data();
  int owed_stage = 0;
  std::span<const double> next_state{};
  Stats work{};
};

StagedReverseStep::StagedReverseStep(PreparedModel& prepared, const Signature& pullback,
                                     const ActivationLayout& layout)
    : prepared_(prepared),
      restoring_(*prepared.system.graph, hot(restoring(pullback, layout)), prepared.workspace),
      recomputing_(*prepared.system.graph, hot(pullback), prepared.workspace),
      of_residual_(*prepared.system.graph,
                   prepared.system.has_constraints()
                       ? hot(pullback_of(prepared.system, prepared.system.residual))
                       : Signature(),
                   prepared.workspace),
      integrand_(*prepared.system.graph, hot(integrand_pullback(prepared)), prepared.workspace) {}

Stats StagedReverseStep::run(const Tape::Entry& entry, StepCotangents& cotangents, const Tape::Entry& earlier,
                             StepCotangents& coming) {
  for (auto* matrix : {&bar_, &owed_bar_, &w_})
    matrix->resize(std::max(matrix->size(), cotangents.y0.size()));
  Step step{*this, entry, earlier, cotangents, coming};
  if (entry.stages == 0) {  // A restart: the first stage was evaluated here, so nothing is carried further.
    step.pull(0, step.k_bar[0]);
    std::transform(step.bar, step.bar + step.entries, step.y1_bar, cotangents.y0.data(), std::plus());
    std::fill_n(step.k_bar[0], step.entries, 0.0);
    return step.work;
  }
  for (int s = entry.stages; s >= 1; --s) {
    if (entry.method->diagonal != 0) {
      reverse_implicit_stage<double>(step, *entry.method, s);
    } else {
      reverse_explicit_stage(step, *entry.method, s);
    }
  }
  step.pay();
  step.work.steps = 1;
  return step.work;
}

}  // namespace costate::detail
