// The steppers of Boost.Odeint. Each trial is put to them as the problem
//
//   dz/ds = h f(t + s h, y + scale z) / scale,   z(0) = 0,   s from 0 to 1.
//
// Odeint then never sees a backward, tiny or distant span; and z, from which the interpolant is made, keeps
// its digits however short the step is.
#include <array>
#include <boost/numeric/odeint/stepper/bulirsch_stoer_dense_out.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_cash_karp54.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>

#include "solvers/methods/foreign_stepper.hpp"

namespace costate::detail {
namespace {

namespace odeint = boost::numeric::odeint;
using State = AlignedDoubles;

class OdeintStepper : public ForeignStepper {
 public:
  using ForeignStepper::ForeignStepper;

 protected:
  struct Verdict {
    bool accepted;
    double factor;  ///< For the next trial's size.
  };

  /// Sets z_ and end_rate_. The last evaluation of a trial that it accepts is that of end_rate_.
  virtual Verdict try_step() = 0;
  virtual void interpolate() = 0;

  struct System {
    OdeintStepper* stepper;
    void operator()(const State& z, State& rate, double s) const { stepper->rate_at(z, rate, s); }
  };
  System system() { return {this}; }

  const State zero_ = State(rows_);
  State z_ = zero_, start_rate_ = zero_, end_rate_ = zero_;
  State scale_ = State(rows_, 1), inverse_scale_ = scale_;
  bool spoilt_ = false;  ///< The trial has met a rate that is not finite.

  virtual void choose_scale() {}

 private:
  void rate_at(const State& z, State& rate, double s) {
    const int n = rows_;
    if (!spoilt_) {
      for (int i = 0; i < n; ++i) state_[i] = lanes_->y[i] + scale_[i] * z[i];
      spoilt_ = !evaluate(s == 1 ? lanes_->t_next[0] : time() + s * h_, state_.data(), slope_.data());
    }
    to_rate(spoilt_ ? zero_ : slope_, rate);
  }

  void to_rate(const State& slope, State& rate) const {
    const double h = h_;
    for (std::size_t i = 0; i < slope.size(); ++i) rate[i] = h * slope[i] * inverse_scale_[i];
  }

  void step() final {
    Lanes& lanes = *lanes_;
    LaneControl& own = control();
    const double size = within_max_step(own.size, stepping_.max_step, own.stop - time());
    const double t_next = lanes.t_next[0] = step_end(time(), std::max(size, least_step()), own.stop);
    h_ = t_next - time();
    spoilt_ = false;
    choose_scale();
    to_rate(lanes.slope, start_rate_);
    const Verdict verdict = try_step();
    if (verdict.accepted) {
      std::ranges::copy(state_, lanes.y_next.begin());
      std::swap(slope_, end_slope_);
      spoilt_ = spoilt_ || !is_finite(state_.data());
      if (!spoilt_ && needs_interpolant()) interpolate();
    }
    const bool accepted = verdict.accepted && !spoilt_;
    if (accepted) std::ranges::copy(end_slope_, lanes.slope.begin());
    lanes.accepted[0] = static_cast<char>(accepted);
    ++(accepted ? own.outcome.stats.steps : own.outcome.stats.rejected_steps);

    own.resize(std::abs(h_) * (spoilt_ ? 0.2 : verdict.factor), accepted, t_next);
    if (!(accepted && t_next == own.stop) && !(own.size >= least_step()))
      lanes.fail(0, spoilt_ ? Status::not_finite : Status::step_too_small);
  }

  double h_ = 0;
  State state_ = zero_, slope_ = zero_;  ///< Of the last evaluation.
  State end_slope_ = zero_;
};

/// A pair of orders 5 and 4, under the controller of costate's own pairs. Its interpolant is the cubic
/// through both ends, plus s^2 (1 - s)^2 (p[3] + s p[4]).
class Pair : public OdeintStepper {
 public:
  using OdeintStepper::OdeintStepper;

 protected:
  static constexpr int order = 5;

  double largest_relative_error() {
    const State& y = lanes_->y;
    for (int i = 0; i < std::ssize(y); ++i)
      error_[i] = std::abs(error_[i]) / tolerance(i, std::max(std::abs(y[i]), std::abs(y[i] + z_[i])));
    return spoilt_ ? HUGE_VAL : largest_error(error_.data(), rows_);
  }

  Verdict judge(double error) {
    return {error <= 1, control().controller.factor(error <= 1, static_cast<float>(error), order,
                                                    lanes_->settings.safety)};
  }

  Rows<double> cubic_terms() {
    const Rows<double> p = make_terms(5);
    for (int i = 0; i < std::ssize(z_); ++i) {
      p[0][i] = z_[i];
      p[1][i] = start_rate_[i] - z_[i];
      p[2][i] = z_[i] - end_rate_[i] - p[1][i];
    }
    return p;
  }

  /// p[3] + s p[4], given z at s.
  static double beyond_cubic(Rows<double> p, int i, double s, double z) {
    return (z - s * (p[0][i] + (1 - s) * (p[1][i] + s * p[2][i]))) / (s * s * (1 - s) * (1 - s));
  }

  State error_ = zero_, inner_ = zero_, other_ = zero_;

 private:
  void restart() final {
    if (control().size == 0) choose_first_step(order);
  }
};

class DormandPrince final : public Pair {
 public:
  // Odeint would size its arrays in the first step, and take them for sized even if that failed.
  explicit DormandPrince(const Stepping& stepping) : Pair(stepping) { method_.adjust_size(zero_); }

 private:
  Verdict try_step() override {
    method_.do_step(system(), zero_, start_rate_, 0.0, z_, end_rate_, 1.0, error_);
    return judge(largest_relative_error());
  }

  /// Odeint's dense output is a quintic of this form, so two values give all of it.
  void interpolate() override {
    method_.calc_state(0.25, inner_, zero_, start_rate_, 0, z_, end_rate_, 1);
    method_.calc_state(0.75, other_, zero_, start_rate_, 0, z_, end_rate_, 1);
    const Rows<double> p = cubic_terms();
    for (int i = 0; i < std::ssize(z_); ++i) {
      const double early = beyond_cubic(p, i, 0.25, inner_[i]), late = beyond_cubic(p, i, 0.75, other_[i]);
      p[3][i] = 1.5 * early - 0.5 * late;
      p[4][i] = 2 * (late - early);
    }
  }

  odeint::runge_kutta_dopri5<State> method_;
};

class CashKarp final : public Pair {
 public:
  explicit CashKarp(const Stepping& stepping) : Pair(stepping) { method_.adjust_size(zero_); }

 private:
  Verdict try_step() override {
    method_.do_step(system(), zero_, start_rate_, 0.0, z_, 1.0, error_);
    const double error = largest_relative_error();
    if (error <= 1) system()(z_, end_rate_, 1);
    return judge(spoilt_ ? HUGE_VAL : error);
  }

  /// The method has no dense output. Half a step gives the value and the slope in the middle.
  void interpolate() override {
    method_.do_step(system(), zero_, start_rate_, 0.0, inner_, 0.5);
    system()(inner_, other_, 0.5);
    const Rows<double> p = cubic_terms();
    for (int i = 0; i < std::ssize(z_); ++i) {
      p[4][i] = 16 * (other_[i] - p[0][i] - p[2][i] / 4);
      p[3][i] = beyond_cubic(p, i, 0.5, inner_[i]) - p[4][i] / 2;
    }
  }

  odeint::runge_kutta_cash_karp54<State> method_;
};

/// Odeint's dense output for extrapolation is a Taylor polynomial about the middle of the step. Given this as
/// the state to work out, it leaves the constant here, and tells where the other coefficients are.
struct Taylor : State {
  std::vector<const double*> coefficients;
};

struct TaylorAlgebra : odeint::range_algebra {
  using odeint::range_algebra::for_each3;
  static void for_each3(Taylor& sum, Taylor& /*same*/, const State& coefficient,
                        odeint::default_operations::scale_sum2<double> /*power*/) {
    sum.coefficients.push_back(coefficient.data());
  }
};

/// Odeint chooses the order and the size of steps. It has one tolerance, so z is in units of each row's.
///
/// Its dense output misses both ends of the step by far more than the tolerance. So, as in Hairer, Norsett
/// and Wanner, section II.9, four higher powers fit it to the values and slopes there, and the last two of
/// them measure its error.
class BulirschStoer final : public OdeintStepper {
 public:
  explicit BulirschStoer(const Stepping& stepping) : OdeintStepper(stepping) {
    // Only after one do_step does Odeint leave the rules for a first step, which can overrun its tables.
    unused_.initialize(State(), 0, 1);
    unused_.do_step([](const State& /*z*/, State& /*rate*/, double /*s*/) {});
    taylor_.resize(rows_);
  }

 private:
  using Extrapolation = odeint::bulirsch_stoer_dense_out<State, double, State, double, TaylorAlgebra>;

  void restart() override {
    method_ = unused_;  // Its reset() would keep the order.
    method_.adjust_size(zero_);
    if (control().size == 0) choose_first_step(5);
  }

  void choose_scale() override {
    for (int i = 0; i < std::ssize(scale_); ++i) {
      scale_[i] = tolerance(i, std::abs(lanes_->y[i]));
      inverse_scale_[i] = 1 / scale_[i];
    }
  }

  Verdict try_step() override {
    double s = 0, factor = 1;
    const bool accepted =
        method_.try_step(system(), zero_, start_rate_, s, z_, end_rate_, factor) == odeint::success;
    if (!accepted || spoilt_) return {false, std::min(factor, 0.9)};
    const double error = fit_ends();
    const double allowed = std::max(0.2, 0.9 * std::pow(error, -1.0 / (degree_ + 4)));
    return {error <= 1, std::min({factor, allowed, 10.0})};
  }

  /// In x = 2 s - 1. Returns the error of the interpolant.
  double fit_ends() {
    taylor_.coefficients.clear();
    method_.calc_state(0, taylor_);
    const std::vector<const double*>& a = taylor_.coefficients;
    degree_ = static_cast<int>(a.size());
    for (int i = 0; i < rows_; ++i) {
      // What the Taylor polynomial leaves of the odd and the even part at x = 1, and of their slopes.
      double odd = z_[i] / 2, even = odd - taylor_[i];
      double odd_slope = (end_rate_[i] + start_rate_[i]) / 4,
             even_slope = (end_rate_[i] - start_rate_[i]) / 4;
      for (int k = 0; k < degree_; k += 2) {
        odd -= a[k][i];
        odd_slope -= (k + 1) * a[k][i];
        even -= a[k + 1][i];
        even_slope -= (k + 2) * a[k + 1][i];
      }
      higher_[2][i] = (odd_slope - (degree_ + 1) * odd) / 2;
      higher_[3][i] = (even_slope - (degree_ + 2) * even) / 2;
      higher_[0][i] = odd - higher_[2][i];
      higher_[1][i] = even - higher_[3][i];
      error_[i] = std::abs(higher_[2][i]) + std::abs(higher_[3][i]);
    }
    const double square = degree_ / (degree_ + 4.0);  // Where x^degree (1 - x^2)^2 is largest.
    return largest_error(error_.data(), rows_) * std::pow(square, degree_ / 2) * (1 - square) * (1 - square);
  }

  void interpolate() override {
    const Rows<double> p = make_terms(degree_ + 4);
    for (int k = 0; k < degree_ + 4; ++k) {
      const double* coefficient = k < degree_ ? taylor_.coefficients[k] : higher_.at(k - degree_).data();
      for (int i = 0; i < std::ssize(scale_); ++i) p[k][i] = scale_[i] * coefficient[i];
    }
    nest_terms(-1, 1);
  }

  Extrapolation unused_{1, 0}, method_;
  Taylor taylor_;
  int degree_ = 0;  ///< Of the Taylor polynomial. It is even.
  std::array<State, 4> higher_{zero_, zero_, zero_, zero_};
  State error_ = zero_;
};

}  // namespace

std::unique_ptr<Stepper> odeint_stepper(const Stepping& stepping) {
  if (stepping.kind == Method::odeint_bulirsch_stoer) return std::make_unique<BulirschStoer>(stepping);
  if (stepping.kind == Method::odeint_cash_karp) return std::make_unique<CashKarp>(stepping);
  return std::make_unique<DormandPrince>(stepping);
}

}  // namespace costate::detail
