// costate's own methods on the host. All lanes go through the stages together.
//
// A small model's explicit step is one call of compiled code. Otherwise the sums of the stages are loops over
// whole matrices, with a call of the right-hand side between them. While a GPU works on one stage, the host
// forms all of the next stage's sum that does not depend on it.
#include "solvers/control/stepping_loop.hpp"
#include "solvers/methods/compiled_step.hpp"
#include "solvers/methods/stepper.hpp"
#include "src/base/isa.hpp"

namespace costate::detail {

namespace {

/// With fewer, working ahead costs more than it hides.
constexpr int least_entries_to_work_ahead = 128;

using In = const double*;
using Out = double* __restrict;

COSTATE_PORTABLE void all_stage_states(const Tableau& method, int s, int n, In h, In y, Rows<double> k,
                                       Out out) {
  stage_state<double>(method, s, n, h, y, k, out);
}

COSTATE_PORTABLE void all_sums(In weights, int count, int n, Rows<double> k, Out sum) {
  weigh<double>(weights, count, n, k, sum);
}

/// Completes a stage's state from the sum over all stages but the one just before.
COSTATE_PORTABLE void add_previous(double weight, int n, In h, In y, In sum, In k, Out out) {
  COSTATE_EACH(i, n) out[i] = y[i] + h[i] * (sum[i] + weight * k[i]);
}

COSTATE_PORTABLE void all_errors(const Tableau& method, int n, In h, In y0, In y1, Rows<double> k,
                                 double rtol, In atol, Out out, Out scratch) {
  step_errors<double>(method, n, h, y0, y1, k, rtol, atol, out, scratch);
}

COSTATE_PORTABLE void all_terms(const Tableau& method, int n, In h, In y0, In y1, Rows<double> k,
                                Rows<double> terms) {
  interpolant_terms<double>(method, n, h, y0, y1, k, terms);
}

/// The worst of each lane's entries in some rows of a matrix.
COSTATE_PORTABLE void worst_of_rows(In matrix, int rows, int lanes, Out worst) {
  if (lanes == 1) *worst = largest_error(matrix, rows);
  if (lanes > 1) std::fill_n(worst, lanes, 0.0);
  for (int row = 0; lanes > 1 && row < rows; ++row, matrix += lanes) {
    for (int lane = 0; lane < lanes; ++lane) worst[lane] = worse(worst[lane], matrix[lane]);
  }
}

class RungeKuttaStepper final : public Stepper {
 public:
  explicit RungeKuttaStepper(const Tableau& method) : method_(method) {}
  RungeKuttaStepper(const RungeKuttaStepper&) = delete;
  RungeKuttaStepper& operator=(const RungeKuttaStepper&) = delete;

  const Tableau* tableau() const override { return &method_; }
  void attempt(Problem& problem, Lanes& lanes) override;

 private:
  template <bool Alone>
  struct Attempt;

  void resize();
  Rows<double> terms() { return {terms_.data(), lanes_->k.stride}; }

  Stage at(int stage, const double* state, double* slope) const {
    return {stage, lanes_->count, lanes_->jobs.data(), lanes_->stage_t.data(), state, lanes_->context.data(),
            slope};
  }

  void find_times(int stage, double* times) const {
    const Lanes& lanes = *lanes_;
    const double c = method_.c[stage];
    const double *from = c == 1 ? lanes.t_next.data() : lanes.t.data(), share = c == 1 ? 0 : c;
    for (int lane = 0, count = lanes.count; lane < count; ++lane)
      times[lane] = std::min(std::max(from[lane] + share * h_[lane], earliest_[lane]), latest_[lane]);
  }

  /// Sets the times of a stage, and the part of its state that the earlier stages give.
  void begin_stage(int stage, double* state);
  void evaluate_stages(int first, int last);
  /// Does what needs nothing of the stage under way, while a GPU works on that.
  void work_ahead();
  void ask_for_interpolants();
  /// What a compiled step needs for the stages up to `last`.
  CompiledStep::Arguments arguments(int first, int last);

  const Tableau& method_;
  Problem* problem_ = nullptr;
  Lanes* lanes_ = nullptr;
  CompiledStep* compiled_ = nullptr;
  const std::function<void()> meanwhile_ = [this] { work_ahead(); };
  int sized_for_ = 0;  // Lanes.
  const CompiledStep* cleared_for_ = nullptr;
  int under_way_ = 0;
  int prepared_ = 0;  // The stage whose times are in times_, and whose earlier terms are in spare_.
  bool asked_ = false;
  std::vector<char> wants_;
  std::vector<double> earliest_,
      latest_;  // Each lane's LaneControl::interior, where a loop can vectorise over it.
  AlignedDoubles h_, k_, terms_, spare_, times_, errors_;  // Matrices.
};

/// The group that `attempt_step` works on.
template <bool Alone>
struct RungeKuttaStepper::Attempt : LaneGroup<Alone> {
  using LaneGroup<Alone>::lanes;
  using LaneGroup<Alone>::count;
  using LaneGroup<Alone>::each;

  explicit Attempt(RungeKuttaStepper& stepper)
      : LaneGroup<Alone>(*stepper.lanes_), stepper(stepper), problem(*stepper.problem_) {}

  const Tableau& method() const { return stepper.method_; }
  bool iterates() const { return method().diagonal != 0; }

  void evaluate_fresh_slopes() {
    problem.evaluate(stepper.at(0, lanes.y.data(), lanes.work.data()));
    problem.restarted(lanes.fresh.data());
    lanes.copy_where(lanes.fresh, lanes.work.data(), lanes.slope.data());
  }

  void evaluate_trial() {
    problem.evaluate(stepper.at(Stage::trial, lanes.y_next.data(), lanes.work.data()));
  }

  void evaluate_residual() {
    problem.evaluate_residual(stepper.at(Stage::trial, lanes.y_next.data(), lanes.work.data()));
  }
  bool is_algebraic(int row) const { return lanes.is_algebraic[row] != 0; }

  void begin_step() {
    each([&](const Lane<Alone>& m) {
      stepper.h_[m.index] = m.t_next - m.t;
      stepper.earliest_[m.index] = m.control.interior.start;
      stepper.latest_[m.index] = m.control.interior.end;
    });
    stepper.prepared_ = 0;
    stepper.asked_ = false;
    lanes.term_count = 0;
    if (stepper.compiled_ != nullptr) return;
    repeat_first_row(stepper.h_.data(), lanes.rows, count());
    std::copy_n(lanes.slope.data(), lanes.entries(), lanes.k[0]);
  }

  void take_direct_step() {
    if (stepper.compiled_ == nullptr) {
      stepper.evaluate_stages(1, method().last);
      return measure_errors();
    }
    double* errors = stepper.errors_.data();
    stepper.compiled_->take(lanes, stepper.arguments(1, method().last), errors);
    const int directions = stepper.compiled_->directions();
    double* of_tangents = errors + count();
    if (directions > 1) {
      Versions<worst_of_rows>::best()(of_tangents, directions, count(), stepper.spare_.data());
      of_tangents = stepper.spare_.data();
    }
    keep_errors(errors, of_tangents);
  }

  void measure_errors() {
    double *entries = lanes.work.data(), *errors = stepper.errors_.data();
    Versions<all_errors>::best()(method(), lanes.entries(), stepper.h_.data(), lanes.y.data(),
                                 lanes.y_next.data(), lanes.k, lanes.settings.rtol, lanes.atol.data(),
                                 entries, stepper.spare_.data());
    const int rows = lanes.model.rows;
    Versions<worst_of_rows>::best()(entries, rows, count(), errors);
    Versions<worst_of_rows>::best()(entries + rows * count(), lanes.rows - rows, count(), errors + count());
    keep_errors(errors, errors + count());
  }

  void keep_errors(const double* of_states, const double* of_tangents) {
    each([&](Lane<Alone>& m) {
      m.trial.state_error = of_states[m.index];
      m.trial.tangent_error = of_tangents[m.index];
    });
  }

  bool needs_interpolant(const Lane<Alone>& m) {
    return stepper.asked_ ? stepper.wants_[m.index] != 0 : problem.needs_interpolant(m.job, m.t_next);
  }

  void interpolate() {
    lanes.term_count = method().terms;
    const int first = method().last + 1, last = method().stages - 1;
    if (stepper.compiled_ != nullptr)
      return stepper.compiled_->interpolate(lanes, stepper.arguments(first, last), stepper.terms());
    stepper.evaluate_stages(first, last);
    Versions<all_terms>::best()(method(), lanes.entries(), stepper.h_.data(), lanes.y.data(),
                                lanes.y_next.data(), lanes.k, stepper.terms());
  }

  void look_for_features() { problem.shorten(lanes); }
  void keep_last_stages() { lanes.copy_where(lanes.accepted, lanes.k[method().last], lanes.slope.data()); }

  void factorise() {
    problem.linearise(stepper.at(0, lanes.y.data(), nullptr));
    each([&](Lane<Alone>& m) {
      problem.factor(m.index, (m.t_next - m.t) * method().diagonal,
                     m.model.fixed || m.control.needs_whole_matrix());
      ++m.control.outcome.stats.factorisations;
    });
  }

  void begin_stage(int s) {
    stepper.begin_stage(s, lanes.base.data());
    Versions<all_sums>::best()(method().guess[s], s, lanes.entries(), lanes.k, lanes.k[s]);
  }

  static Column<double, Alone> stage_slope(const Lane<Alone>& m, int s) { return m.k[s]; }
  void solve(const Lane<Alone>& m) { problem.solve(m.index, m.work.data, count()); }
  void end_stage(int s) { problem.solved(stepper.at(s, lanes.y_next.data(), lanes.k[s])); }

  RungeKuttaStepper& stepper;
  Problem& problem;
};

void RungeKuttaStepper::attempt(Problem& problem, Lanes& lanes) {
  problem_ = &problem;
  lanes_ = &lanes;
  compiled_ = method_.diagonal == 0 ? problem.compiled_step(method_) : nullptr;
  if (sized_for_ != lanes.count || cleared_for_ != compiled_) resize();
  lanes.k = {k_.data(), skewed(lanes.entries())};
  lanes.terms = {terms_.data(), lanes.k.stride};
  with_lane_count(lanes, [&](auto alone) {
    Attempt<alone> group(*this);
    attempt_step(group);
    if (group.iterates()) group.each([](auto& m) { m.control.count_iteration(m.trial.fault == Status::ok); });
  });
}

void RungeKuttaStepper::resize() {
  const std::size_t lanes = lanes_->count, size = lanes_->entries();
  const auto grow = [](auto& array, std::size_t count) { array.resize(std::max(array.size(), count)); };
  grow(wants_, lanes);
  for (auto* array : {&earliest_, &latest_}) grow(*array, lanes);
  for (auto* matrix : {&h_, &spare_, &errors_}) grow(*matrix, size + lanes);
  grow(times_, lanes * method_.stages);
  grow(k_, skewed(size) * method_.stages);
  grow(terms_, skewed(size) * method_.terms);
  if (compiled_ != nullptr) {
    std::fill_n(k_.begin(), skewed(size) * method_.stages, 0);
    std::fill_n(terms_.begin(), skewed(size) * method_.terms, 0);
  }
  sized_for_ = lanes_->count;
  cleared_for_ = compiled_;
}

CompiledStep::Arguments RungeKuttaStepper::arguments(int first, int last) {
  const std::size_t lanes = lanes_->count;
  for (int s = first; compiled_->reads_time() && s <= last; ++s) find_times(s, &times_[s * lanes]);
  std::fill_n(&h_[lanes], lanes, lanes_->settings.rtol);
  return {times_.data(), h_.data(),
          first <= last ? problem_->room_to_save(*compiled_, *lanes_, last) : nullptr};
}

void RungeKuttaStepper::begin_stage(int stage, double* state) {
  const int n = lanes_->entries();
  const double* y = lanes_->y.data();
  if (stage == prepared_) {
    std::copy_n(times_.data(), lanes_->count, lanes_->stage_t.data());
    Versions<add_previous>::best()(method_.a[stage][stage - 1], n, h_.data(), y, spare_.data(),
                                   lanes_->k[stage - 1], state);
  } else {
    find_times(stage, lanes_->stage_t.data());
    Versions<all_stage_states>::best()(method_, stage, n, h_.data(), y, lanes_->k, state);
  }
}

void RungeKuttaStepper::evaluate_stages(int first, int last) {
  const bool works_ahead = first == 1 && lanes_->entries() >= least_entries_to_work_ahead;
  for (under_way_ = first; under_way_ <= last; ++under_way_) {
    double* state = under_way_ == method_.last ? lanes_->y_next.data() : lanes_->work.data();
    begin_stage(under_way_, state);
    Stage stage = at(under_way_, state, lanes_->k[under_way_]);
    stage.meanwhile = works_ahead ? &meanwhile_ : nullptr;
    problem_->evaluate(stage);
  }
}

void RungeKuttaStepper::work_ahead() {
  if (under_way_ == method_.last) return ask_for_interpolants();
  prepared_ = under_way_ + 1;
  find_times(prepared_, times_.data());
  Versions<all_sums>::best()(method_.a[prepared_], under_way_, lanes_->entries(), lanes_->k, spare_.data());
}

void RungeKuttaStepper::ask_for_interpolants() {
  const Lanes& lanes = *lanes_;
  for (int lane = 0; lane < lanes.count; ++lane)
    wants_[lane] = problem_->needs_interpolant(lanes.jobs[lane], lanes.t_next[lane]) ? 1 : 0;
  asked_ = true;
}

}  // namespace

std::unique_ptr<Stepper> runge_kutta_stepper(const Tableau& method) {
  return std::make_unique<RungeKuttaStepper>(method);
}

}  // namespace costate::detail
