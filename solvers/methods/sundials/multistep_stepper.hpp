// What CVODES and IDAS share: they are taken one step at a time, on a clock of their own,
//
//   t = origin + unit * tau,
//
// which starts at zero at each restart and runs forward, with a power of two near the first step as its unit.
// So the rounding of a large t does not add up, no stop is too close to start toward, and the powers of the
// step size in their derivatives stay in range.
#pragma once

#include "solvers/methods/foreign_stepper.hpp"
#include "solvers/methods/sundials/state_vector.hpp"

namespace costate::detail {

class MultistepStepper : public ForeignStepper {
 protected:
  static constexpr double never = 1e100;  ///< On the library's clock.
  static constexpr int recoverable = 1;   ///< From a callback, this asks for a shorter step.

  /// What the library says after a step. Sizes are on its clock.
  struct Progress {
    Status status = Status::ok;
    double tau = 0, last = 0, next = 0;
    long rejected = 0;  ///< Since the restart.
    int order = 0;
  };

  explicit MultistepStepper(const Stepping& stepping);

  /// Starts the library at tau = 0, from `state_` and Lanes::slope.
  virtual void begin(double first_step) = 0;
  /// One accepted step, after as many rejected ones as it takes. It leaves its result in `state_`.
  virtual Progress take_step(double stop, double least_step) = 0;
  virtual void find_derivative(double tau, int order, N_Vector out) = 0;
  /// Whether the step that the library has accepted must be thrown away.
  virtual bool has_met_jump() { return false; }

  double time_at(double tau) const { return origin_ + unit_ * (tau + drift_); }
  void write_weights(N_Vector y, N_Vector out) const;
  /// The problem keeps the matrix. The library asks for factorisations only if it has one too, so it gets a
  /// shell.
  void make_linear_solver();
  /// Makes I - gamma J ready, with gamma on the library's clock. Its solutions are multiplied by `scale`.
  void factor(double gamma, double scale);

  sundials::Handle<SUNContext> context_ = sundials::make_context();
  sundials::Handle<N_Vector> state_ = sundials::make_state_vector(rows_, context_.get());
  sundials::Handle<N_Vector> derivative_ = sundials::own(N_VClone(state_.get()));
  sundials::Handle<SUNMatrix> matrix_;
  sundials::Handle<SUNLinearSolver> solver_;
  sundials::Relay relay_;
  double origin_ = 0, unit_ = 1;
  bool spoilt_ = false;  ///< The last rate was not finite.

 private:
  static int solve(SUNLinearSolver solver, SUNMatrix shell, N_Vector x, N_Vector b, double accuracy);

  void restart() final;
  void step() final;
  bool refuses_first_step(double size);
  double longest_step() const;
  void join_short_steps();
  bool advance(double limit);
  void hand_over(bool interpolates);

  double tau_at(double t) const { return (t - origin_) / unit_ - drift_; }
  /// The same less `tau_`, to all its digits.
  double ahead_of_step(double t) const { return ((t - origin_) / unit_ - tau_) - drift_; }
  /// The library ends a few roundings short of a stop time, and so is told one that is as much later.
  double aim_at(double t) const { return tau_at(t) * (1 + 16 * epsilon); }
  /// The library takes a stop time that is nearer than this for reached.
  double blur() const { return 128 * epsilon * (tau_ + last_); }
  /// The shortest step that both clocks can tell.
  double grain() const { return std::max(least_step() / std::abs(unit_), 4 * epsilon * tau_); }
  /// Steps have grown short on the way toward t = 0, where t has digits that the library's clock lacks.
  bool is_coarse() const { return last_ < 1e-6 * tau_ && 16 * std::abs(time()) < tau_ * std::abs(unit_); }
  /// The last polynomial holds this near to its end, and a step so short would spoil those after it.
  bool reaches(double t) const {
    return last_ > 0 && tau_at(t) - tau_ <= std::clamp(grain() / 2, 1e-6 * last_, last_);
  }

  double tau_ = 0, last_ = 0;  ///< Where the library is, and its step to there.
  /// What rounding has kept from `tau_` of the steps that the state has taken. An adjoint must see the same
  /// steps.
  double drift_ = 0;
  long rejected_ = 0;  ///< Since the restart.
  int order_ = 0;
  double scale_ = 1;
};

}  // namespace costate::detail
