#include "sensitivity/discrete/step_cotangents.hpp"

#include "solvers/methods/runge_kutta.hpp"
#include "src/base/isa.hpp"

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
  } else if (interpolated_ && entry_->evaluations != nullptr) {
    Versions<reverse_terms>::best()(*entry_->method, entries_, h.data(), terms(), y0.data(), y1.data(), k());
    interpolated_ = false;
  } else {
    return false;
  }
  return true;
}

void StepCotangents::clear() {
  const Tape::Entry& entry = *entry_;
  const bool is_compiled = entry.evaluations == nullptr;
  const std::size_t stages = is_compiled ? 1 : entry.stages + 1;
  for (auto* matrix : {&y0, &y1, &h}) matrix->resize(entries_);
  k_.resize(std::max(k_.size(), stride_ * stages));
  for (int i = 0; i < entries_; ++i) y0[i] = y1[i] = k_[i] = 0;
  std::fill_n(k_.data() + stride_, stride_ * (stages - 1), 0.0);
  lanes.clear();
  for (int lane = 0; lane < entry.lanes; ++lane) {
    const Tape::Move& move = entry.moves[lane];
    h[lane] = move.t_next - move.t;
    if (move.counts && source_.outcomes[move.job].ok()) lanes.push_back(lane);
  }
  if (!is_compiled) repeat_first_row(h.data(), source_.rows, entry.lanes);
  cleared_ = true;
}

void StepCotangents::take_in(int lane) {
  const int job = entry_->moves[lane].job;
  const Timeline line = source_.timelines[job];
  const double t = entry_->moves[lane].t, t_end = entry_->moves[lane].t_end;
  int output = source_.next[job];
  for (; output >= 0 && line.before(t, line.time(output)); --output) {
    const double time = line.time(output),
                 *bar = source_.cotangents + (line.first + line.slot(output)) * source_.rows;
    if (line.before(time, t_end)) {
      add_inside(lane, time, bar, 1);
    } else if (time == t_end && !entry_->moves[lane].arriving) {
      add_at_end(lane, bar, 1);
    }
  }
  source_.next[job] = output;
}

void StepCotangents::add_at_end(int lane, const double* bar, std::size_t stride) {
  if (entry_->moves[lane].t_end != entry_->moves[lane].t_next)
    return add_inside(lane, entry_->moves[lane].t_end, bar, stride);
  for (int i = lane; i < entries_; i += entry_->lanes, bar += stride) y1[i] += *bar;
}

void StepCotangents::add_inside(int lane, double t, const double* bar, std::size_t stride) {
  const int width = entry_->lanes, n = entries_, count = entry_->method->terms;
  if (!interpolated_) terms_.assign(stride_ * count, 0);
  interpolated_ = true;
  with_basis(count, (t - entry_->moves[lane].t) / h[lane], [&, to = terms()](const auto& basis) {
    for (int i = lane; i < n; i += width, bar += stride) basis.reverse(*bar, y0[i], to, i);
  });
}

}  // namespace costate::detail
