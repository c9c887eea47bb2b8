#include "solvers/drivers/host/forward_pass.hpp"

#include <cmath>

#include "solvers/control/features.hpp"
#include "solvers/drivers/prepared_model.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

/// A multistep method starts afresh after a pause, so pauses keep this many steps apart.
constexpr std::size_t least_serial_rounds = 100;

void gather(const std::vector<double>& matrix, int lanes, int lane, std::vector<double>& column) {
  for (std::size_t row = 0; row < column.size(); ++row) column[row] = matrix[row * lanes + lane];
}

template <class T>
std::size_t bytes_in(const std::vector<T>& values) {
  return values.size() * sizeof(T);
}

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
      layout_(equations.tangents, system_.rows, system_.context_rows,
              rows_of(equations.rhs.inputs[2]) - system_.context_rows),
      integrator_(std::move(equations.stepping), layout_.job_context_rows()),
      rhs_(*system_.graph, std::move(equations.rhs), prepared.workspace),
      jump_(*system_.graph, std::move(equations.jump), prepared.workspace),
      events_(prepared),
      features_(prepared),
      scales_(prepared, equations.tangents),
      column_(integrator_.rows()),
      moved_(column_.size()),
      context_(layout_.job_context_rows()) {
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
  spent_.assign(task.outputs.timelines.size(), 0);
  features_.start(task.sizes, task.member_count, task.members);
  if (scales_.any()) scales_.plan(task.initial, spent_.size());
  start_again();
}

void ForwardPass::start_again() {
  const Task& task = task_;
  paused_ = false;
  events_.differentiates = task.log != nullptr || layout_.tangents() > 0;
  outputs_.start(task.outputs);
  spans_.clear();
  for (const Timeline& line : task.outputs.timelines) spans_.push_back(line.span);
  if (task.schedule != nullptr) events_.reset(*task.schedule, task.members, spans_.size());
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
  const std::vector<StepControl>& controls = integrator_.jobs.control;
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
  outputs_.next = state.next_outputs;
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
    const StepControl& control = integrator_.jobs.control[job];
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
  if (layout_.tangents() > 1)
    return layout_.run(rhs_, stage.lanes, stage.t, stage.y, stage.context, stage.dydt);
  rhs_.run(stage.lanes, {stage.t, stage.y, stage.context}, {stage.dydt}, nullptr,
           [this, &stage] { meanwhile(stage); });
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
  const int tangents = layout_.tangents();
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

void ForwardPass::shorten(const Lanes& lanes, std::span<double> shares) {
  if (system_.features.any()) features_.shorten(lanes, shares);
  for (int lane = 0; events_.guards > 0 && system_.stepping.step == 0 && lane < lanes.count; ++lane) {
    if (shares[lane] == 1 && runs_beyond_crossing(lanes, lane)) shares[lane] = runaway_share;
  }
}

bool ForwardPass::runs_beyond_crossing(const Lanes& lanes, int lane) {
  bool any = false;
  for (int i = lane; i < system_.live_rows * lanes.count; i += lanes.count)
    any = any || runs_away(lanes.y[i], lanes.y_next[i], lanes.atol[i], system_.stepping.rtol);
  const double t = lanes.t[lane];
  if (!any || std::abs(lanes.t_next[lane] - t) < 100 * shortest_feature<double>(t, lanes.control[lane].span))
    return false;
  events_.attend(lanes, lane, task_.outputs.timelines[lanes.jobs[lane]].stride);
  gather(lanes.y_next, lanes.count, lane, column_);
  return lies_beyond_crossing(events_, lanes.t_next[lane], column_.data());
}

void ForwardPass::cut(Lanes& lanes) {
  if (needs_slopes()) cut_at_crossings(lanes);
  if (scales_.any()) scales_.follow(lanes);
}

void ForwardPass::cut_at_crossings(Lanes& lanes) {
  const int live = system_.live_rows;
  near_.resize(lanes.count);
  slopes_.resize(near_.size() * live);
  for (int lane = 0; lane < lanes.count; ++lane) {
    if (lanes.accepted[lane] == 0 || lanes.control[lane].done) continue;
    const double t = lanes.t[lane], h = lanes.t_next[lane] - t;
    near_[lane] = nearness<double>(lanes.t_next[lane], spans_[lanes.jobs[lane]].start, h);
    if (events_.guards > 0) cut_at_crossing(lanes, lane, near_[lane]);
    const NestedBasis<double> basis{lanes.term_count, (lanes.t_end[lane] - t) / h};
    const bool is_stage = integrator_.stepping().is_runge_kutta() && basis.s == 1;
    for (int row = 0, i = lane; lanes.arriving[lane] != 0 && row < live; ++row, i += lanes.count)
      slopes_[lane * live + row] = is_stage ? lanes.slope[i] : basis.slope(lanes.terms, i) / h;
  }
}

void ForwardPass::cut_at_crossing(Lanes& lanes, int lane, double near) {
  const Timeline& line = task_.outputs.timelines[lanes.jobs[lane]];
  events_.attend(lanes, lane, line.stride);
  double s = events_.search(lanes, lane, near);
  if (s < 0) return;
  const double t = lanes.t[lane], h = lanes.t_next[lane] - t, found = t + s * h;
  const double end = lanes.t_end[lane] =
      instant_near(found, near, lanes.control[lane].stop, line, outputs_.next[lanes.jobs[lane]]);
  if (end != found) s = (end - t) / h;
  lanes.arriving[lane] = 1;
  with_basis(lanes.term_count, s, [&](const auto& basis) {
    for (int i = lane; i < lanes.entries(); i += lanes.count)
      lanes.y_next[i] = basis.value(lanes.y[i], lanes.terms, i);
  });
}

void ForwardPass::stepped(const Round& round) {
  if (task_.trajectory != nullptr) task_.trajectory->append(round);
  outputs_.take(round);
}

void ForwardPass::arrive(Lanes& lanes) {
  for (int lane = 0; lane < lanes.count; ++lane) {
    if (lanes.arriving[lane] == 0) continue;
    const int job = lanes.jobs[lane];
    const double t = lanes.t[lane];
    const bool starts = lanes.accepted[lane] == 0;
    lanes.fresh[lane] = 1;
    outputs_.catch_up(lane);
    if (t == spans_[job].end && task_.end_slopes != nullptr) keep_end_slope(lanes, lane);
    take_outputs(lanes, lane, true);
    const bool jumped = task_.schedule != nullptr &&
                        outputs_.next[job] < task_.outputs.timelines[job].count && take_events(lanes, lane);
    if (task_.trajectory != nullptr && (starts || jumped))
      task_.trajectory->append_point(job, t, &lanes.y[lane], lanes.count);
    const Outcome& outcome = lanes.control[lane].outcome;
    const bool ends = t == spans_[job].end || outcome.stopped;
    for (int row = 0; starts && ends && outcome.ok() && row < system_.rows;
         ++row) {  // No step will look at it.
      if (!std::isfinite(lanes.y[row * lanes.count + lane])) lanes.fail(lane, Status::not_finite);
    }
    if (outcome.ok()) take_outputs(lanes, lane, false);
    for (int row = 0; outcome.stopped && task_.end_slopes != nullptr && row < system_.live_rows; ++row)
      task_.end_slopes[row * spans_.size() + job] = 0;
  }
}

void ForwardPass::take_outputs(const Lanes& lanes, int lane, bool only_before) {
  const int job = lanes.jobs[lane];
  const Timeline& line = task_.outputs.timelines[job];
  const bool stopped = lanes.control[lane].outcome.stopped;
  for (const int& next = outputs_.next[job]; next < line.count &&
                                             (stopped || line.time(next) == lanes.t[lane]) &&
                                             (!only_before || line.precedes_events(next));) {
    if (task_.log != nullptr) task_.log->add_output(job, lanes.t[lane], next);
    outputs_.write_next(job, &lanes.y[lane], lanes.count);
  }
}

bool ForwardPass::take_events(Lanes& lanes, int lane) {
  job_ = lanes.jobs[lane];
  t_ = lanes.t[lane];
  if (events_.guards == 0 && events_.next_due(job_) != t_) return false;
  events_.attend(lanes, lane, task_.outputs.timelines[job_].stride);
  gather(lanes.y, lanes.count, lane, column_);
  gather(lanes.context, lanes.count, lane, context_);

  StepControl& control = lanes.control[lane];
  const Stepping& stepping = system_.stepping;
  events_.is_explicit = stepping.step == 0 && stepping.kind != Method::esdirk &&
                        stepping.kind != Method::bdf && !control.outcome.stiff;
  Instant instant(events_, t_, column_.data());
  const bool stepped = lanes.accepted[lane] != 0;
  if (!stepped) instant.reset();
  if (stepped && events_.timed)
    std::copy_n(&slopes_[static_cast<std::size_t>(lane) * system_.live_rows], system_.live_rows,
                events_.rate);
  Status status = instant.open(stepped, stepped && events_.timed ? near_[lane] : nearness<double>(t_, t_, 0));
  const std::size_t before = control.outcome.stats.events;
  while (status == Status::ok && !control.outcome.stopped && events_.take_cue(instant, t_)) {
    status = instant.jump(events_.cue());
    control.outcome.stopped = status == Status::ok && instant.stops(events_.cue());
    ++control.outcome.stats.events;
  }
  for (std::size_t row = 0; row < column_.size(); ++row) lanes.y[row * lanes.count + lane] = column_[row];
  if (status != Status::ok) lanes.fail(lane, status);
  if (control.outcome.stopped) control.outcome.time = t_;
  control.done = control.done || control.outcome.stopped;
  return control.outcome.stats.events > before;
}

void ForwardPass::record_jump(std::span<const double> y, std::span<const double> inputs) {
  if (task_.log != nullptr) task_.log->add_jump(job_, t_, y, inputs);
  if (task_.trajectory != nullptr)
    task_.trajectory->occurrences.push_back({job_, static_cast<int>(inputs[cue_event]), t_});
  if (layout_.tangents() == 0) return;
  const auto tangents = static_cast<std::ptrdiff_t>(y.size());
  std::copy(column_.begin() + tangents, column_.end(), std::ranges::copy(y, moved_.begin()).out);
  layout_.run(jump_, 1, &t_, moved_.data(), context_.data(), moved_.data(), inputs);
  std::copy(moved_.begin() + tangents, moved_.end(), column_.begin() + tangents);
}

void ForwardPass::keep_end_slope(const Lanes& lanes, int lane) {
  const bool stepped = lanes.accepted[lane] != 0;
  if (!stepped) {
    events_.attend(lanes, lane, 1);
    gather(lanes.y, lanes.count, lane, column_);
    events_.rhs(lanes.t[lane], column_.data(), events_.rate);
  }
  const double* slope = stepped ? &slopes_[static_cast<std::size_t>(lane) * system_.live_rows] : events_.rate;
  for (int row = 0; row < system_.live_rows; ++row)
    task_.end_slopes[row * spans_.size() + lanes.jobs[lane]] = slope[row];
}

}  // namespace costate::detail
