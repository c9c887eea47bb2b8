// The discrete adjoint: the exact derivative of the computed solution, with its step sizes held fixed.
// A step is
//
//   Y[s] = y0 + h sum_j a[s][j] k[j],   k[s] = f(Y[s]),   y1 = Y[last],
//
// so from the last stage down, bar = (df/dy)' k_bar[s] is added to y0_bar and h a[s][j] bar to k_bar[j], and
// (df/dp)' k_bar[s] to the gradient. k[0] is the previous step's k[last]; its cotangent is carried there.
#include <cmath>

#include "sensitivity/mode.hpp"
#include "sensitivity/tangents.hpp"
#include "sensitivity/tape.hpp"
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

COSTATE_PORTABLE void reverse_terms(const Tableau& method, int n, const double* h, Rows<double> terms_bar,
                                    double* y0_bar, double* y1_bar, Rows<double> k_bar) {
  reverse_interpolant_terms<double>(method, n, h, terms_bar, y0_bar, y1_bar, k_bar);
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
    if (options.probe && options.step == 0 && !simulator.switches.has_many_kinks()) {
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
    cotangents_ = cotangents;
    outcomes_ = outcomes.data();
    costate_ = costate;
    size_ = skewed(run_.initial.size());
    carried_.assign(size_, 0);
    for (auto* matrix : {&h_, &y0_bar_, &y1_bar_, &bar_}) matrix->resize(size_);
    k_bar_.resize(size_ * method_.stages);
    terms_bar_.resize(size_ * method_.terms);
    next_.clear();
    for (const Timeline& line : run_.timelines) next_.push_back(line.count - 1);

    restoring_.discard_gradient();
    recomputing_.discard_gradient();
    const std::vector<Tape::Entry>& entries = tape_->entries();
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) reverse(*entry);
    restoring_.finish_gradient();
    recomputing_.finish_gradient();
  }

 private:
  Rows<double> k_bar() { return {k_bar_.data(), size_}; }
  Rows<double> terms_bar() { return {terms_bar_.data(), size_}; }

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

  /// Lanes that do not count keep a zero cotangent, which wins over whatever they hold.
  void reverse(const Tape::Entry& entry) {
    const int n = system_.rows * entry.lanes, carrier = entry.stages == 0 ? 0 : method_.last;
    counting_.clear();
    for (int lane = 0; lane < entry.lanes; ++lane) {
      if (entry.marked[lane] != 0 && outcomes_[entry.jobs[lane]].ok()) counting_.push_back(lane);
    }
    for (int s = 0; s <= entry.stages; ++s) std::fill_n(k_bar()[s], n, 0.0);
    std::fill_n(y0_bar_.data(), n, 0.0);
    std::fill_n(y1_bar_.data(), n, 0.0);
    for_each_counting(entry, [&](int i, std::size_t at) {
      y1_bar_[i] = costate_[at];
      k_bar()[carrier][i] = carried_[at];
    });
    evaluations_ = 0;
    entry.stages == 0 ? reverse_restart(entry, n) : reverse_step(entry, n);
    for_each_counting(entry, [&](int i, std::size_t at) {
      costate_[at] = y0_bar_[i];
      carried_[at] = k_bar()[0][i];
    });
    const Stats work{.steps = entry.stages > 0 ? 1U : 0U, .rhs_evals = evaluations_};
    for (const int lane : counting_) outcomes_[entry.jobs[lane]].derivative_stats += work;
    for_each_counting(entry, [&](int i, std::size_t /*at*/) {
      if (std::isfinite(y0_bar_[i])) return;
      const int lane = i % entry.lanes;
      merge(outcomes_[entry.jobs[lane]], {.status = Status::not_finite, .time = entry.t[lane]},
            Pass::backward);
    });
  }

  /// Calls `body` with an entry's index among the lanes, and among the members.
  template <class Body>
  void for_each_counting(const Tape::Entry& entry, Body body) {
    const std::size_t members = run_.members();
    for (int row = 0; row < system_.rows; ++row) {
      for (const int lane : counting_) body(row * entry.lanes + lane, row * members + entry.jobs[lane]);
    }
  }

  void reverse_restart(const Tape::Entry& entry, int n) {
    pull(entry, entry.evaluations[0], k_bar()[0], n);
    for (int i = 0; i < n; ++i) y0_bar_[i] = y1_bar_[i] + bar_[i];
    std::fill_n(k_bar()[0], n, 0.0);
  }

  void reverse_step(const Tape::Entry& entry, int n) {
    for (int lane = 0; lane < entry.lanes; ++lane) h_[lane] = entry.t_next[lane] - entry.t[lane];
    repeat_first_row(h_.data(), system_.rows, entry.lanes);
    if (add_outputs(entry, n)) {
      Versions<reverse_terms>::best()(method_, n, h_.data(), terms_bar(), y0_bar_.data(), y1_bar_.data(),
                                      k_bar());
    }
    for (int s = entry.stages; s >= 1; --s) {
      pull(entry, entry.evaluations[s - 1], k_bar()[s], n);
      if (s == method_.last)
        std::transform(bar_.data(), bar_.data() + n, y1_bar_.data(), bar_.data(), std::plus());
      Versions<reverse_stage>::best()(method_, s, n, h_.data(), bar_.data(), y0_bar_.data(), k_bar());
    }
  }

  /// Takes in the cotangents of the step's outputs. True if any came from the interpolant.
  bool add_outputs(const Tape::Entry& entry, int n) {
    const int lanes = entry.lanes;
    const std::size_t rows = system_.rows;
    const Rows<double> terms = terms_bar();
    double *y0_bar = y0_bar_.data(), *y1_bar = y1_bar_.data();
    bool interpolated = false;
    for (const int lane : counting_) {
      const Timeline line = run_.timelines[entry.jobs[lane]];
      const double t = entry.t[lane], t_next = entry.t_next[lane], per_time = 1 / (t_next - t);
      int output = next_[entry.jobs[lane]];
      for (; output >= 0 && line.before(t, line.time(output)); --output) {
        const double* bar = cotangents_ + (line.first + line.slot(output)) * rows;
        if (line.time(output) == t_next) {
          for (int i = lane; i < n; i += lanes) y1_bar[i] += *bar++;
          continue;
        }
        for (int m = 0; !interpolated && m < method_.terms; ++m) std::fill_n(terms[m], n, 0.0);
        interpolated = true;
        with_basis(method_.terms, (line.time(output) - t) * per_time, [&](const auto& basis) {
          for (int i = lane; i < n; i += lanes) basis.reverse(*bar++, y0_bar[i], terms, i);
        });
      }
      next_[entry.jobs[lane]] = output;
    }
    return interpolated;
  }

  /// bar = (df/dy)' cotangent, and gradient += (df/dp)' cotangent
  void pull(const Tape::Entry& entry, const Tape::Evaluation& at, const double* cotangent, int n) {
    if (std::all_of(cotangent, cotangent + n, [](double value) { return value == 0; }))
      return void(std::fill_n(bar_.data(), n, 0.0));
    (at.kept != nullptr ? restoring_ : recomputing_)
        .run(entry.lanes, {at.t, at.y, entry.context, cotangent}, {bar_.data()}, at.kept);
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
  const double* cotangents_ = nullptr;
  Outcome* outcomes_ = nullptr;
  double* costate_ = nullptr;
  std::size_t size_ = 0, evaluations_ = 0;
  std::vector<int> counting_;    // The lanes of the current entry.
  std::vector<int> next_;        // Each member's last output that is not yet taken in.
  std::vector<double> carried_;  // For each member, like the costate.
  std::vector<double> h_, y0_bar_, y1_bar_, bar_, k_bar_, terms_bar_;
};

}  // namespace

std::unique_ptr<Mode> discrete_adjoint(Simulator& simulator) {
  return std::make_unique<DiscreteAdjoint>(simulator, pullback_of(simulator.system));
}

}  // namespace costate::detail
