#include "solvers/output/outputs.hpp"

#include <cmath>

#include "solvers/methods/runge_kutta.hpp"

namespace costate::detail {

void Outputs::start(const Target& target) {
  target_ = target;
  round_ = {};
  next_.resize(target.timelines.size());
  due_.resize(next_.size());
  for (int job = 0; job < std::ssize(next_); ++job) go_to(job, 0);
}

void Outputs::restore(const std::vector<int>& next) {
  for (int job = 0; job < std::ssize(next); ++job) go_to(job, next[job]);
}

void Outputs::take(const Round& round) {
  catch_up();
  round_.lanes = 0;
  if (round.lanes < lanes_in_a_wait) return sample(round, 0, round.lanes);
  // The terms stay as they are until the stepper has asked `has_before`. The rest does not.
  const std::size_t lanes = round.lanes, entries = target_.rows * lanes;
  copies_.clear();
  round_ = round;
  round_.jobs = copies_.copy(round.jobs, lanes);
  for (const double** times : {&round_.t, &round_.t_next, &round_.t_end})
    *times = copies_.copy(*times, lanes);
  for (const char** marks : {&round_.accepted, &round_.arriving}) *marks = copies_.copy(*marks, lanes);
  for (const double** states : {&round_.y, &round_.y_end}) *states = copies_.copy(*states, entries);
  sampled_ = 0;
}

void Outputs::sample_some() {
  if (sampled_ >= round_.lanes) return;
  sample(round_, sampled_, std::min(round_.lanes, sampled_ + lanes_in_a_wait));
  sampled_ += lanes_in_a_wait;
}

void Outputs::catch_up(int lane) {
  if (lane >= sampled_ && lane < round_.lanes) sample(round_, lane, lane + 1);
}

void Outputs::catch_up() {
  while (sampled_ < round_.lanes) sample_some();
}

void Outputs::sample(const Round& round, int first_lane, int last_lane) {
  const int lanes = round.lanes, rows = target_.rows;
  const Rows<const double> terms = round.terms;
  for (int lane = first_lane; lane < last_lane; ++lane) {
    const int job = round.jobs[lane];
    if (round.accepted[lane] == 0 || target_.timelines[job].before(round.t_end[lane], due_[job])) continue;
    const Timeline line = target_.timelines[job];
    const double t = round.t[lane], t_end = round.t_end[lane], per_time = 1 / (round.t_next[lane] - t);
    int i = next_[job];
    for (; i < line.count && line.before(line.time(i), t_end); ++i) {
      with_basis(round.term_count, (line.time(i) - t) * per_time,
                 [&, out = output(line, i)](const auto& basis) {
                   for (int row = 0, at = lane; row < rows; ++row, at += lanes)
                     out[row] = basis.value(round.y[at], terms, at);
                 });
    }
    go_to(job, i);
    while (round.arriving[lane] == 0 && due_[job] == t_end) write_next(job, round.y_end + lane, lanes);
  }
}

void Outputs::write_next(int job, const double* y, std::size_t stride) {
  double* out = output(target_.timelines[job], next_[job]);
  go_to(job, next_[job] + 1);
  for (int row = 0; row < target_.rows; ++row) out[row] = y[row * stride];
}

void Outputs::fill_unreached() {
  for (std::size_t job = 0; job < next_.size(); ++job) {
    const Timeline& line = target_.timelines[job];
    for (int i = next_[job]; i < line.count; ++i) std::fill_n(output(line, i), target_.rows, NAN);
  }
}

}  // namespace costate::detail
