#include "solvers/integrator.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "solvers/runge_kutta.hpp"
#include "src/device/isa.hpp"

namespace costate::detail {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();

using In = const double*;
using Out = double* __restrict;

COSTATE_PORTABLE void all_stage_states(const Tableau& method, int s, int n, In h, In y, Rows<double> k,
                                       Out out) {
  stage_state<double>(method, s, n, h, y, k, out);
}

COSTATE_PORTABLE void all_errors(const Tableau& method, int n, In h, In y0, In y1, Rows<double> k,
                                 double rtol, In atol, Out out, Out scratch) {
  step_errors<double>(method, n, h, y0, y1, k, rtol, atol, out, scratch);
}

COSTATE_PORTABLE void all_terms(const Tableau& method, int n, In h, In y0, In y1, Rows<double> k,
                                Rows<double> terms) {
  interpolant_terms<double>(method, n, h, y0, y1, k, terms);
}

/// Keeps the given columns of a matrix. `to` may be `from`.
template <class T>
void keep_columns(const T* from, int rows, int columns, const std::vector<int>& kept, T* to) {
  for (int row = 0; row < rows; ++row, from += columns) {
    for (const int column : kept) *to++ = from[column];
  }
}

}  // namespace

Integrator::Integrator(Stepping stepping, int context_rows)
    : stepping_(std::move(stepping)),
      method_(*stepping_.method),
      rows_(static_cast<int>(stepping_.atol.size())),
      state_rows_(rows_ - stepping_.probe_rows),
      context_rows_(context_rows) {}

void Integrator::run(Problem& problem, std::span<const Span> spans, const double* y, const double* context,
                     Outcome* outcomes) {
  problem_ = &problem;
  outcomes_ = outcomes;
  load(spans, y, context);
  while (lanes_ > 0) {
    if (std::any_of(fresh_.begin(), fresh_.begin() + lanes_, std::identity())) restart();
    plan_steps();
    for (int s = 1; s <= method_.last; ++s)
      evaluate_stage(s, s == method_.last ? y_next_.data() : work_.data());
    measure_errors();
    build_interpolant();
    for (int lane = 0; lane < lanes_; ++lane) judge(lane);
    problem.stepped({lanes_,
                     jobs_.data(),
                     t_.data(),
                     t_next_.data(),
                     accepted_.data(),
                     y_.data(),
                     y_next_.data(),
                     {terms_.data(), terms().stride},
                     interpolates_ ? method_.terms : 0});
    advance();
    drop_done_lanes();
  }
}

void Integrator::load(std::span<const Span> spans, const double* y, const double* context) {
  const int count = static_cast<int>(spans.size());
  jobs_.clear();
  for (int job = 0; job < count; ++job) {
    outcomes_[job] = {};
    if (spans[job].start != spans[job].end) jobs_.push_back(job);
  }
  lanes_ = static_cast<int>(jobs_.size());
  const std::size_t lanes = jobs_.size(), size = rows_ * lanes;
  for (auto* array : {&t_, &t_next_, &stage_t_, &error_, &probe_error_}) array->resize(lanes);
  for (auto* array : {&fresh_, &accepted_, &wants_}) array->resize(lanes);
  for (auto* matrix : {&y_, &y_next_, &h_, &atol_, &work_, &spare_}) matrix->resize(size);
  k_.resize(skewed(size) * method_.stages);
  terms_.resize(skewed(size) * method_.terms);
  context_.resize(context_rows_ * lanes);
  keep_columns(y, rows_, count, jobs_, y_.data());
  keep_columns(context, context_rows_, count, jobs_, context_.data());
  for (int row = 0; row < rows_; ++row) std::fill_n(atol_.data() + row * lanes, lanes, stepping_.atol[row]);

  lane_.assign(lanes, {});
  for (int lane = 0; lane < lanes_; ++lane) {
    const auto [start, end] = spans[jobs_[lane]];
    t_[lane] = start;
    lane_[lane].end = end;
    lane_[lane].span = std::abs(end - start);
    lane_[lane].size = stepping_.step > 0 ? stepping_.step : stepping_.first_step;
    begin_stretch(lane);
  }
}

void Integrator::begin_stretch(int lane) {
  Lane& own = lane_[lane];
  own.origin = t_[lane];
  own.stop = problem_->next_stop(jobs_[lane], t_[lane]);
  own.interior = stepping_.interior(own.origin, own.stop);
  own.count = 0;
  fresh_[lane] = 1;
}

void Integrator::restart() {
  for (int lane = 0; lane < lanes_; ++lane)
    stage_t_[lane] = std::clamp(t_[lane], lane_[lane].interior.start, lane_[lane].interior.end);
  problem_->evaluate({0, lanes_, jobs_.data(), stage_t_.data(), y_.data(), context_.data(), work_.data()});
  problem_->restarted(fresh_.data());
  for (int first = 0; first < entries(); first += lanes_) {
    for (int lane = 0; lane < lanes_; ++lane)
      k_[first + lane] = fresh_[lane] != 0 ? work_[first + lane] : k_[first + lane];
  }
  for (int lane = 0; lane < lanes_; ++lane) outcome(lane).stats.rhs_evals += std::exchange(fresh_[lane], 0);
  if (lane_[0].size == 0) choose_first_steps();
}

void Integrator::worst_of(const double* matrix, int first, int last, double* out) const {
  std::fill_n(out, lanes_, 0.0);
  for (int row = first; row < last; ++row) {
    const double* entries = matrix + static_cast<std::ptrdiff_t>(row) * lanes_;
    for (int lane = 0; lane < lanes_; ++lane) out[lane] = worse(out[lane], entries[lane]);
  }
}

void Integrator::choose_first_steps() {
  const auto norms = [&](auto entry, double* out) {
    for (int i = 0; i < entries(); ++i)
      spare_[i] = std::abs(entry(i)) / (atol_[i] + stepping_.rtol * std::abs(y_[i]));
    worst_of(spare_.data(), 0, state_rows_, out);
  };
  double *slope = probe_error_.data(), *other = error_.data(), *trial = t_next_.data();
  norms([&](int i) { return y_[i]; }, other);
  norms([&](int i) { return k_[i]; }, slope);
  for (int lane = 0; lane < lanes_; ++lane) {
    const Lane& own = lane_[lane];
    trial[lane] = std::min(trial_step(other[lane], slope[lane], own.span), std::abs(own.stop - own.origin));
    const double h = std::copysign(trial[lane], own.stop - own.origin);
    stage_t_[lane] = std::clamp(t_[lane] + h, own.interior.start, own.interior.end);
    for (int i = lane; i < entries(); i += lanes_) y_next_[i] = y_[i] + h * k_[i];
  }
  problem_->evaluate(
      {Stage::trial, lanes_, jobs_.data(), stage_t_.data(), y_next_.data(), context_.data(), work_.data()});
  norms([&](int i) { return work_[i] - k_[i]; }, other);
  for (int lane = 0; lane < lanes_; ++lane) {
    Lane& own = lane_[lane];
    own.size = std::max(first_step(trial[lane], slope[lane], other[lane], method_.order),
                        16 * smallest_step(t_[lane], own.span, epsilon));
    ++outcome(lane).stats.rhs_evals;
  }
}

void Integrator::plan_steps() {
  for (int lane = 0; lane < lanes_; ++lane) {
    const Lane& own = lane_[lane];
    t_next_[lane] = stepping_.step > 0 ? grid_point(own.origin, own.count + 1, own.size, own.stop, epsilon)
                                       : step_end(t_[lane], own.size, own.stop);
    h_[lane] = t_next_[lane] - t_[lane];
  }
  repeat_first_row(h_.data(), rows_, lanes_);
}

void Integrator::evaluate_stage(int stage, double* state) {
  const double c = method_.c[stage];
  for (int lane = 0; lane < lanes_; ++lane) {
    const Span& interior = lane_[lane].interior;
    stage_t_[lane] =
        std::min(std::max(c == 1 ? t_next_[lane] : t_[lane] + c * h_[lane], interior.start), interior.end);
  }
  Versions<all_stage_states>::best()(method_, stage, entries(), h_.data(), y_.data(), stages(), state);
  problem_->evaluate({stage, lanes_, jobs_.data(), stage_t_.data(), state, context_.data(), stages()[stage]});
}

void Integrator::measure_errors() {
  Versions<all_errors>::best()(method_, entries(), h_.data(), y_.data(), y_next_.data(), stages(),
                               stepping_.rtol, atol_.data(), work_.data(), spare_.data());
  worst_of(work_.data(), 0, state_rows_, error_.data());
  worst_of(work_.data(), state_rows_, rows_, probe_error_.data());
  for (int lane = 0; lane < lanes_; ++lane) {
    double& error = error_[lane];
    if (stepping_.step > 0) error *= 0;  // Only NaN and infinity count.
    if (stepping_.probe_rows == 0 || !std::isfinite(error)) continue;
    probe_error_[lane] *= stepping_.probe_weight;
    const bool cornered = error <= 1 && probe_error_[lane] > 1 &&
                          std::abs(h_[lane]) < 8 * smallest_step(t_[lane], lane_[lane].span, epsilon);
    bool& dropped = outcome(lane).probe_dropped;
    dropped = dropped || cornered || !std::isfinite(probe_error_[lane]);
    if (!dropped) error = std::max(error, probe_error_[lane]);
  }
}

void Integrator::build_interpolant() {
  interpolates_ = false;
  for (int lane = 0; lane < lanes_; ++lane) {
    wants_[lane] =
        static_cast<char>(error_[lane] <= 1 && problem_->needs_interpolant(jobs_[lane], t_next_[lane]));
    interpolates_ = interpolates_ || wants_[lane] != 0;
  }
  if (!interpolates_) return;
  for (int s = method_.last + 1; s < method_.stages; ++s) {
    evaluate_stage(s, work_.data());
    for (int lane = 0; lane < lanes_; ++lane) {
      if (wants_[lane] == 0) continue;
      ++outcome(lane).stats.rhs_evals;
      for (int row = 0; row < state_rows_; ++row) error_[lane] += 0 * stages()[s][row * lanes_ + lane];
    }
  }
  Versions<all_terms>::best()(method_, entries(), h_.data(), y_.data(), y_next_.data(), stages(), terms());
}

void Integrator::judge(int lane) {
  Lane& own = lane_[lane];
  Stats& stats = outcome(lane).stats;
  const double error = error_[lane], taken = std::abs(h_[lane]);
  const bool accepted = error <= 1;
  accepted_[lane] = static_cast<char>(accepted);
  stats.rhs_evals += method_.last;
  ++(accepted ? stats.steps : stats.rejected_steps);

  const bool finished = accepted && t_next_[lane] == own.end;
  if (stepping_.step > 0) {
    if (!accepted) return stop(lane, Status::not_finite);
    if (taken == 0) return stop(lane, Status::step_too_small);
  } else {
    const double wanted = taken * own.controller.factor(accepted, static_cast<float>(error), method_.order);
    own.size =
        accepted && t_next_[lane] == own.stop ? std::max(own.size, wanted) : wanted;  // A stop cut it short.
    if (!finished && own.size < smallest_step(t_[lane], own.span, epsilon)) {
      return stop(lane, std::isfinite(error) ? Status::step_too_small : Status::not_finite);
    }
    for (int row = 0; !accepted && row < state_rows_; ++row) {  // No shorter step can mend the first stage.
      if (!std::isfinite(k_[row * lanes_ + lane])) return stop(lane, Status::not_finite);
    }
  }
  if (!finished && stats.steps + stats.rejected_steps >= stepping_.max_steps) stop(lane, Status::max_steps);
}

void Integrator::stop(int lane, Status status) {
  Outcome& result = outcome(lane);
  result.status = status;
  result.time = accepted_[lane] != 0 ? t_next_[lane] : t_[lane];
  result.step = std::abs(h_[lane]);
  lane_[lane].done = true;
}

void Integrator::advance() {
  const double* slope = stages()[method_.last];
  for (int first = 0; first < entries(); first += lanes_) {
    for (int lane = 0, i = first; lane < lanes_; ++lane, ++i) {
      if (accepted_[lane] == 0) continue;
      y_[i] = y_next_[i];
      k_[i] = slope[i];
    }
  }
  for (int lane = 0; lane < lanes_; ++lane) {
    Lane& own = lane_[lane];
    if (accepted_[lane] == 0 || own.done) continue;
    t_[lane] = t_next_[lane];
    ++own.count;
    if (t_[lane] != own.stop) continue;
    problem_->at_stop(jobs_[lane], t_[lane], &y_[lane], lanes_);
    own.done = t_[lane] == own.end;
    if (!own.done) begin_stretch(lane);
  }
}

void Integrator::drop_done_lanes() {
  if (std::none_of(lane_.begin(), lane_.begin() + lanes_, [](const Lane& lane) { return lane.done; })) return;
  survivors_.clear();
  for (int lane = 0; lane < lanes_; ++lane) {
    if (!lane_[lane].done) survivors_.push_back(lane);
  }
  const auto keep = [&](auto& matrix, int rows) {
    keep_columns(matrix.data(), rows, lanes_, survivors_, matrix.data());
  };
  keep(lane_, 1);
  keep(jobs_, 1);
  keep(t_, 1);
  keep(fresh_, 1);
  keep(y_, rows_);
  keep(k_, rows_);
  keep(atol_, rows_);
  keep(context_, context_rows_);
  lanes_ = static_cast<int>(survivors_.size());
}

}  // namespace costate::detail
