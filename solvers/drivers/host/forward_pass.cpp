#include "solvers/drivers/host/forward_pass.hpp"

#include <cmath>

#include "solvers/control/features.hpp"
#include "solvers/drivers/prepared_model.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

/// A multistep method starts afresh after a pause, so pauses keep this many steps apart.
constexpr std::size_t least_serial_rounds = 100;

void gather(const AlignedDoubles& matrix, int lanes, int lane, std::vector<double>& column) {
  for (std::size_t row = 0; row < column.size(); ++row) column[row] = matrix[row * lanes + lane];
}

int context_rows_of(const Signature& rhs) {
  return rows_of(rhs.inputs[2]) +
         (rhs.tangent_inputs.empty() ? 0 : (rhs.directions - 1) * rhs.tangent_inputs[2]);
}

std::size_t bytes_in(const auto& values) { return values.size() * sizeof values[0]; }

}  // namespace

std::size_t ForwardPass::State::bytes() const {
  return sizeof(State) + bytes_in(jobs.control) + bytes_in(jobs.t) + bytes_in(jobs.fresh) +
         2 * bytes_in(jobs.y) + bytes_in(next_outputs) + bytes_in(events.histories) +
         bytes_in(events.watches) + bytes_in(events.due) + bytes_in(jobs.atol) + bytes_in(scales.scales) +
         bytes_in(scales.watches) + bytes_in(scales.rejections);
}

ForwardPass::ForwardPass(PreparedModel& prepared, Equations equations)
    : prepared_(prepared),
      system_(prepared.system),
      tangents_(equations.tangents()),
      integrator_(std::move(equations.stepping), context_rows_of(equations.rhs)),
      rhs_(*system_.graph, hot(std::move(equations.rhs)), prepared.workspace),
      jump_(*system_.graph, std::move(equations.jump), prepared.workspace),
      events_(prepared),
      features_(prepared),
      scales_(prepared, tangents_),
      column_(integrator_.rows()),
      before_jump_(column_.size()),
      after_jump_(column_.size()),
      context_(context_rows_of(rhs_.signature())) {
  events_.on_jump = [this](std::span<const double> y, std::span<const double> inputs) {
    record_jump(y, inputs);
  };
}

void ForwardPass::run(const Task& task) {
  start(task);
  do {
    advance();
  } while (revise());
  finish();
}

void ForwardPass::start(const Task& task) {
  task_ = task;
  compiled_ = nullptr;
  spent_.assign(task.outputs.timelines.size(), 0);
  features_.start(task.sizes, task.member_count, task.members);
  if (scales_.any()) scales_.plan(task.initial, spent_.size());
  start_again();
}

void ForwardPass::start_again() {
  const Task& task = task_;
  paused_ = false;
  events_.differentiates = task.log != nullptr || tangents_ > 0;
  outputs_.start(task.outputs);
  spans_.clear();
  for (const Timeline& line : task.outputs.timelines) spans_.push_back(line.span);
  if (task.schedule != nullptr) events_.reset(*task.schedule, task.first_member, task.members, spans_.size());
  forget();
  integrator_.start(spans_, task.initial, task.context);
  if (scales_.any()) scales_.start(task.initial, integrator_.own_tolerances());
  if (const int row = first_step_row(system_); row >= 0 && integrator_.stepping().step == 0) {
    for (std::size_t job = 0; job < spans_.size(); ++job) {
      if (const double size = task.context[row * spans_.size() + job]; size > 0)
        integrator_.jobs.control[job].size = size;
    }
  }
  integrator_.visit(*this);
}

bool ForwardPass::advance() {
  paused_ = !integrator_.run(*this);
  outputs_.catch_up();
  return !paused_;
}

bool ForwardPass::revise() {
  if (!scales_.any()) return false;
  const std::vector<LaneControl>& controls = integrator_.jobs.control;
  bool again = false;
  for (std::size_t job = 0; job < controls.size(); ++job) {
    if (controls[job].outcome.status == Status::max_steps || !scales_.revise(job)) continue;
    spent_[job] += controls[job].outcome.stats.rhs_evals;
    again = true;
  }
  if (again) start_again();
  return again;
}

void ForwardPass::forget() {
  rounds_ = 0;
  if (task_.trajectory != nullptr) task_.trajectory->clear(spans_.size(), system_.rows, paused_);
  if (task_.log != nullptr) task_.log->clear(spans_.size());
}

void ForwardPass::restore(const State& state) {
  integrator_.jobs = state.jobs;
  outputs_.restore(state.next_outputs);
  events_.memory = state.events;
  scales_.memory = state.scales;
  paused_ = true;
  forget();
}

std::size_t ForwardPass::signature() const {
  const std::vector<double>& times = integrator_.jobs.t;
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(times.data()), bytes_in(times)});
}

void ForwardPass::finish() {
  prepared_.workspace.dismiss();
  outputs_.fill_unreached();
  if (scales_.any() && task_.peaks != nullptr) scales_.write_peaks(task_.peaks);
  const bool resumes = first_step_row(system_) >= 0;
  for (std::size_t job = 0; job < spans_.size(); ++job) {
    const LaneControl& control = integrator_.jobs.control[job];
    task_.outcomes[job] = control.outcome;
    task_.outcomes[job].stats.rhs_evals += spent_[job];
    if (resumes && control.outcome.ok()) task_.outcomes[job].step = control.size;
  }
}

std::size_t ForwardPass::recorded_bytes() const {
  return (task_.trajectory != nullptr ? task_.trajectory->bytes() : 0) +
         (task_.log != nullptr ? task_.log->bytes() : 0);
}

bool ForwardPass::pauses() {
  return (++rounds_ >= least_serial_rounds || integrator_.stepping().is_runge_kutta()) &&
         recorded_bytes() >= task_.segment_bytes;
}

void ForwardPass::evaluate(const Stage& stage) {
  rhs_.run(stage.lanes, {stage.t, stage.y, stage.context}, {stage.dydt}, nullptr,
           [this, &stage] { meanwhile(stage); });
}

CompiledStep* ForwardPass::compiled_step(const Tableau& method) {
  if (compiled_ != nullptr) return compiled_;
  std::optional<std::unique_ptr<CompiledStep>>& step = steps_[side_by_side()];
  if (!step) step = compile_step(method);
  compiled_ = step->get();
  return compiled_;
}

int ForwardPass::side_by_side() const { return prepared_.workspace.side_by_side ? 1 : 0; }

std::unique_ptr<CompiledStep> ForwardPass::compile_step(const Tableau& method) {
  return CompiledStep::make(rhs_.signature(), method, {}, prepared_.workspace);
}

void ForwardPass::meanwhile(const Stage& stage) {
  outputs_.sample_some();
  if (stage.meanwhile != nullptr) (*stage.meanwhile)();
}

void ForwardPass::linearise(const Stage& stage) {
  prepared_.newton().linearise(stage.lanes, stage.t, stage.y, stage.context);
}

void ForwardPass::factor(int lane, double gamma) { prepared_.newton().factor(lane, gamma); }

void ForwardPass::solve(int lane, double* x, int stride) {
  const std::size_t step = stride;
  const int tangents = tangents_;
  NewtonMatrix& matrix = prepared_.newton();
  matrix.solve(lane, {x, step}, false, newton_accuracy);
  if (tangents > 0)
    matrix.solve(lane, {x + system_.rows * step, tangents * step, tangents, step}, false, newton_accuracy);
}

double ForwardPass::next_stop(int job, double t) {
  const double stop = integrator_.stepping().next_breakpoint(t, spans_[job].end);
  return task_.schedule != nullptr && task_.outputs.timelines[job].before(events_.next_due(job), stop)
             ? events_.next_due(job)
             : stop;
}

bool ForwardPass::needs_interpolant(int job, double t_next) {
  return outputs_.has_before(job, t_next) || task_.trajectory != nullptr || events_.guards > 0 ||
         system_.features.reads_states ||
         (needs_slopes() && !integrator_.stepping().is_runge_kutta() &&
          (t_next == spans_[job].end || (task_.schedule != nullptr && t_next == events_.next_due(job))));
}

void ForwardPass::shorten(Lanes& lanes) {
  if (system_.features.any()) features_.shorten(lanes);
  for (int lane = 0; events_.guards > 0 && !lanes.model.fixed && lane < lanes.count; ++lane) {
    const auto y_next = [&] {
      events_.attend(lanes, lane, task_.outputs.timelines[lanes.jobs[lane]].stride);
      gather(lanes.y_next, lanes.count, lane, column_);
      return column_.data();
    };
    double& share = lanes.trials[lane].share;
    if (share == 1 && runs_beyond_crossing(lanes.at(lane), events_, y_next)) share = runaway_share;
  }
}

void ForwardPass::cut(Lanes& lanes) {
  if (needs_slopes()) cut_at_crossings(lanes);
  if (scales_.any()) scales_.follow(lanes);
}

void ForwardPass::cut_at_crossings(Lanes& lanes) {
  const int live = system_.live_rows;
  near_.resize(lanes.count);
  slopes_.resize(near_.size() * live);
  LaneGroup<false>(lanes).each([&](Lane<>& m) {
    if (m.accepted == 0 || m.control.done) return;
    const double h = m.t_next - m.t;
    near_[m.index] = nearness<double>(m.t_next, m.control.start, h);
    if (events_.guards > 0) {
      const Timeline& line = task_.outputs.timelines[m.job];
      events_.attend(lanes, m.index, line.stride);
      cut_at_crossing(m, events_, near_[m.index], line, outputs_.next()[m.job]);
    }
    const NestedBasis<double> basis{m.term_count, (m.t_end - m.t) / h};
    const bool is_stage = integrator_.stepping().is_runge_kutta() && basis.s == 1;
    for (int row = 0; m.arriving != 0 && row < live; ++row)
      slopes_[m.index * live + row] = is_stage ? m.slope[row] : basis.slope(m.terms, row) / h;
  });
}

void ForwardPass::stepped(const Round& round) {
  if (task_.trajectory != nullptr) task_.trajectory->append(round);
  outputs_.take(round);
}

void ForwardPass::arrive(Lanes& lanes) {
  for (int lane = 0; lane < lanes.count; ++lane) {
    if (lanes.arriving[lane] != 0) arrive(lanes, lane);
  }
}

void ForwardPass::arrive(Lanes& lanes, int lane) {
  const Lane<> m = lanes.at(lane);
  const Outcome& outcome = m.control.outcome;
  const bool has_stepped = m.accepted != 0;
  job_ = m.job;
  t_ = m.t;
  m.fresh = 1;
  outputs_.catch_up(lane);
  gather(lanes.y, lanes.count, lane, column_);
  gather(lanes.context, lanes.count, lane, context_);
  events_.attend(lanes, lane, task_.outputs.timelines[job_].stride);
  const Stepping& stepping = system_.stepping;
  events_.is_explicit =
      stepping.step == 0 && stepping.kind != Method::esdirk && stepping.kind != Method::bdf && !outcome.stiff;
  if (has_stepped && needs_slopes())
    std::copy_n(&slopes_[static_cast<std::size_t>(lane) * system_.live_rows], system_.live_rows,
                events_.rate);
  if (t_ == m.control.end && task_.end_slopes != nullptr) keep_end_slope(has_stepped);

  const Arrival arrival{t_, has_stepped,
                        has_stepped && events_.timed ? near_[lane] : nearness<double>(t_, t_, 0)};
  const auto go_on = [&](Phase phase) {
    return go_through_instant(phase, arrival, m.control, events_, column_.data(),
                              [&](bool only_before) { return take_outputs(outcome.stopped, only_before); });
  };
  const std::size_t earlier_events = outcome.stats.events;
  for (Phase phase = Phase::arriving; phase != Phase::leaving;) phase = go_on(phase);
  const bool has_jumped = outcome.stats.events > earlier_events;
  for (int row = 0; has_jumped && row < lanes.rows; ++row) m.y[row] = column_[row];
  if (task_.trajectory != nullptr && (!has_stepped || has_jumped))
    task_.trajectory->append_point(job_, t_, column_.data(), 1);

  // No step will look at a state that ends where it starts.
  const bool ends = t_ == m.control.end || outcome.stopped;
  if (!has_stepped && ends && outcome.ok() && !all_finite(column_, system_.rows))
    lanes.fail(lane, Status::not_finite);
  if (outcome.ok()) go_on(Phase::leaving);
  for (int row = 0; outcome.stopped && task_.end_slopes != nullptr && row < system_.live_rows; ++row)
    task_.end_slopes[row * spans_.size() + job_] = 0;
}

bool ForwardPass::take_outputs(bool stopped, bool only_before) {
  const Timeline& line = task_.outputs.timelines[job_];
  const int& next = outputs_.next()[job_];
  while (next < line.count && (stopped || line.time(next) == t_) &&
         (!only_before || line.precedes_events(next))) {
    if (task_.log != nullptr) task_.log->add_output(job_, t_, next);
    outputs_.write_next(job_, column_.data(), 1);
  }
  return next < line.count;
}

void ForwardPass::record_jump(std::span<const double> y, std::span<const double> inputs) {
  if (task_.log != nullptr) task_.log->add_jump(job_, t_, y, inputs);
  if (task_.trajectory != nullptr)
    task_.trajectory->occurrences.push_back({job_, static_cast<int>(inputs[cue_event]), t_});
  if (tangents_ == 0) return;
  const auto tangents = static_cast<std::ptrdiff_t>(y.size());
  std::copy(column_.begin() + tangents, column_.end(), std::ranges::copy(y, before_jump_.begin()).out);
  jump_.run(1, {&t_, before_jump_.data(), context_.data(), inputs.data()}, {after_jump_.data()});
  std::copy(after_jump_.begin() + tangents, after_jump_.end(), column_.begin() + tangents);
}

void ForwardPass::keep_end_slope(bool has_stepped) {
  if (!has_stepped) events_.rhs(t_, column_.data(), events_.rate);
  for (int row = 0; row < system_.live_rows; ++row)
    task_.end_slopes[row * spans_.size() + job_] = events_.rate[row];
}

}  // namespace costate::detail
