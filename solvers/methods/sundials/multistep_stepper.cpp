#include "solvers/methods/sundials/multistep_stepper.hpp"

namespace costate::detail {

using sundials::entries;
using sundials::own;

MultistepStepper::MultistepStepper(const Stepping& stepping) : ForeignStepper(stepping) {
  N_VConst(0, state_.get());
}

void MultistepStepper::write_weights(N_Vector y, N_Vector out) const {
  const std::span<double> state = entries(y), weight = entries(out);
  for (int i = 0; i < std::ssize(state); ++i) weight[i] = 1 / tolerance(i, std::abs(state[i]));
}

void MultistepStepper::make_linear_solver() {
  matrix_ = own(SUNMatNewEmpty(context_.get()));
  matrix_->ops->getid = [](SUNMatrix) { return SUNMATRIX_CUSTOM; };
  solver_ = own(SUNLinSolNewEmpty(context_.get()));
  solver_->content = this;
  solver_->ops->gettype = [](SUNLinearSolver) { return SUNLINEARSOLVER_DIRECT; };
  solver_->ops->solve = solve;
  solver_->ops->free = [](SUNLinearSolver solver) {
    SUNLinSolFreeEmpty(solver);
    return 0;
  };
}

void MultistepStepper::factor(double gamma, double scale) {
  problem_->factor(0, unit_ * gamma, true);
  scale_ = scale;
  ++control().outcome.stats.factorisations;
}

int MultistepStepper::solve(SUNLinearSolver solver, SUNMatrix /*shell*/, N_Vector x, N_Vector b,
                            double /*accuracy*/) {
  auto& self = *static_cast<MultistepStepper*>(solver->content);
  const int flag = self.relay_.guard([&] {
    N_VScale(self.scale_, b, x);
    self.problem_->solve(0, entries(x).data(), 1);
    return self.is_finite(entries(x).data()) ? 0 : SUNLS_CONV_FAIL;
  });
  return flag < 0 ? SUNLS_ATIMES_FAIL_UNREC : flag;
}

void MultistepStepper::restart() {
  LaneControl& lane = control();
  const double ahead = lane.stop - time();
  // The size of a step of high order is of no use for a start at order one.
  if (lane.size == 0 || lane.outcome.stats.steps > 0 ||
      refuses_first_step(std::min(lane.size, std::abs(ahead))))
    choose_first_step(1);
  double first = std::max(lane.size, least_step());
  if (const double longest = longest_step(); longest > 0) first = std::min(first, longest);
  first = std::min(first, std::abs(ahead));
  origin_ = time();
  unit_ = std::copysign(std::ldexp(1.0, std::ilogb(first)), ahead);
  tau_ = last_ = drift_ = 0;
  rejected_ = 0;
  spoilt_ = false;
  std::ranges::copy(lanes_->y, entries(state_.get()).begin());
  begin(first == std::abs(ahead) ? aim_at(lane.stop) : first / std::abs(unit_));
}

/// At order one the library compares only the rates at the two ends, which in a long step may agree by
/// chance.
bool MultistepStepper::refuses_first_step(double size) {
  const bool refuses = !(size * slope_change(0.382 * size) <= 1);
  control().outcome.stats.rejected_steps += refuses ? 1 : 0;
  return refuses;
}

double MultistepStepper::longest_step() const {
  double longest = std::fmin(stepping_.max_step, std::abs(control().horizon - time()));
  if (const double own = std::abs(problem_->longest_step(lanes_->jobs[0], time())); own > 0)
    longest = std::min(longest, own);
  return std::isfinite(longest) ? std::max(longest, least_step()) : 0;
}

void MultistepStepper::step() {
  Lanes& lanes = *lanes_;
  const double stop = control().stop;
  if (!reaches(stop)) {
    starts_over_ = aim_at(stop) - tau_ <= blur() || is_coarse();
    if (starts_over_ || !advance(stop)) return;
    starts_over_ = has_met_jump();
    control().outcome.stats.rejected_steps += starts_over_ ? 1 : 0;
    if (starts_over_) return;
  }
  if (reaches(stop) || last_ >= grain() / 2) {
    lanes.t_next[0] = reaches(stop) ? stop : time_at(tau_);
    hand_over(needs_interpolant());
  } else {
    join_short_steps();
  }
  if (control().done) return;
  if (!is_finite(lanes.y_next.data())) return lanes.fail(0, Status::not_finite);
  lanes.accepted[0] = 1;
  ++control().outcome.stats.steps;
  // A stretch of one step leaves no history worth keeping, and may be far shorter than the next.
  starts_over_ = lanes.t_next[0] == stop && time() == origin_;
}

/// A start at order one and a large t may need steps that t cannot tell apart. They are handed over as one,
/// provided that the cubic through its ends comes near its middle.
void MultistepStepper::join_short_steps() {
  Lanes& lanes = *lanes_;
  const double t_next = lanes.t_next[0] = step_end(time(), least_step(), control().stop), h = t_next - time();
  const double middle = (tau_at(time()) + tau_at(t_next)) / 2;
  std::size_t& steps = control().outcome.stats.steps;
  for (; tau_ < middle; ++steps) {
    if (!advance(t_next)) return;
  }
  const Rows<double> p = make_terms(4);
  find_derivative(middle, 0, derivative_.get());
  std::ranges::copy(entries(derivative_.get()), p[3]);
  for (; !reaches(t_next); ++steps) {
    if (!advance(t_next)) return;
  }
  hand_over(false);
  evaluate(time(), lanes.y.data(), p[1]);
  evaluate(t_next, lanes.y_next.data(), p[2]);
  for (int i = 0; i < rows_; ++i) {
    p[0][i] = lanes.y_next[i] - lanes.y[i];
    p[1][i] = h * p[1][i] - p[0][i];
    p[2][i] = p[0][i] - h * p[2][i] - p[1][i];
    const double miss = p[3][i] - lanes.y[i] - (p[0][i] / 2 + p[1][i] / 4 + p[2][i] / 8);
    p[3][i] = 16 * miss;
    // The miss includes the errors of all these steps, and the quartic is far better than the cubic.
    if (!(std::abs(miss) <= 100 * tolerance(i, std::max(std::abs(lanes.y[i]), std::abs(lanes.y_next[i])))))
      return lanes.fail(0, Status::step_too_small);
  }
}

/// One accepted step toward `limit`, after as many rejected ones as it takes. Or it fails the lane.
bool MultistepStepper::advance(double limit) {
  const double longest = longest_step() / std::abs(unit_);
  double bound = aim_at(limit);
  if (longest > 0) bound = std::min(bound, tau_ + std::max(longest, 2 * blur()));
  const Progress made =
      take_step(bound, std::min({std::max(1e-4 * grain(), 4 * blur()), grain(), bound - tau_}));
  control().outcome.stats.rejected_steps += made.rejected - std::exchange(rejected_, made.rejected);
  control().size = made.next * std::abs(unit_);
  if (made.tau != tau_) drift_ += made.last - (made.tau - tau_);
  tau_ = made.tau;
  last_ = made.last;
  order_ = made.order;
  if (made.status == Status::ok) return true;
  lanes_->fail(0, made.status);
  control().outcome.step = control().size;
  return false;
}

/// Gives the lane the state at t_next, which is a little off the end of the library's own step.
void MultistepStepper::hand_over(bool interpolates) {
  const double from = ahead_of_step(time()), to = ahead_of_step(lanes_->t_next[0]);
  const Rows<double> terms = interpolates ? make_terms(order_) : Rows<double>{};
  AlignedDoubles& y_next = lanes_->y_next;
  std::ranges::copy(entries(state_.get()), y_next.begin());
  const double* derivative = entries(derivative_.get()).data();
  double factor = 1, power = 1;  // last^k / k!, and (to / last)^k
  for (int k = 1; k <= order_; ++k) {
    factor *= last_ / k;
    power *= to / last_;
    const bool shifts = std::abs(power) > epsilon;
    if (!shifts && !interpolates) break;
    find_derivative(tau_, k, derivative_.get());
    for (int i = 0; shifts && i < std::ssize(y_next); ++i) y_next[i] += power * factor * derivative[i];
    for (int i = 0; interpolates && i < std::ssize(y_next); ++i) terms[k - 1][i] = factor * derivative[i];
  }
  if (interpolates) nest_terms(from / last_, to / last_);
}

}  // namespace costate::detail
