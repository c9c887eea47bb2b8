#include "solvers/methods/foreign_stepper.hpp"
#include "solvers/control/first_step.hpp"

namespace costate::detail {

ForeignStepper::ForeignStepper(const Stepping& stepping)
    : stepping_(stepping), rows_(static_cast<int>(stepping.atol.size())) {}

void ForeignStepper::attempt(Problem& problem, Lanes& lanes) {
  problem_ = &problem;
  lanes_ = &lanes;
  lanes.t_next[0] = time();
  lanes.accepted[0] = 0;
  lanes.term_count = 0;
  if (lanes.fresh[0] != 0 || starts_over_) {
    lanes.fresh[0] = 0;
    starts_over_ = false;
    if (!evaluate(time(), lanes.y.data(), lanes.slope.data()) || !is_finite(lanes.y.data()))
      return lanes.fail(0, Status::not_finite);
    restart();
  }
  step();
  if (lanes.accepted[0] != 0 && !control().done) look_for_features();
}

/// Such a stepper cannot take a step back, so it starts afresh.
void ForeignStepper::look_for_features() {
  LaneControl& own = control();
  const double h = lanes_->t_next[0] - time();
  double& share = lanes_->trials[0].share;
  share = 1;
  problem_->shorten(*lanes_);
  if (share == 1) {
    if (!((own.horizon - lanes_->t_next[0]) / h > 0.01)) own.horizon = NAN;
    return;
  }
  lanes_->accepted[0] = 0;
  --own.outcome.stats.steps;
  ++own.outcome.stats.rejected_steps;
  own.size = share * std::abs(h);
  own.horizon = time() + share * h;
  starts_over_ = true;
}

Stage ForeignStepper::at(double t, const double* y, double* dydt) {
  stage_t_ = control().inside(t);
  return {Stage::trial, 1, lanes_->jobs.data(), &stage_t_, y, lanes_->context.data(), dydt};
}

bool ForeignStepper::evaluate(double t, const double* y, double* dydt) {
  ++control().outcome.stats.rhs_evals;
  problem_->evaluate(at(t, y, dydt));
  return is_finite(dydt);
}

bool ForeignStepper::is_finite(const double* vector) const {
  std::uint64_t any = 0;  // Times zero, a finite number has no bit but its sign. This loop vectorises.
  for (int i = 0; i < rows_; ++i) any |= std::bit_cast<std::uint64_t>(0 * vector[i]);
  return any << 1 == 0;
}

double ForeignStepper::norm(const std::vector<double>& vector) const {
  return norm_at_start(lanes_->at<true>(0), [&](int i) { return vector[i]; });
}

/// The group that `choose_first_steps` works on.
struct ForeignStepper::FirstStep : LaneGroup<true> {
  explicit FirstStep(ForeignStepper& stepper) : LaneGroup(*stepper.lanes_), stepper(stepper) {}

  void evaluate_trial() {
    stepper.problem_->evaluate(stepper.at(lanes.stage_t[0], lanes.y_next.data(), lanes.work.data()));
  }

  ForeignStepper& stepper;
};

double ForeignStepper::slope_change(double size) {
  Lane<true> lane = lanes_->at<true>(0);
  take_euler_step(lane, size);
  evaluate(lane.stage_time, lane.y_next.data, lane.work.data);
  return change_of_slope(lane);
}

void ForeignStepper::choose_first_step(int order) {
  control().size = 0;
  FirstStep group(*this);
  choose_first_steps(group, order);
}

Rows<double> ForeignStepper::make_terms(int count) {
  const std::size_t stride = skewed(rows_);
  terms_.resize(std::max(terms_.size(), count * stride));
  lanes_->terms = {terms_.data(), stride};
  lanes_->term_count = count;
  return {terms_.data(), stride};
}

// Up to constant factors the nested basis is Newton's, with nodes at the step's start and end in turn. So its
// terms are the remainders of repeated division by x - node, and no values are subtracted from each other.
void ForeignStepper::nest_terms(double from, double to) {
  const int count = lanes_->term_count, n = rows_;
  const Rows<double> p{terms_.data(), lanes_->terms.stride};
  const auto divide = [&](int first, double node) {
    for (int m = count - 2; node != 0 && m >= first; --m) {
      for (int i = 0; i < n; ++i) p[m][i] += node * p[m + 1][i];
    }
  };
  divide(0, from);
  double factor = 1;
  for (int m = 0; m < count; ++m) {
    divide(m, m % 2 == 0 ? to : from);
    factor *= m % 2 == 0 ? to - from : from - to;
    for (int i = 0; i < n; ++i) p[m][i] *= factor;
  }
}

}  // namespace costate::detail
