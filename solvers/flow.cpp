#include "solvers/flow.hpp"

#include <cmath>

#include "solvers/runge_kutta.hpp"

namespace costate::detail {

Flow::Flow(const Graph& graph, Signature rhs, Stepping stepping, Workspace& workspace)
    : integrator_(std::move(stepping), rows_of(rhs.inputs[2])), rhs_(graph, std::move(rhs), workspace) {}

void Flow::run(const Task& task) {
  task_ = task;
  round_ = {};
  const std::size_t jobs = task.timelines.size();
  spans_.resize(jobs);
  next_.assign(jobs, 0);
  const auto initial = [&](std::size_t job, int row) {
    return task.initial[(task.first_row + row) * jobs + job];
  };
  for (std::size_t job = 0; job < jobs; ++job) {
    const Timeline& line = task.timelines[job];
    spans_[job] = line.span;
    for (int& i = next_[job]; i < line.count && line.time(i) == line.span.start; ++i) {
      for (int row = 0; row < task.rows; ++row) output(line, i)[row] = initial(job, row);
    }
  }
  if (task.trajectory != nullptr) task.trajectory->reset(static_cast<int>(jobs), task.rows, task.initial);

  integrator_.run(*this, spans_, task.initial, task.context, task.outcomes);
  finish_sampling();

  for (std::size_t job = 0; job < jobs; ++job) {
    const Timeline& line = task.timelines[job];
    for (int i = next_[job]; i < line.count; ++i) std::fill_n(output(line, i), task.rows, NAN);
    for (int row = 0; line.span.start == line.span.end && row < task.rows;
         ++row) {  // No step has looked at it.
      if (!std::isfinite(initial(job, row)))
        task.outcomes[job] = {.status = Status::not_finite, .time = line.span.start};
    }
  }
}

void Flow::evaluate(const Stage& stage) {
  rhs_.run(stage.lanes, {stage.t, stage.y, stage.context}, {stage.dydt}, nullptr, [this] { sample_some(); });
}

double Flow::next_stop(int job, double t) {
  return integrator_.stepping().next_breakpoint(t, spans_[job].end);
}

bool Flow::needs_interpolant(int job, double t_next) {
  finish_sampling();
  const Timeline& line = task_.timelines[job];
  return task_.trajectory != nullptr || line.before(line.time(next_[job]), t_next);
}

void Flow::stepped(const Round& round) {
  if (task_.trajectory != nullptr) task_.trajectory->append(round);
  finish_sampling();
  if (round.lanes < lanes_in_a_wait) return sample(round, 0, round.lanes);
  // The terms stay as they are until the next call of needs_interpolant. The rest does not.
  const std::size_t lanes = round.lanes, entries = (task_.first_row + task_.rows) * lanes;
  copies_.clear();
  round_ = {round.lanes,
            copies_.copy(round.jobs, lanes),
            copies_.copy(round.t, lanes),
            copies_.copy(round.t_next, lanes),
            copies_.copy(round.accepted, lanes),
            copies_.copy(round.y, entries),
            copies_.copy(round.y_next, entries),
            round.terms,
            round.term_count};
  sampled_ = 0;
}

void Flow::sample_some() {
  if (sampled_ >= round_.lanes) return;
  sample(round_, sampled_, std::min(round_.lanes, sampled_ + lanes_in_a_wait));
  sampled_ += lanes_in_a_wait;
}

void Flow::finish_sampling() {
  while (sampled_ < round_.lanes) sample_some();
}

void Flow::sample(const Round& round, int first_lane, int last_lane) {
  const int lanes = round.lanes, rows = task_.rows;
  const Rows<const double> terms = round.terms;
  for (int lane = first_lane; lane < last_lane; ++lane) {
    if (round.accepted[lane] == 0) continue;
    const Timeline line = task_.timelines[round.jobs[lane]];
    const double t = round.t[lane], t_next = round.t_next[lane], per_time = 1 / (t_next - t);
    const int first = task_.first_row * lanes + lane;
    int i = next_[round.jobs[lane]];
    for (; i < line.count && line.before(line.time(i), t_next); ++i) {
      with_basis(round.term_count, (line.time(i) - t) * per_time,
                 [&, out = output(line, i)](const auto& basis) {
                   for (int row = 0, at = first; row < rows; ++row, at += lanes)
                     out[row] = basis.value(round.y[at], terms, at);
                 });
    }
    for (; i < line.count && line.time(i) == t_next; ++i) {
      for (int row = 0; row < rows; ++row) output(line, i)[row] = round.y_next[first + row * lanes];
    }
    next_[round.jobs[lane]] = i;
  }
}

}  // namespace costate::detail
