#include "solvers/drivers/host/forward_pass.hpp"

#include <cmath>
#include <utility>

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
      residual_(*system_.graph, hot(std::move(equations.residual)), prepared.workspace),
      instants_(prepared, std::move(equations.jump), integrator_.rows(), context_rows_of(rhs_.signature())),
      features_(prepared),
      scales_(prepared, tangents_) {}

void ForwardPass::run(const Task& task) {
  start(task);
  do {
    advance();
  } while (revise());
  finish();
}

void ForwardPass::start(const Task& task) {
  task_ = task;
  instants_.log = task.log;
  instants_.trajectory = task.trajectory;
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

void ForwardPass::evaluate_residual(const Stage& stage) {
  (system_.has_constraints() ? residual_ : rhs_)
      .run(stage.lanes, {stage.t, stage.y, stage.context}, {stage.dydt});
}

void ForwardPass::linearise(const Stage& stage) {
  prepared_.newton().linearise({stage.lanes, stage.t, stage.y, stage.context});
}

void ForwardPass::factor(int lane, double gamma, bool whole) {
  prepared_.newton().factor(lane, gamma, whole);
}

void ForwardPass::solve(int lane, double* x, int stride) {
  const std::size_t step = stride, tangents = tangents_;
  sides_.resize(1 + tangents);
  sides_[0] = {x, step};
  for (std::size_t i = 0; i < tangents; ++i) sides_[1 + i] = {x + (system_.rows + i) * step, tangents * step};
  prepared_.newton().solve(lane, sides_, false);
}

double ForwardPass::next_stop(int job, double t) {
  return events_.next_stop(job, t, task_.outputs.timelines[job]);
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
      gather(lanes.y_next, lanes.count, lane, instants_.state);
      return instants_.state.data();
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
  const Timeline& line = task_.outputs.timelines[m.job];
  const bool has_stepped = m.accepted != 0;
  std::vector<double>& state = instants_.state;
  m.fresh = 1;
  outputs_.catch_up(lane);
  gather(lanes.y, lanes.count, lane, state);
  gather(lanes.context, lanes.count, lane, instants_.context);
  events_.attend(lanes, lane, line.stride);
  if (has_stepped && needs_slopes())
    std::copy_n(&slopes_[static_cast<std::size_t>(lane) * system_.live_rows], system_.live_rows,
                events_.rate);
  const Arrival arrival{m.t, has_stepped,
                        has_stepped && events_.timed ? near_[lane] : nearness<double>(m.t, m.t, 0)};
  if (m.t == m.control.end && task_.end_slopes != nullptr) keep_end_slope(m.job, arrival);

  const int& next = outputs_.next()[m.job];
  const bool has_jumped =
      instants_.go_through(m.job, arrival, m.control, line, next, [&](bool /*after_jumps*/) {
        if (task_.log != nullptr) task_.log->add_output(m.job, m.t, next);
        outputs_.write_next(m.job, state.data(), 1);
      });
  if (std::exchange(events_.lacks_steady_state, false)) m.control.outcome.status = Status::no_steady_state;
  for (int row = 0; has_jumped && row < lanes.rows; ++row) m.y[row] = state[row];
  if (task_.trajectory != nullptr && (!has_stepped || has_jumped))
    task_.trajectory->append_point(m.job, m.t, state.data(), 1);
  for (int row = 0; m.control.outcome.stopped && task_.end_slopes != nullptr && row < system_.live_rows;
       ++row)
    task_.end_slopes[row * spans_.size() + m.job] = 0;
}

bool ForwardPass::suits_bdf() { return task_.allows_bdf && prepared_.newton().suits_bdf(); }

void ForwardPass::keep_end_slope(int job, const Arrival& arrival) {
  if (!arrival.has_stepped) events_.rhs(arrival.t, instants_.state.data(), events_.rate);
  for (int row = 0; row < system_.live_rows; ++row)
    task_.end_slopes[row * spans_.size() + job] = events_.rate[row];
}

}  // namespace costate::detail
