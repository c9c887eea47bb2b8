#include "solvers/drivers/host/integrator.hpp"
#include "solvers/methods/methods.hpp"

#include <algorithm>
#include <utility>

namespace costate::detail {
namespace {

/// Keeps the given columns of a matrix. `to` may be `from`.
template <class T>
void keep_columns(const T* from, int rows, int columns, const std::vector<int>& kept, T* to) {
  for (int row = 0; row < rows; ++row, from += columns) {
    for (const int column : kept) *to++ = from[column];
  }
}

std::unique_ptr<Stepper> make_stepper(const Stepping& stepping) {
  if (stepping.is_runge_kutta()) return runge_kutta_stepper(stepping, *tableau_of(stepping));
  return stepping.is_multistep() ? cvodes_stepper(stepping) : odeint_stepper(stepping);
}

bool can_step(const StepControl& control, double t) { return !control.done && control.stop != t; }

}  // namespace

Integrator::Integrator(Stepping stepping, int context_rows)
    : stepping_(std::move(stepping)), context_rows_(context_rows) {
  lanes_.rows = static_cast<int>(stepping_.atol.size());
  tableau_of(stepping_);  // It throws now what it would throw at the first step.
}

Stepper& Integrator::stepper_for(const StepControl& control) {
  const bool changed = stepping_.kind == Method::automatic && control.outcome.stiff;
  std::unique_ptr<Stepper>& stepper = changed ? stiff_stepper_ : stepper_;
  if (!stepper)
    stepper = changed ? runge_kutta_stepper(stepping_, *tableau_of(Method::esdirk)) : make_stepper(stepping_);
  return *stepper;
}

void Integrator::start(std::span<const Span> spans, const double* y, const double* context) {
  context_ = context;
  jobs.control.clear();
  jobs.t.clear();
  for (const auto [start, end] : spans) {
    jobs.control.push_back({.start = start,
                            .end = end,
                            .span = std::abs(end - start),
                            .size = stepping_.step > 0 ? stepping_.step : stepping_.first_step,
                            .limit = stepping_.max_steps,
                            .reviewed = start});
    jobs.t.push_back(start);
  }
  jobs.fresh.assign(spans.size(), 1);
  jobs.y.assign(y, y + spans.size() * rows());
  jobs.slope.assign(jobs.y.size(), 0);
  jobs.atol.clear();
}

void Integrator::repeat_tolerances(std::vector<double>& matrix, std::size_t columns) const {
  matrix.resize(rows() * columns);
  for (int row = 0; row < rows(); ++row)
    std::fill_n(matrix.data() + row * columns, columns, stepping_.atol[row]);
}

double* Integrator::own_tolerances() {
  repeat_tolerances(jobs.atol, jobs.t.size());
  return jobs.atol.data();
}

void Integrator::visit(Problem& problem) {
  lanes_.jobs.clear();
  for (int job = 0; job < std::ssize(jobs.t); ++job) {
    if (!jobs.control[job].done) lanes_.jobs.push_back(job);
  }
  load();
  std::ranges::fill(lanes_.arriving, 1);
  lanes_.term_count = 0;
  arrive(problem);
  drop([](int /*lane*/) { return true; });
  jobs.first_open = 0;
}

bool Integrator::run(Problem& problem) {
  const auto is_open = [&](int job) { return can_step(jobs.control[job], jobs.t[job]); };
  for (const int count = static_cast<int>(jobs.t.size()); jobs.first_open < count;) {
    if (!is_open(jobs.first_open)) {
      ++jobs.first_open;
      continue;
    }
    // Stiff jobs go last, so that they are as many as can be.
    lanes_.jobs = {jobs.first_open};
    if (stepping_.is_runge_kutta()) {
      for (int job = jobs.first_open + 1; job < count; ++job) {
        if (is_open(job)) lanes_.jobs.push_back(job);
      }
      const auto is_stiff = [&](int job) { return jobs.control[job].outcome.stiff; };
      if (!std::ranges::all_of(lanes_.jobs, is_stiff)) std::erase_if(lanes_.jobs, is_stiff);
    } else {
      jobs.fresh[jobs.first_open] = 1;
    }
    load();
    const bool stiff = lanes_.control[0].outcome.stiff;
    for (Stepper& stepper = stepper_for(lanes_.control[0]); lanes_.count > 0;) {
      take_round(problem, stepper);
      const bool pauses = problem.pauses();
      drop([&](int lane) {
        const bool changes = lanes_.control[lane].outcome.stiff != stiff;
        if (changes) lanes_.fresh[lane] = 1;
        return pauses || changes || !can_step(lanes_.control[lane], lanes_.t[lane]);
      });
      if (pauses) return false;
    }
  }
  return true;
}

void Integrator::load() {
  Lanes& lanes = lanes_;
  lanes.count = static_cast<int>(lanes.jobs.size());
  const auto take = [&](const auto* from, int rows, auto& to) {
    to.resize(static_cast<std::size_t>(rows) * lanes.count);
    keep_columns(from, rows, static_cast<int>(jobs.t.size()), lanes.jobs, to.data());
  };
  take(jobs.control.data(), 1, lanes.control);
  take(jobs.t.data(), 1, lanes.t);
  take(jobs.fresh.data(), 1, lanes.fresh);
  take(jobs.y.data(), lanes.rows, lanes.y);
  take(jobs.slope.data(), lanes.rows, lanes.slope);
  take(context_, context_rows_, lanes.context);
  if (jobs.atol.empty()) {
    repeat_tolerances(lanes.atol, lanes.count);
  } else {
    take(jobs.atol.data(), lanes.rows, lanes.atol);
  }
  lanes.t_next = lanes.t_end = lanes.t;
  lanes.accepted.assign(lanes.count, 0);
  lanes.arriving.assign(lanes.count, 0);
  lanes.y_next.resize(lanes.y.size());
}

void Integrator::store(int lane) {
  const std::size_t job = lanes_.jobs[lane], count = jobs.t.size();
  jobs.control[job] = lanes_.control[lane];
  jobs.t[job] = lanes_.t[lane];
  jobs.fresh[job] = lanes_.fresh[lane];
  for (int row = 0; row < lanes_.rows; ++row) {
    jobs.y[row * count + job] = lanes_.y[row * lanes_.count + lane];
    jobs.slope[row * count + job] = lanes_.slope[row * lanes_.count + lane];
    if (!jobs.atol.empty()) jobs.atol[row * count + job] = lanes_.atol[row * lanes_.count + lane];
  }
}

void Integrator::take_round(Problem& problem, Stepper& stepper) {
  Lanes& lanes = lanes_;
  stepper.attempt(problem, lanes);
  for (int lane = 0; lane < lanes.count; ++lane) {
    lanes.t_end[lane] = lanes.t_next[lane];
    lanes.arriving[lane] = static_cast<char>(lanes.accepted[lane] != 0 && !lanes.control[lane].done &&
                                             lanes.t_next[lane] == lanes.control[lane].stop);
  }
  problem.cut(lanes);
  problem.stepped({lanes.count, lanes.jobs.data(), lanes.t.data(), lanes.t_next.data(), lanes.t_end.data(),
                   lanes.accepted.data(), lanes.arriving.data(), lanes.y.data(), lanes.y_next.data(),
                   lanes.terms, lanes.term_count, stepper.tableau()});

  lanes.copy_where(lanes.accepted, lanes.y_next.data(), lanes.y.data());
  bool arrivals = false;
  for (int lane = 0; lane < lanes.count; ++lane) {
    if (lanes.accepted[lane] == 0) continue;
    StepControl& own = lanes.control[lane];
    lanes.t[lane] = lanes.t_end[lane];
    ++own.count;
    if (own.done) own.outcome.time = lanes.t[lane];
    arrivals = arrivals || lanes.arriving[lane] != 0;
  }
  if (arrivals) arrive(problem);
  for (int lane = 0; lane < lanes.count; ++lane) {
    const StepControl& own = lanes.control[lane];
    if (!own.done && own.outcome.stats.steps + own.outcome.stats.rejected_steps >= own.limit) review(lane);
  }
}

void Integrator::review(int lane) {
  StepControl& own = lanes_.control[lane];
  if (stepping_.extends && !gets_nowhere(own.start, own.reviewed, lanes_.t[lane], own.end)) {
    own.limit += steps_between_reviews;
    own.reviewed = lanes_.t[lane];
    return;
  }
  lanes_.fail(lane, Status::max_steps);
  own.outcome.step = own.size;
}

void Integrator::arrive(Problem& problem) {
  problem.arrive(lanes_);
  for (int lane = 0; lane < lanes_.count; ++lane) {
    StepControl& own = lanes_.control[lane];
    if (lanes_.arriving[lane] == 0) continue;
    own.done = own.done || lanes_.t[lane] == own.end;
    if (!own.done) begin_stretch(problem, lane);
  }
}

void Integrator::begin_stretch(Problem& problem, int lane) {
  StepControl& own = lanes_.control[lane];
  own.origin = lanes_.t[lane];
  own.stop = problem.next_stop(lanes_.jobs[lane], own.origin);
  own.interior = stepping_.interior(own.origin, own.stop);
  own.count = 0;
}

template <class Leaves>
void Integrator::drop(Leaves leaves) {
  Lanes& lanes = lanes_;
  survivors_.clear();
  for (int lane = 0; lane < lanes.count; ++lane) leaves(lane) ? store(lane) : survivors_.push_back(lane);
  if (std::ssize(survivors_) == lanes.count) return;
  const auto keep = [&](auto& matrix, int rows) {
    keep_columns(matrix.data(), rows, lanes.count, survivors_, matrix.data());
  };
  keep(lanes.control, 1);
  keep(lanes.jobs, 1);
  keep(lanes.t, 1);
  keep(lanes.fresh, 1);
  keep(lanes.y, lanes.rows);
  keep(lanes.slope, lanes.rows);
  keep(lanes.atol, lanes.rows);
  keep(lanes.context, context_rows_);
  lanes.count = static_cast<int>(survivors_.size());
}

}  // namespace costate::detail
