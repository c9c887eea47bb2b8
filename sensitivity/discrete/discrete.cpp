// The discrete adjoint on the host. It solves onto a Tape, and goes back through the entries of that and the
// jumps between them. reverse_stage.hpp has the equations.
#include <cmath>
#include <utility>

#include "sensitivity/common/checkpoints.hpp"
#include "sensitivity/common/jump_adjoint.hpp"
#include "sensitivity/common/mode.hpp"
#include "sensitivity/discrete/staged_reverse_step.hpp"
#include "sensitivity/forward/tangent_pass.hpp"
#include "solvers/methods/runge_kutta.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {
namespace {

ActivationLayout what_to_keep(const System& system, const Signature& pullback) {
  std::vector<Expr> needed = pullback.outputs[0];
  for (const ParameterCotangent& gradient : pullback.gradients) needed.push_back(gradient.cotangent);
  return {*system.graph, ids_of(system.rhs), ids_of(needed)};
}

class DiscreteAdjoint final : public Mode {
 public:
  explicit DiscreteAdjoint(PreparedModel& prepared)
      : prepared_(prepared),
        system_(prepared.system),
        run_(prepared.run),
        pullback_(pullback_of(system_, system_.rhs)),
        layout_(what_to_keep(system_, pullback_)),
        tape_(prepared, equations(), pullback_, layout_),
        checkpoints_(tape_),
        jump_adjoint_(prepared),
        staged_(prepared, pullback_, layout_) {}

  bool has_probe() const override { return probe_initial_.has_value(); }

  void forward() override {
    ForwardPass::Task task = run_.task(has_probe() ? start_with_probe() : run_.initial.data(), system_.rows);
    if (has_probe()) task.context = context_.data();
    task.log = &jump_adjoint_.log;
    checkpoints_.solve(task, TapeBudget(prepared_));
  }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    outcomes_ = outcomes.data();
    costate_ = costate;
    carried_.assign(run_.initial.size(), 0);
    k0_bar_.resize(carried_.size());
    y0_bar_.resize(carried_.size());
    next_.clear();
    for (const Timeline& line : run_.timelines) next_.push_back(line.count - 1);
    const StepCotangents::Source source{system_.rows, run_.timelines.data(), cotangents, outcomes_,
                                        next_.data()};

    for_each_program(&Program::discard_gradient);
    jump_adjoint_.begin(cotangents);
    checkpoints_.backward([&] { reverse_segment(source); });
    for_each_program(&Program::finish_gradient);
    jump_adjoint_.finish();
  }

 private:
  static constexpr Tape::Entry nothing{};

  ForwardPass::Equations equations() {
    const Options& options = prepared_.options;
    if (!options.probe || options.fixed_step > 0) return prepared_.equations();
    Variational probed(prepared_, probe_seeds(system_, options.seed, &factors_), 1);
    probe_initial_.emplace(*system_.graph, std::move(probed.initial), prepared_.workspace);
    probed.equations.stepping.probes = true;
    return std::move(probed.equations);
  }

  const double* start_with_probe() {
    const std::size_t members = run_.members(), size = run_.given.size();
    given_.assign(2 * size, 0);
    std::ranges::copy(run_.given, given_.begin());
    if (!prepared_.differentiated_rows().empty()) {
      const std::vector<double> start = probe_start(system_, prepared_.options.seed,
                                                    prepared_.options.by_initial),
                                sizes = prepared_.row_sizes();
      for (std::size_t i = 0; i < size; ++i) given_[size + i] = op::scale(start[i / members], sizes[i]);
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

  void reverse(const Tape::Entry& entry, const Tape::Entry& earlier) {
    StepCotangents& step = *step_;
    const std::size_t members = run_.members();
    const bool is_compiled = entry.evaluations == nullptr;
    double* carrier = step.k()[is_compiled || entry.stages == 0 ? 0 : entry.method->last];
    for (const int lane : step.lanes) {
      const int job = entry.moves[lane].job;
      step.add_at_end(lane, costate_ + job, members);
      for (int row = 0; row < system_.rows; ++row)
        carrier[row * entry.lanes + lane] += carried_[row * members + job];
    }

    Stats work{.steps = 1, .rhs_evals = static_cast<std::size_t>(entry.stages)};
    if (is_compiled) {
      const CompiledReverseStep::OfInterpolant inside{step.y0.data(), step.terms()};
      tape_.reverse_step()->run(
          {entry.lanes, step.h.data(), entry.context, entry.saved, step.y1.data(), carrier},
          step.is_interpolated() ? &inside : nullptr, y0_bar_.data(), k0_bar_.data());
    } else {
      step.take_in_some();  // A step that an event cut short ends on its interpolant.
      work = staged_.run(entry, step, earlier, *coming_);
    }
    for (const int lane : step.lanes) {
      take_costate(entry, lane, is_compiled ? y0_bar_.data() : step.y0.data(),
                   is_compiled ? k0_bar_.data() : step.k()[0]);
      outcomes_[entry.moves[lane].job].derivative_stats += work;
    }
  }

  /// A lane's costate at the start of an entry, and what is carried to the step before.
  void take_costate(const Tape::Entry& entry, int lane, const double* y0_bar, const double* k0_bar) {
    const Tape::Move& move = entry.moves[lane];
    const std::size_t members = run_.members();
    for (int row = 0, i = lane; row < system_.rows; ++row, i += entry.lanes) {
      const std::size_t at = row * members + move.job;
      costate_[at] = y0_bar[i];
      carried_[at] = k0_bar[i];
      if (std::abs(y0_bar[i]) <= resting_costate<double>) continue;
      if (row < system_.symbols->states && rests(entry, i)) {
        costate_[at] = tamed(costate_[at]);
        carried_[at] = tamed(carried_[at]);
      }
      if (!std::isfinite(y0_bar[i]))
        merge(outcomes_[move.job], {.status = Status::not_finite, .time = move.t}, Pass::backward);
    }
  }

  /// Whether an entry of the state was the same in all stages of a step.
  bool rests(const Tape::Entry& entry, int i) const {
    for (int s = 2; s <= std::min(entry.stages, entry.stages > 0 ? entry.method->last : 0); ++s) {
      if (tape_.state_at(entry, s)[i] != tape_.state_at(entry, 1)[i]) return false;
    }
    return true;
  }

  /// For those that add to the gradient.
  void for_each_program(void (Program::*action)()) {
    for (Program* program : staged_.programs()) (program->*action)();
    if (tape_.reverse_step() == nullptr) return;
    for (Program* program : tape_.reverse_step()->programs()) (program->*action)();
  }

  PreparedModel& prepared_;
  const System& system_;
  Run& run_;
  Signature pullback_;
  ActivationLayout layout_;
  std::optional<Program> probe_initial_;
  std::vector<double> factors_;  // See probe_seeds.
  Tape tape_;
  Checkpoints<ForwardPass> checkpoints_;
  JumpAdjoint jump_adjoint_;
  StagedReverseStep staged_;
  std::vector<double> given_, start_, context_;

  // Of the current backward pass.
  Outcome* outcomes_ = nullptr;
  double* costate_ = nullptr;
  std::vector<int> next_;
  std::vector<double> carried_;          // For each member, like the costate.
  std::vector<double> y0_bar_, k0_bar_;  // Of a compiled step.
  StepCotangents even_, odd_, *step_ = &even_, *coming_ = &odd_;
};

}  // namespace

std::unique_ptr<Mode> discrete_adjoint(PreparedModel& prepared) {
  return std::make_unique<DiscreteAdjoint>(prepared);
}

}  // namespace costate::detail
