#include "sensitivity/step_cotangents.hpp"

#include "solvers/runge_kutta.hpp"
#include "src/device/isa.hpp"

namespace costate::detail {
namespace {

COSTATE_PORTABLE void reverse_terms(const Tableau& method, int n, const double* h, Rows<double> terms_bar,
                                    double* y0_bar, double* y1_bar, Rows<double> k_bar) {
  reverse_interpolant_terms<double>(method, n, h, terms_bar, y0_bar, y1_bar, k_bar);
}

}  // namespace

void StepCotangents::begin(const Source& source, const Tape::Entry& entry) {
  source_ = source;
  entry_ = &entry;
  entries_ = source.rows * entry.lanes;
  stride_ = skewed(entries_);
  done_ = 0;
  cleared_ = interpolated_ = false;
}

bool StepCotangents::take_in_some() {
  if (!cleared_) {
    clear();
  } else if (entry_->stages > 0 && done_ < lanes.size()) {
    for (const std::size_t end = std::min(lanes.size(), done_ + lanes_in_a_wait); done_ < end; ++done_)
      take_in(lanes[done_]);
  } else if (interpolated_) {
    Versions<reverse_terms>::best()(*source_.method, entries_, h.data(), terms(), y0.data(), y1.data(), k());
    interpolated_ = false;
  } else {
    return false;
  }
  return true;
}

void StepCotangents::clear() {
  const Tape::Entry& entry = *entry_;
  y0.assign(entries_, 0);
  y1.assign(entries_, 0);
  k_.assign(stride_ * (entry.stages + 1), 0);
  h.resize(entries_);
  lanes.clear();
  for (int lane = 0; lane < entry.lanes; ++lane) {
    h[lane] = entry.t_next[lane] - entry.t[lane];
    if (entry.marked[lane] != 0 && source_.outcomes[entry.jobs[lane]].ok()) lanes.push_back(lane);
  }
  repeat_first_row(h.data(), source_.rows, entry.lanes);
  cleared_ = true;
}

void StepCotangents::take_in(int lane) {
  const int width = entry_->lanes, n = entries_, job = entry_->jobs[lane];
  const Timeline line = source_.timelines[job];
  const double t = entry_->t[lane], t_next = entry_->t_next[lane], per_time = 1 / h[lane];
  int output = source_.next[job];
  for (; output >= 0 && line.before(t, line.time(output)); --output) {
    const double* bar = source_.cotangents + (line.first + line.slot(output)) * source_.rows;
    if (line.time(output) == t_next) {
      for (int i = lane; i < n; i += width) y1[i] += *bar++;
      continue;
    }
    if (!interpolated_) terms_.assign(stride_ * source_.method->terms, 0);
    interpolated_ = true;
    with_basis(source_.method->terms, (line.time(output) - t) * per_time,
               [&, to = terms()](const auto& basis) {
                 for (int i = lane; i < n; i += width) basis.reverse(*bar++, y0[i], to, i);
               });
  }
  source_.next[job] = output;
}

}  // namespace costate::detail
