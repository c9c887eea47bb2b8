#include "solvers/methods/runge_kutta_stepper.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "src/base/isa.hpp"

namespace costate::detail {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();
/// With fewer, working ahead costs more than it hides.
constexpr int least_entries_to_work_ahead = 128;

using In = const double*;
using Out = double* __restrict;

COSTATE_PORTABLE void all_stage_states(const Tableau& method, int s, int n, In h, In y, Rows<double> k,
                                       Out out) {
  stage_state<double>(method, s, n, h, y, k, out);
}

// These two are the same in parts: the sum over all stages but the one just before, and the rest.

COSTATE_PORTABLE void weigh_earlier(const Tableau& method, int s, int n, Rows<double> k, Out sum) {
  weigh<double>(method.a[s], s - 1, n, k, sum);
}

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

}  // namespace

RungeKuttaStepper::RungeKuttaStepper(const Stepping& stepping, const Tableau& method)
    : stepping_(stepping),
      method_(method),
      rows_(static_cast<int>(stepping.atol.size())),
      state_rows_(rows_ - stepping.probe_rows),
      stiffness_limit_(stepping.stiffness_limit()) {}

void RungeKuttaStepper::attempt(Problem& problem, Lanes& lanes) {
  problem_ = &problem;
  lanes_ = &lanes;
  if (std::ssize(h_) != lanes.entries()) resize();
  if (std::any_of(lanes.fresh.begin(), lanes.fresh.begin() + lanes.count, std::identity())) restart();
  std::copy_n(lanes.slope.data(), lanes.entries(), k_.data());
  plan_steps();
  prepared_ = 0;
  asked_ = false;
  take_stages();
  measure_errors();
  build_interpolant();
  look_for_features();
  for (int lane = 0; lane < lanes.count; ++lane) judge(lane);
  lanes.copy_where(lanes.accepted, stages()[method_.last], lanes.slope.data());
}

void RungeKuttaStepper::resize() {
  const std::size_t lanes = lanes_->count, size = lanes_->entries();
  h_.clear();  // Its size says that all are ready, so it comes last.
  for (auto* array : {&stage_t_, &next_stage_t_, &earliest_, &latest_, &error_, &probe_error_, &shares_})
    array->resize(lanes);
  wants_.resize(lanes);
  for (auto* matrix : {&work_, &spare_}) matrix->resize(size);
  k_.resize(std::max(k_.size(), skewed(size) * method_.stages));
  terms_.resize(std::max(terms_.size(), skewed(size) * method_.terms));
  h_.resize(size);
}

Stage RungeKuttaStepper::at(int stage, const double* state, double* slope) const {
  return {stage, lanes_->count, lanes_->jobs.data(), stage_t_.data(), state, lanes_->context.data(), slope};
}

void RungeKuttaStepper::restart() {
  Lanes& lanes = *lanes_;
  for (int lane = 0; lane < lanes.count; ++lane) stage_t_[lane] = lanes.control[lane].inside(lanes.t[lane]);
  problem_->evaluate(at(0, lanes.y.data(), work_.data()));
  problem_->restarted(lanes.fresh.data());
  lanes.copy_where(lanes.fresh, work_.data(), lanes.slope.data());
  bool unsized = false;
  for (int lane = 0; lane < lanes.count; ++lane) {
    lanes.control[lane].outcome.stats.rhs_evals += std::exchange(lanes.fresh[lane], 0);
    unsized = unsized || lanes.control[lane].size == 0;
  }
  if (unsized) choose_first_steps();
}

void RungeKuttaStepper::worst_of(const double* matrix, int first, int last, double* out) const {
  const int lanes = lanes_->count;
  if (lanes == 1) return void(*out = largest_error(matrix + first, last - first));
  std::fill_n(out, lanes, 0.0);
  for (int row = first; row < last; ++row) {
    const double* entries = matrix + static_cast<std::ptrdiff_t>(row) * lanes;
    for (int lane = 0; lane < lanes; ++lane) out[lane] = worse(out[lane], entries[lane]);
  }
}

void RungeKuttaStepper::choose_first_steps() {
  Lanes& lanes = *lanes_;
  const auto norms = [&](auto entry, double* out) {
    for (int i = 0; i < lanes.entries(); ++i)
      spare_[i] = std::abs(entry(i)) / (lanes.atol[i] + stepping_.rtol * std::abs(lanes.y[i]));
    worst_of(spare_.data(), 0, state_rows_, out);
  };
  double *slope = probe_error_.data(), *other = error_.data(), *trial = lanes.t_next.data();
  norms([&](int i) { return lanes.y[i]; }, other);
  norms([&](int i) { return lanes.slope[i]; }, slope);
  for (int lane = 0; lane < lanes.count; ++lane) {
    const StepControl& own = lanes.control[lane];
    trial[lane] = std::min(trial_step(other[lane], slope[lane], own.span), std::abs(own.stop - own.origin));
    const double h = std::copysign(trial[lane], own.stop - own.origin);
    stage_t_[lane] = own.inside(lanes.t[lane] + h);
    for (int i = lane; i < lanes.entries(); i += lanes.count)
      lanes.y_next[i] = lanes.y[i] + h * lanes.slope[i];
  }
  problem_->evaluate(at(Stage::trial, lanes.y_next.data(), work_.data()));
  norms([&](int i) { return work_[i] - lanes.slope[i]; }, other);
  for (int lane = 0; lane < lanes.count; ++lane) {
    StepControl& own = lanes.control[lane];
    if (own.size != 0) continue;
    own.size = std::max(first_step(trial[lane], slope[lane], other[lane], method_.order),
                        16 * smallest_step(lanes.t[lane], own.span, epsilon));
    ++own.outcome.stats.rhs_evals;
  }
}

void RungeKuttaStepper::plan_steps() {
  Lanes& lanes = *lanes_;
  for (int lane = 0; lane < lanes.count; ++lane) {
    const StepControl& own = lanes.control[lane];
    lanes.t_next[lane] =
        stepping_.step > 0
            ? grid_point(own.origin, own.count + 1, own.size, own.stop, epsilon)
            : step_end(lanes.t[lane], within_max_step(own.size, stepping_.max_step, own.stop - lanes.t[lane]),
                       own.stop);
    h_[lane] = lanes.t_next[lane] - lanes.t[lane];
    earliest_[lane] = own.interior.start;
    latest_[lane] = own.interior.end;
  }
  repeat_first_row(h_.data(), rows_, lanes.count);
}

void RungeKuttaStepper::find_times(int stage, double* times) const {
  const Lanes& lanes = *lanes_;
  const double c = method_.c[stage];
  const double *from = c == 1 ? lanes.t_next.data() : lanes.t.data(), share = c == 1 ? 0 : c;
  for (int lane = 0, count = lanes.count; lane < count; ++lane)
    times[lane] = std::min(std::max(from[lane] + share * h_[lane], earliest_[lane]), latest_[lane]);
}

void RungeKuttaStepper::work_ahead() {
  if (under_way_ == method_.last) return ask_for_interpolants();
  prepared_ = under_way_ + 1;
  find_times(prepared_, next_stage_t_.data());
  Versions<weigh_earlier>::best()(method_, prepared_, lanes_->entries(), stages(), spare_.data());
}

void RungeKuttaStepper::begin_stage(int stage, double* state) {
  const int n = lanes_->entries();
  const double* y = lanes_->y.data();
  if (stage == prepared_) {
    stage_t_.swap(next_stage_t_);
    Versions<add_previous>::best()(method_.a[stage][stage - 1], n, h_.data(), y, spare_.data(),
                                   stages()[stage - 1], state);
  } else {
    find_times(stage, stage_t_.data());
    Versions<all_stage_states>::best()(method_, stage, n, h_.data(), y, stages(), state);
  }
}

void RungeKuttaStepper::take_stages() {
  const auto* meanwhile = lanes_->entries() >= least_entries_to_work_ahead ? &meanwhile_ : nullptr;
  for (int s = 1; s <= method_.last; ++s) {
    double* state = s == method_.last ? lanes_->y_next.data() : work_.data();
    begin_stage(s, state);
    Stage stage = at(s, state, stages()[s]);
    stage.meanwhile = meanwhile;
    under_way_ = s;
    problem_->evaluate(stage);
  }
  for (int lane = 0; lane < lanes_->count; ++lane)
    lanes_->control[lane].outcome.stats.rhs_evals += method_.last;
}

void RungeKuttaStepper::ask_for_interpolants() {
  if (std::exchange(asked_, true)) return;
  const Lanes& lanes = *lanes_;
  for (int lane = 0; lane < lanes.count; ++lane)
    wants_[lane] = problem_->needs_interpolant(lanes.jobs[lane], lanes.t_next[lane]) ? 1 : 0;
}

void RungeKuttaStepper::measure_errors() {
  Lanes& lanes = *lanes_;
  Versions<all_errors>::best()(method_, lanes.entries(), h_.data(), lanes.y.data(), lanes.y_next.data(),
                               stages(), stepping_.rtol, lanes.atol.data(), work_.data(), spare_.data());
  worst_of(work_.data(), 0, state_rows_, error_.data());
  worst_of(work_.data(), state_rows_, rows_, probe_error_.data());
  for (int lane = 0; lane < lanes.count; ++lane) {
    double& error = error_[lane];
    if (stepping_.step > 0) error *= 0;  // Only NaN and infinity count.
    if (stepping_.probe_rows == 0 || !std::isfinite(error)) continue;
    probe_error_[lane] *= stepping_.probe_weight;
    const bool cornered =
        error <= 1 && probe_error_[lane] > 1 &&
        std::abs(h_[lane]) < 8 * smallest_step(lanes.t[lane], lanes.control[lane].span, epsilon);
    bool& dropped = lanes.control[lane].outcome.probe_dropped;
    dropped = dropped || cornered || !std::isfinite(probe_error_[lane]);
    if (!dropped) error = std::max(error, probe_error_[lane]);
  }
}

void RungeKuttaStepper::build_interpolant() {
  Lanes& lanes = *lanes_;
  lanes.terms = {terms_.data(), terms().stride};
  lanes.term_count = 0;
  ask_for_interpolants();
  for (int lane = 0; lane < lanes.count; ++lane) {
    wants_[lane] = static_cast<char>(wants_[lane] != 0 && error_[lane] <= 1);
    if (wants_[lane] != 0) lanes.term_count = method_.terms;
  }
  if (lanes.term_count == 0) return;
  for (int s = method_.last + 1; s < method_.stages; ++s) {
    begin_stage(s, work_.data());
    problem_->evaluate(at(s, work_.data(), stages()[s]));
    for (int lane = 0; lane < lanes.count; ++lane) {
      if (wants_[lane] == 0) continue;
      ++lanes.control[lane].outcome.stats.rhs_evals;
      for (int row = 0; row < state_rows_; ++row) error_[lane] += 0 * stages()[s][row * lanes.count + lane];
    }
  }
  Versions<all_terms>::best()(method_, lanes.entries(), h_.data(), lanes.y.data(), lanes.y_next.data(),
                              stages(), terms());
}

void RungeKuttaStepper::look_for_features() {
  const int count = lanes_->count;
  for (int lane = 0; lane < count; ++lane) shares_[lane] = error_[lane] <= 1 ? 1 : 0;
  problem_->shorten(*lanes_, std::span(shares_).first(count));
}

void RungeKuttaStepper::judge(int lane) {
  Lanes& lanes = *lanes_;
  StepControl& own = lanes.control[lane];
  const double error = error_[lane], taken = std::abs(h_[lane]), t_next = lanes.t_next[lane];
  const bool accepted = shares_[lane] == 1;
  lanes.accepted[lane] = static_cast<char>(accepted);
  ++(accepted ? own.outcome.stats.steps : own.outcome.stats.rejected_steps);

  if (stepping_.step > 0) {
    if (!accepted || taken == 0) lanes.fail(lane, accepted ? Status::step_too_small : fault(lane));
    return;
  }
  const float factor = own.controller.factor(accepted, static_cast<float>(error), method_.order);
  const double wanted = taken * (error <= 1 && !accepted ? shares_[lane] : factor);
  own.size = accepted && t_next == own.stop ? std::max(own.size, wanted) : wanted;  // A stop cut it short.
  if (!(accepted && t_next == own.end) && own.size < smallest_step(lanes.t[lane], own.span, epsilon))
    return lanes.fail(lane, std::isfinite(error) ? Status::step_too_small : fault(lane));
  for (int row = 0; !accepted && row < state_rows_; ++row) {  // No shorter step can mend the first stage.
    if (!std::isfinite(k_[row * lanes.count + lane])) return lanes.fail(lane, Status::not_finite);
  }
  if (accepted && stepping_.kind == Method::automatic && !own.outcome.stiff && own.stiffness.is_due()) {
    own.outcome.stiff = own.stiffness.proves_stiff<double>(
        method_, stages(), lanes.y_next.data(), stepping_.rtol, lanes.atol, lane, lanes.entries(),
        lanes.count, taken, own.stop - t_next, own.end - t_next, stiffness_limit_);
  }
}

std::unique_ptr<Stepper> runge_kutta_stepper(const Stepping& stepping, const Tableau& method) {
  return method.diagonal != 0 ? implicit_stepper(stepping, method)
                              : std::make_unique<RungeKuttaStepper>(stepping, method);
}

}  // namespace costate::detail
