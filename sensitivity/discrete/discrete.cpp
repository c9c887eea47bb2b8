// The discrete adjoint: the exact derivative of the computed solution, with its step sizes held fixed.
// A step is
//
//   Y[s] = y0 + h sum_j a[s][j] k[j],   k[s] = f(Y[s]),   y1 = Y[last],
//
// so from the last stage down, bar = (df/dy)' k_bar[s] is added to y0_bar and h a[s][j] bar to k_bar[j], and
// (df/dp)' k_bar[s] to the gradient. k[0] is the previous step's k[last]; its cotangent is carried there.
//
// An implicit stage has Y = base + h gamma k. Given also Y's own cotangent, which only the last stage has,
//
//   (I - h gamma df/dy)' w = k_bar + h gamma Y_bar,   base_bar = Y_bar + (df/dy)' w,
//
// and w takes the place of k_bar in the gradient.
#include <cmath>
#include <utility>

#include "sensitivity/common/checkpoints.hpp"
#include "sensitivity/common/jump_adjoint.hpp"
#include "sensitivity/common/mode.hpp"
#include "sensitivity/discrete/step_cotangents.hpp"
#include "sensitivity/forward/tangents.hpp"
#include "solvers/methods/runge_kutta.hpp"
#include "src/base/isa.hpp"
#include "src/base/random.hpp"
#include "src/graph/derivatives.hpp"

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

Signature pullback_of(const System& system) {
  const std::vector<Expr> bar = system.like_state();
  return {.inputs = {{system.time}, system.state, system.context, bar},
          .outputs = {vjp(system.rhs, system.state, bar)},
          .gradients = system.parameter_cotangents(system.rhs, bar)};
}

ActivationLayout what_to_keep(const System& system, const Signature& pullback) {
  std::vector<Expr> needed = pullback.outputs[0];
  for (const ParameterCotangent& gradient : pullback.gradients) needed.push_back(gradient.cotangent);
  return {*system.graph, ids_of(system.rhs), ids_of(needed)};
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

class DiscreteAdjoint final : public Mode {
 public:
  DiscreteAdjoint(PreparedModel& prepared, const Signature& pullback)
      : prepared_(prepared),
        system_(prepared.system),
        run_(prepared.run),
        layout_(what_to_keep(system_, pullback)),
        tape_(prepared, equations(), layout_),
        checkpoints_(tape_, prepared),
        jump_adjoint_(prepared),
        restoring_(*system_.graph, restoring(pullback, layout_), prepared.workspace),
        recomputing_(*system_.graph, pullback, prepared.workspace),
        integrand_(*system_.graph, integrand_pullback(prepared), prepared.workspace) {}

  bool has_probe() const override { return probe_initial_.has_value(); }

  void forward() override {
    ForwardPass::Task task = run_.task(has_probe() ? start_with_probe() : run_.initial.data(), system_.rows);
    if (has_probe()) task.context = context_.data();
    task.log = &jump_adjoint_.log;
    checkpoints_.solve(task);
  }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    outcomes_ = outcomes.data();
    costate_ = costate;
    carried_.assign(run_.initial.size(), 0);
    bar_.resize(carried_.size());
    owed_bar_.resize(carried_.size());
    owed_stage_ = 0;
    next_state_ = {};
    next_.clear();
    for (const Timeline& line : run_.timelines) next_.push_back(line.count - 1);
    const StepCotangents::Source source{system_.rows, run_.timelines.data(), cotangents, outcomes_,
                                        next_.data()};

    restoring_.discard_gradient();
    recomputing_.discard_gradient();
    jump_adjoint_.begin(cotangents);
    checkpoints_.backward([&] { reverse_segment(source); });
    restoring_.finish_gradient();
    recomputing_.finish_gradient();
    jump_adjoint_.finish();
  }

 private:
  static constexpr Tape::Entry nothing{};

  ForwardPass::Equations equations() {
    const Options& options = prepared_.options;
    if (!options.probe || options.fixed_step > 0)
      return {prepared_.function(system_.rhs), {}, prepared_.stepping(system_.stepping.atol)};
    Variational probed(prepared_, probe_seeds(system_, options.seed, &factors_), 1);
    probe_initial_.emplace(*system_.graph, std::move(probed.initial), prepared_.workspace);
    probed.equations.stepping.probe_rows = system_.rows;
    return std::move(probed.equations);
  }

  /// The probe also moves whatever else the gradient is taken by. It is the same for every member.
  const double* start_with_probe() {
    const std::size_t members = run_.members(), size = run_.given.size();
    given_.assign(2 * size, 0);
    std::ranges::copy(run_.given, given_.begin());
    Random random(prepared_.options.seed, "initial");
    const std::vector<int> rows = prepared_.differentiated_rows();
    const std::vector<double> sizes = rows.empty() ? std::vector<double>() : prepared_.row_sizes();
    for (const int row : rows) {
      const double entry = random.near_one();
      for (std::size_t i = row * members; i < (row + 1) * members; ++i) given_[size + i] = entry * sizes[i];
    }
    start_.resize(given_.size());
    context_ = prepared_.context_with_sizes(factors_);
    probe_initial_->run(run_.members(), {run_.starts.data(), given_.data(), context_.data()},
                        {start_.data()});
    return start_.data();
  }

  void reverse_segment(const StepCotangents::Source& source) {
    const std::vector<Tape::Entry>& entries = tape_.entries();
    const std::vector<JumpLog::Item>& items = jump_adjoint_.log.items;
    auto unwind = [&, logged = items.size()](std::size_t until) mutable {
      for (; logged > until; --logged) {
        const JumpLog::Item& item = items[logged - 1];
        if (outcomes_[item.job].ok()) jump_adjoint_.undo(item, costate_ + item.job, run_.members());
      }
    };
    if (!entries.empty()) coming_->begin(source, entries.back());
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
      unwind(entry->logged);
      while (coming_->take_in_some()) {
      }
      std::swap(step_, coming_);
      const Tape::Entry& earlier = entry + 1 != entries.rend() ? entry[1] : nothing;
      coming_->begin(source, earlier);
      reverse(*entry, earlier);
    }
    unwind(0);
  }

  std::span<const double> state_of(const Tape::Entry& entry, int stage) const {
    if (stage == 0 || entry.lanes < lanes_in_a_wait) return {};
    return {entry.evaluations[stage - 1].y, static_cast<std::size_t>(system_.rows) * entry.lanes};
  }

  void reverse(const Tape::Entry& entry, const Tape::Entry& earlier) {
    StepCotangents& step = *step_;
    const int n = system_.rows * entry.lanes;
    const Rows<double> k = step.k();
    const bool cut = !std::equal(entry.t_end, entry.t_end + entry.lanes, entry.t_next);
    for_each_counting(entry,
                      [&, carrier = k[entry.stages == 0 ? 0 : entry.method->last]](int i, std::size_t at) {
                        if (!cut) step.y1[i] += costate_[at];
                        carrier[i] += carried_[at];
                      });
    if (cut) {
      for (const int lane : step.lanes) step.add_at_end(lane, costate_ + entry.jobs[lane], run_.members());
      step.take_in_some();
    }
    work_ = {.steps = entry.stages > 0 ? 1U : 0U};
    if (entry.stages == 0) {  // A restart: k[0] was evaluated here, so nothing is carried further.
      pull(entry, entry.evaluations[0], k[0], n);
      std::transform(bar_.data(), bar_.data() + n, step.y1.data(), step.y0.data(), std::plus());
      std::fill_n(k[0], n, 0.0);
    }
    for (int s = entry.stages; s >= 1; --s) {
      const bool implicit = entry.method->diagonal != 0, last = s == entry.method->last;
      if (implicit) solve_stage(entry, entry.evaluations[s - 1], k[s], last);
      next_state_ = s > 1 ? state_of(entry, s - 1) : state_of(earlier, earlier.stages);
      pull(entry, entry.evaluations[s - 1], implicit ? w_.data() : k[s], n);
      if (last) std::transform(bar_.data(), bar_.data() + n, step.y1.data(), bar_.data(), std::plus());
      for (int i = 0; implicit && i < system_.symbols->states * entry.lanes; ++i) {
        // The same as the pullback has given, without a stiff Jacobian's rounding. Only the pullback knows of
        // NaN.
        if (step.h[i] != 0) bar_[i] = 0 * bar_[i] + (w_[i] - k[s][i]) / (step.h[i] * entry.method->diagonal);
      }
      settle(entry);
      Versions<reverse_to_previous>::best()(*entry.method, s, n, step.h.data(), bar_.data(), k);
      std::swap(bar_, owed_bar_);
      owed_stage_ = s;
    }
    settle(entry);
    for_each_counting(entry, [&](int i, std::size_t at) {
      costate_[at] = step.y0[i];
      carried_[at] = k[0][i];
      if (std::abs(step.y0[i]) <= resting_costate<double>) return;
      if (rests(entry, i)) {
        costate_[at] = tamed(costate_[at]);
        carried_[at] = tamed(carried_[at]);
      }
      if (std::isfinite(step.y0[i])) return;
      const int lane = i % entry.lanes;
      merge(outcomes_[entry.jobs[lane]], {.status = Status::not_finite, .time = entry.t[lane]},
            Pass::backward);
    });
    for (const int lane : step.lanes) outcomes_[entry.jobs[lane]].derivative_stats += work_;
  }

  /// Whether an entry of the model's states was the same in all stages of a step.
  bool rests(const Tape::Entry& entry, int i) const {
    return i < system_.symbols->states * entry.lanes &&
           std::all_of(entry.evaluations, entry.evaluations + entry.stages,
                       [&](const Tape::Evaluation& at) { return at.y[i] == entry.evaluations[0].y[i]; });
  }

  /// The next pullback needs only a part of a stage's cotangent. The rest is passed on while a GPU works.
  void settle(const Tape::Entry& entry) {
    if (owed_stage_ == 0) return;
    Versions<reverse_the_rest>::best()(*entry.method, std::exchange(owed_stage_, 0),
                                       system_.rows * entry.lanes, step_->h.data(), owed_bar_.data(),
                                       step_->y0.data(), step_->k());
  }

  void meanwhile(const Tape::Entry& entry) {
    settle(entry);
    coming_->take_in_some();
    constexpr std::size_t cache_line = 64 / sizeof(double);
    for (std::size_t i = 0; i < next_state_.size(); i += cache_line)
      __builtin_prefetch(&next_state_[i], 0, 2);
  }

  /// Finds w. The integral's row does not feed back, so its part is known, and moves to the right-hand side.
  void solve_stage(const Tape::Entry& entry, const Tape::Evaluation& at, const double* k_bar, bool last) {
    const StepCotangents& step = *step_;
    const std::size_t lanes = entry.lanes;
    const double gamma = entry.method->diagonal;
    w_.assign(k_bar, k_bar + system_.rows * lanes);
    for (std::size_t i = 0; last && i < w_.size(); ++i) w_[i] += gamma * step.h[i] * step.y1[i];
    if (system_.integral_row >= 0) {
      integrand_.run(entry.lanes, {at.t, at.y, entry.context, &w_[system_.integral_row * lanes]},
                     {bar_.data()});
      for (std::size_t i = 0; i < system_.symbols->states * lanes; ++i) w_[i] += gamma * step.h[i] * bar_[i];
    }
    NewtonMatrix& matrix = prepared_.newton();
    matrix.linearise(entry.lanes, at.t, at.y, entry.context);
    for (const int lane : step.lanes) {
      matrix.factor(lane, gamma * step.h[lane]);
      matrix.solve(lane, {&w_[lane], lanes}, true, std::clamp(1e-3 * prepared_.options.rtol, 1e-13, 1e-6));
    }
    ++work_.factorisations;
  }

  /// Calls `body` with an entry's index among the lanes, and among the members.
  template <class Body>
  void for_each_counting(const Tape::Entry& entry, Body body) {
    const std::size_t members = run_.members();
    const int* jobs = entry.jobs;
    for (int row = 0, first = 0; row < system_.rows; ++row, first += entry.lanes) {
      for (const int lane : step_->lanes) body(first + lane, row * members + jobs[lane]);
    }
  }

  /// bar = (df/dy)' cotangent, and gradient += (df/dp)' cotangent
  void pull(const Tape::Entry& entry, const Tape::Evaluation& at, const double* cotangent, int n) {
    if (std::all_of(cotangent, cotangent + n, [](double value) { return value == 0; }))
      return void(std::fill_n(bar_.data(), n, 0.0));
    (at.kept != nullptr ? restoring_ : recomputing_)
        .run(entry.lanes, {at.t, at.y, entry.context, cotangent}, {bar_.data()}, at.kept,
             [this, &entry] { meanwhile(entry); });
    ++work_.rhs_evals;
  }

  PreparedModel& prepared_;
  const System& system_;
  Run& run_;
  ActivationLayout layout_;
  std::optional<Program> probe_initial_;
  std::vector<double> factors_;  // See probe_seeds.
  Tape tape_;
  Checkpoints checkpoints_;
  JumpAdjoint jump_adjoint_;
  Program restoring_, recomputing_, integrand_;
  std::vector<double> given_, start_, context_;

  // Of the current backward pass.
  Outcome* outcomes_ = nullptr;
  double* costate_ = nullptr;
  Stats work_;
  std::vector<int> next_;
  std::vector<double> carried_;  // For each member, like the costate.
  std::vector<double> bar_, owed_bar_, w_;
  int owed_stage_ = 0;
  std::span<const double> next_state_;  // On the tape, and so out of the cache.
  StepCotangents even_, odd_, *step_ = &even_, *coming_ = &odd_;
};

}  // namespace

std::unique_ptr<Mode> discrete_adjoint(PreparedModel& prepared) {
  return std::make_unique<DiscreteAdjoint>(prepared, pullback_of(prepared.system));
}

}  // namespace costate::detail
