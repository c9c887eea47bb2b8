// What the steppers of other libraries share. They have one lane.
#pragma once

#include <limits>

#include "solvers/methods/stepper.hpp"

namespace costate::detail {

class ForeignStepper : public Stepper {
 public:
  explicit ForeignStepper(const Stepping& stepping);

  void attempt(Problem& problem, Lanes& lanes) final;

 protected:
  static constexpr double epsilon = std::numeric_limits<double>::epsilon();

  /// Forgets all earlier steps. Lanes::slope is the rate at the lane's point, and is finite.
  virtual void restart() = 0;
  virtual void step() = 0;

  LaneControl& control() const { return lanes_->control[0]; }
  double time() const { return lanes_->t[0]; }
  double least_step() const { return control().least_step(time()); }
  double tolerance(int row, double size) const { return lanes_->atol[row] + stepping_.rtol * size; }
  bool needs_interpolant() const { return problem_->needs_interpolant(lanes_->jobs[0], lanes_->t_next[0]); }

  /// A point as the problem wants it, with its time moved into the stretch. It lasts until the next call.
  Stage at(double t, const double* y, double* dydt);
  /// False if the rate is not finite.
  bool evaluate(double t, const double* y, double* dydt);
  bool is_finite(const double* vector) const;
  /// In units of the tolerance at the lane's state.
  double norm(const std::vector<double>& vector) const;
  /// The norm of what an Euler step of this size does to the rate. It uses up Lanes::y_next.
  double slope_change(double size);
  void choose_first_step(int order);

  /// Room for this many terms, which become the step's interpolant.
  Rows<double> make_terms(int count);
  /// The terms hold the coefficients of x, x^2, ... of a polynomial, for a step from x = `from` to `to`.
  /// Changes them to the nested basis.
  void nest_terms(double from, double to);

  const Stepping& stepping_;
  const int rows_;
  Problem* problem_ = nullptr;
  Lanes* lanes_ = nullptr;
  bool starts_over_ = false;  ///< The next attempt restarts, even if the lane is not fresh.

 private:
  struct FirstStep;

  void look_for_features();

  double stage_t_ = 0;
  std::vector<double> terms_;
};

}  // namespace costate::detail
