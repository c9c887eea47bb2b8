// The discrete adjoint: the exact derivative of the computed solution, with its step sizes held fixed.
// A step is
//
//   Y[s] = y0 + h sum_j a[s][j] k[j],   k[s] = f(Y[s]),   y1 = Y[last],
//
// so from the last stage down, bar = (df/dy)' k_bar[s] is added to y0_bar and h a[s][j] bar to k_bar[j], and
// (df/dp)' k_bar[s] to the gradient. k[0] is the previous step's k[last]; its cotangent is carried there.
#include <cmath>

#include "sensitivity/mode.hpp"
#include "sensitivity/step_cotangents.hpp"
#include "sensitivity/tangents.hpp"
#include "solvers/runge_kutta.hpp"
#include "src/device/isa.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/random.hpp"

namespace costate::detail {
namespace {

COSTATE_PORTABLE void reverse_stage(const Tableau& method, int s, int n, const double* h, const double* bar,
                                    double* y_bar, Rows<double> k_bar) {
  reverse_stage_state<double>(method, s, n, h, bar, y_bar, k_bar);
}

Signature pullback_of(const System& system) {
  const std::vector<Expr> bar = system.like_state();
  return {.inputs = {{system.time}, system.state, system.context, bar},
          .outputs = {vjp(system.rhs, system.state, bar)},
          .gradients = system.parameter_cotangents(system.rhs, bar)};
}

KeptLayout what_to_keep(const System& system, const Signature& pullback) {
  std::vector<Expr> needed = pullback.outputs[0];
  for (const ParameterCotangent& gradient : pullback.gradients) needed.push_back(gradient.cotangent);
  return {*system.graph, ids_of(system.rhs), ids_of(needed)};
}

Signature restoring(Signature signature, const KeptLayout& layout) {
  signature.restores = &layout;
  return signature;
}

class DiscreteAdjoint final : public Mode {
 public:
  DiscreteAdjoint(Simulator& simulator, const Signature& pullback)
      : simulator_(simulator),
        system_(simulator.system),
        run_(simulator.run),
        method_(*system_.stepping.method),
        layout_(what_to_keep(system_, pullback)),
        restoring_(*system_.graph, restoring(pullback, layout_), simulator.workspace),
        recomputing_(*system_.graph, pullback, simulator.workspace) {
    const Options& options = simulator.options;
    Signature rhs{.inputs = {{system_.time}, system_.state, system_.context}, .outputs = {system_.rhs}};
    Stepping stepping = simulator.stepping(system_.stepping.atol);
    if (options.probe && options.step == 0) {
      Variational probed(simulator, probe_seeds(system_, options.seed));
      probe_initial_.emplace(*system_.graph, std::move(probed.initial), simulator.workspace);
      rhs = std::move(probed.rhs);
      stepping = std::move(probed.stepping);
      stepping.probe_rows = system_.rows;
    }
    tape_.emplace(*system_.graph, rhs, std::move(stepping), simulator.workspace, system_.rows, layout_,
                  options.activation_memory);
  }

  bool has_probe() const override { return probe_initial_.has_value(); }

  void forward() override {
    tape_->record(run_.task(has_probe() ? start_with_probe() : run_.initial.data(), system_.rows));
  }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    outcomes_ = outcomes.data();
    costate_ = costate;
    carried_.assign(run_.initial.size(), 0);
    bar_.resize(carried_.size());
    next_.clear();
    for (const Timeline& line : run_.timelines) next_.push_back(line.count - 1);
    const StepCotangents::Source source{&method_,   system_.rows, run_.timelines.data(),
                                        cotangents, outcomes_,    next_.data()};

    restoring_.discard_gradient();
    recomputing_.discard_gradient();
    const std::vector<Tape::Entry>& entries = tape_->entries();
    if (!entries.empty()) coming_->begin(source, entries.back());
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
      while (coming_->take_in_some()) {
      }
      std::swap(step_, coming_);
      coming_->begin(source, entry + 1 != entries.rend() ? entry[1] : nothing);
      reverse(*entry);
    }
    restoring_.finish_gradient();
    recomputing_.finish_gradient();
  }

 private:
  static constexpr Tape::Entry nothing{};

  /// The probe also moves whatever else the gradient is taken by. It is the same for every member.
  const double* start_with_probe() {
    const std::size_t members = run_.members(), size = run_.given.size();
    given_.assign(2 * size, 0);
    std::ranges::copy(run_.given, given_.begin());
    Random random(simulator_.options.seed, "initial");
    for (int row = simulator_.first_differentiated_row(); row < system_.rows; ++row) {
      const double entry = random.near_one();
      for (std::size_t i = row * members; i < (row + 1) * members; ++i)
        given_[size + i] = entry * std::max(std::abs(run_.initial[i]), 1.0);
    }
    start_.resize(given_.size());
    probe_initial_->run(run_.members(), {given_.data(), run_.context.data()}, {start_.data()});
    return start_.data();
  }

  void reverse(const Tape::Entry& entry) {
    StepCotangents& step = *step_;
    const int n = system_.rows * entry.lanes;
    const Rows<double> k = step.k();
    for_each_counting(entry, [&, carrier = k[entry.stages == 0 ? 0 : method_.last]](int i, std::size_t at) {
      step.y1[i] += costate_[at];
      carrier[i] += carried_[at];
    });
    evaluations_ = 0;
    if (entry.stages == 0) {  // A restart: k[0] was evaluated here, so nothing is carried further.
      pull(entry, entry.evaluations[0], k[0], n);
      std::transform(bar_.data(), bar_.data() + n, step.y1.data(), step.y0.data(), std::plus());
      std::fill_n(k[0], n, 0.0);
    }
    for (int s = entry.stages; s >= 1; --s) {
      pull(entry, entry.evaluations[s - 1], k[s], n);
      if (s == method_.last)
        std::transform(bar_.data(), bar_.data() + n, step.y1.data(), bar_.data(), std::plus());
      Versions<reverse_stage>::best()(method_, s, n, step.h.data(), bar_.data(), step.y0.data(), k);
    }
    for_each_counting(entry, [&](int i, std::size_t at) {
      costate_[at] = step.y0[i];
      carried_[at] = k[0][i];
      if (std::isfinite(step.y0[i])) return;
      const int lane = i % entry.lanes;
      merge(outcomes_[entry.jobs[lane]], {.status = Status::not_finite, .time = entry.t[lane]},
            Pass::backward);
    });
    const Stats work{.steps = entry.stages > 0 ? 1U : 0U, .rhs_evals = evaluations_};
    for (const int lane : step.lanes) outcomes_[entry.jobs[lane]].derivative_stats += work;
  }

  /// Calls `body` with an entry's index among the lanes, and among the members.
  template <class Body>
  void for_each_counting(const Tape::Entry& entry, Body body) {
    const std::size_t members = run_.members();
    for (int row = 0; row < system_.rows; ++row) {
      for (const int lane : step_->lanes) body(row * entry.lanes + lane, row * members + entry.jobs[lane]);
    }
  }

  /// bar = (df/dy)' cotangent, and gradient += (df/dp)' cotangent
  void pull(const Tape::Entry& entry, const Tape::Evaluation& at, const double* cotangent, int n) {
    if (std::all_of(cotangent, cotangent + n, [](double value) { return value == 0; }))
      return void(std::fill_n(bar_.data(), n, 0.0));
    (at.kept != nullptr ? restoring_ : recomputing_)
        .run(entry.lanes, {at.t, at.y, entry.context, cotangent}, {bar_.data()}, at.kept,
             [this] { coming_->take_in_some(); });
    ++evaluations_;
  }

  Simulator& simulator_;
  const System& system_;
  Run& run_;
  const Tableau& method_;
  KeptLayout layout_;
  std::optional<Tape> tape_;
  std::optional<Program> probe_initial_;
  Program restoring_, recomputing_;
  std::vector<double> given_, start_;

  // Of the current backward pass.

  Outcome* outcomes_ = nullptr;
  double* costate_ = nullptr;
  std::size_t evaluations_ = 0;
  std::vector<int> next_;
  std::vector<double> carried_;  // For each member, like the costate.
  std::vector<double> bar_;
  StepCotangents even_, odd_, *step_ = &even_, *coming_ = &odd_;
};

}  // namespace

std::unique_ptr<Mode> discrete_adjoint(Simulator& simulator) {
  return std::make_unique<DiscreteAdjoint>(simulator, pullback_of(simulator.system));
}

}  // namespace costate::detail
