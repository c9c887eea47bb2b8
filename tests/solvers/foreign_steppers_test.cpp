// What is special to the steppers of CVODES and Odeint.
#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <stdexcept>

#include "solvers/drivers/host/integrator.hpp"
#include "solvers/methods/runge_kutta.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

const Settings foreign{.methods = {Method::bdf, Method::adams, Method::idas, Method::odeint_dopri5,
                                   Method::odeint_bulirsch_stoer, Method::odeint_cash_karp},
                       .sensitivities = {Sensitivity::forward, Sensitivity::interpolating}};
const Settings foreign_solves = foreign.only(Sensitivity::forward).only(Target::cpu);

/// x' = v, v' = -9 x from (1, 0), put straight to the stepping loop.
class Oscillator : public detail::Problem {
 public:
  explicit Oscillator(Options options) : integrator(stepping(std::move(options)), 0) {}

  void start(double from, double to) {
    const detail::Span span{from, to};
    const std::array y{1.0, 0.0};
    end_ = to;
    steps.clear();
    integrator.start({&span, 1}, y.data(), nullptr);
    integrator.visit(*this);
  }

  /// The last x.
  double run(double from, double to) {
    start(from, to);
    integrator.run(*this);
    EXPECT_TRUE(outcome().ok()) << outcome().message();
    return integrator.jobs.y[0];
  }

  const Outcome& outcome() const { return integrator.jobs.control[0].outcome; }

  struct Step {
    double t, t_next, x_next;
    double error;        ///< The largest of the interpolant's x, against the solution from the step's start.
    double slope_error;  ///< The same for its slope.
    bool operator==(const Step&) const = default;
  };

  detail::Integrator integrator;
  std::vector<Step> steps;
  std::vector<double> stops;  ///< Ascending.
  double longest = 0;
  bool interpolates = true, has_solver = true;
  std::size_t pause_after = 0;
  int calls = 0, throwing_call = -1;
  std::size_t evaluations = 0, factorisations = 0;

 private:
  static detail::Stepping stepping(Options options) {
    options.atol.values.push_back(options.atol.values[0]);
    return detail::Stepping(options);
  }

  void count_call() {
    if (calls++ == throwing_call) throw std::domain_error("the user's routine");
  }

  void evaluate(const detail::Stage& stage) override {
    count_call();
    ++evaluations;
    stage.dydt[0] = stage.y[1];
    stage.dydt[1] = -9 * stage.y[0];
  }
  void linearise(const detail::Stage& /*stage*/) override { count_call(); }
  void factor(int /*lane*/, double gamma, bool /*whole*/) override {
    count_call();
    ++factorisations;
    gamma_ = has_solver ? gamma : NAN;
  }
  void solve(int /*lane*/, double* x, int /*stride*/) override {
    count_call();
    x[0] = (x[0] + gamma_ * x[1]) / (1 + 9 * gamma_ * gamma_);
    x[1] -= 9 * gamma_ * x[0];
  }
  double next_stop(int /*job*/, double t) override {
    const auto next = std::ranges::upper_bound(stops, t);
    return next == stops.end() ? end_ : *next;
  }
  double longest_step(int /*job*/, double /*t*/) override { return longest; }
  bool needs_interpolant(int /*job*/, double /*t_next*/) override { return interpolates; }
  void arrive(detail::Lanes& /*lanes*/) override {}
  bool pauses() override { return pause_after > 0 && steps.size() == pause_after; }

  void stepped(const detail::Round& round) override {
    if (*round.accepted == 0) return;
    Step step{*round.t, *round.t_next, round.y_end[0], 0, 0};
    const double h = step.t_next - step.t, x = round.y[0], v = round.y[1];
    for (int sixteenths = 0; interpolates && sixteenths <= 16; ++sixteenths) {
      const detail::NestedBasis<double> basis{round.term_count, sixteenths / 16.0};
      const double cosine = std::cos(3 * basis.s * h), sine = std::sin(3 * basis.s * h);
      step.error =
          detail::worse(step.error, std::abs(basis.value(x, round.terms, 0) - x * cosine - v / 3 * sine));
      step.slope_error = detail::worse(step.slope_error,
                                       std::abs(basis.slope(round.terms, 0) / h + 3 * x * sine - v * cosine));
    }
    steps.push_back(step);
  }

  double end_ = 0, gamma_ = 0;
};

using ForeignSteps = EachSetting;
using MultistepSteps = EachSetting;
using BdfSteps = EachSetting;
using ForeignSolves = EachSetting;
using ForeignGradients = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, ForeignSteps, foreign_solves.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(
    Each, MultistepSteps,
    (Settings{{Method::bdf, Method::adams}, {Sensitivity::forward}, {Target::cpu}}.all()),
    EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, BdfSteps, foreign_solves.only(Method::bdf).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, ForeignSolves, foreign_solves.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, ForeignGradients, foreign.all(), EachSetting::label);

TEST_P(ForeignSteps, EachInterpolantIsWithinAFewTolerances) {
  for (const double tolerance : {1e-3, 1e-6, 1e-9, 1e-12}) {
    options.rtol = 0;
    options.atol = tolerance;
    Oscillator oscillator(options);
    for (const double end : {5, -5}) {
      oscillator.run(0, end);
      EXPECT_LT(std::ranges::max(oscillator.steps, {}, &Oscillator::Step::error).error, 10 * tolerance);
    }
  }
}

TEST_P(ForeignSteps, StopsCloseTogetherAreHitAndLeaveTheSlopeExact) {
  Oscillator oscillator(options);
  const double ulp = std::numeric_limits<double>::epsilon();
  oscillator.stops = {1e-300, 1, 1 + ulp, 1 + 2 * ulp, 1 + 50 * ulp, 1 + 1e-11, 1 + 1e-5, 2 - ulp};
  EXPECT_TRUE(agree(oscillator.run(0, 2), std::cos(6)));
  for (const double stop : oscillator.stops) {
    const auto step = std::ranges::find(oscillator.steps, stop, &Oscillator::Step::t_next);
    ASSERT_NE(step, oscillator.steps.end()) << stop;
    EXPECT_LT(step->slope_error, 1e-5) << stop;
  }
}

TEST_P(ForeignSteps, SpanOfOneRoundingIsOneStep) {
  Oscillator oscillator(options);
  for (const double start : {0.0, 1.0, -1e6}) {
    for (const double toward : {-HUGE_VAL, HUGE_VAL}) {
      const double end = std::nextafter(start, toward);
      EXPECT_TRUE(agree(oscillator.run(start, end), 1, 1e-15));
      ASSERT_EQ(oscillator.steps.size(), 1);
      EXPECT_EQ(oscillator.steps[0].t_next, end);
    }
  }
}

TEST_P(ForeignSteps, CoarseTimeCostsNoAccuracy) {
  // A step of order one must be shorter here than the rounding of t, which is 1.5e-5.
  options.rtol = 1e-12;
  options.atol = 1e-12;
  Oscillator oscillator(options);
  for (const double length : {2.0, -2.0, 0x1p-15}) {
    EXPECT_TRUE(agree(oscillator.run(1e11, 1e11 + length), std::cos(3 * length), 1e-9));
    EXPECT_LT(std::ranges::max(oscillator.steps, {}, &Oscillator::Step::error).error, 2e-11);
  }
}

TEST_P(ForeignSteps, ReplayTakesTheSameStepsWhateverCameBetween) {
  Oscillator oscillator(options);
  oscillator.pause_after = 7;
  oscillator.start(0, 10);
  ASSERT_FALSE(oscillator.integrator.run(oscillator));
  const detail::Integrator::Jobs checkpoint = oscillator.integrator.jobs;
  oscillator.pause_after = 0;
  const auto replay = [&] {
    oscillator.start(0, 10);
    oscillator.integrator.jobs = checkpoint;
    oscillator.integrator.run(oscillator);
    return oscillator.steps;
  };
  const std::vector<Oscillator::Step> first = replay();
  EXPECT_TRUE(agree(first.back().x_next, std::cos(30), 1e-5));
  oscillator.run(3, -4);
  EXPECT_TRUE(replay() == first);
  oscillator.interpolates = false;
  EXPECT_TRUE(std::ranges::equal(replay(), first, {}, &Oscillator::Step::x_next, &Oscillator::Step::x_next));
}

TEST_P(ForeignSteps, ExceptionFromAnyCallArrivesAndDoesNoHarm) {
  Oscillator oscillator(options);
  const double expected = oscillator.run(0, 1);
  for (int call = 0; call < 40; ++call) {
    oscillator.throwing_call = oscillator.calls + call;
    EXPECT_THROW(oscillator.run(0, 1), std::domain_error);
    EXPECT_EQ(oscillator.run(0, 1), expected);
  }
}

TEST_P(ForeignSteps, WorkIsCounted) {
  options.first_step = 5;
  Oscillator oscillator(options);
  oscillator.run(0, 5);
  const Stats& stats = oscillator.outcome().stats;
  EXPECT_EQ(stats.steps, oscillator.steps.size());
  EXPECT_GT(stats.rejected_steps, 0);
  EXPECT_EQ(stats.rhs_evals, oscillator.evaluations);
  EXPECT_EQ(stats.factorisations, oscillator.factorisations);
  EXPECT_LT(stats.factorisations, stats.steps / 4);
}

TEST_P(MultistepSteps, NoStepIsLongerThanTheProblemAllows) {
  options.rtol = 1e-4;
  Oscillator oscillator(options);
  oscillator.longest = 0.002;
  EXPECT_TRUE(agree(oscillator.run(2, 0), std::cos(6), 1e-3));
  for (const Oscillator::Step& step : oscillator.steps) ASSERT_LE(step.t - step.t_next, 0.002 * (1 + 1e-5));
  EXPECT_LT(oscillator.steps.size(), 1100);
}

TEST_P(BdfSteps, FailingLinearSolverEndsTheSolveInSilence) {
  Oscillator oscillator(options);
  oscillator.has_solver = false;
  testing::internal::CaptureStderr();
  oscillator.start(0, 1);
  oscillator.integrator.run(oscillator);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(oscillator.outcome().status, Status::no_convergence);
  EXPECT_LT(oscillator.evaluations, 200);
}

TEST_P(ForeignSolves, DenseOutputConvergesWithTheTolerance) {
  const Expr u = model.state("u", 1.0);
  rate(u, cos(t) * u);
  options.dense_output = true;
  for (const double tolerance : {1e-4, 1e-7, 1e-10}) {
    options.rtol = tolerance;
    options.atol = tolerance;
    const Solution solution = solve(model, {6}, options);
    std::vector<double> dense, exact;
    for (const double time : linspace(0, 6, 301)) {
      dense.push_back(solution.at(time)[0]);
      exact.push_back(std::exp(std::sin(time)));
    }
    EXPECT_TRUE(agree(dense, exact, 200 * tolerance));
  }
}

TEST_P(ForeignSolves, QuietStatesChangeNoStep) {
  decay();
  const Solution alone = solve(model, {2}, options);
  model.derivative(model.state("padding", std::vector(1000, 0.0)), 0);
  const Solution padded = solve(model, {2}, options);
  EXPECT_EQ(padded.stats().steps, alone.stats().steps);
  EXPECT_TRUE(agree(padded.states()[0], alone.states()[0], 1e-13));
}

TEST_P(ForeignSolves, EachStateHasItsOwnTolerance) {
  const Expr large = model.state("large", 1.0), small = model.state("small", 0.0);
  rate(large, -large);
  rate(small, 1e-12 * cos(20 * t));
  options.atol = {1e-3, 1e-21};
  EXPECT_TRUE(agree(solve(model, {1}, options).states()[1], 1e-12 * std::sin(20) / 20));
}

TEST_P(ForeignSolves, RateThatTurnsNanEndsTheSolveThere) {
  rate(model.state("u", 0.0), sqrt(1 - t));
  for (const double start : {0, 1, 2}) {
    const Outcome outcome = solve(model, Batch{3}.start(start), options).outcome();
    EXPECT_EQ(outcome.status, Status::not_finite);
    EXPECT_NEAR(outcome.time, std::max(start, 1.0), 1e-12);
    EXPECT_LT(outcome.stats.rhs_evals, 2000);
  }
}

TEST_P(ForeignSolves, StepsShrinkOnTheWayToZeroFromFarAway) {
  rate(model.state("u", 0.0), 1 / (t + 1e-12));
  EXPECT_TRUE(agree(solve(model, Batch{0}.start(1e8), options).states(), std::log(1e-20)));
}

TEST_P(ForeignSolves, FirstStepOfAWholePeriodIsNotTakenForExact) {
  rate(model.state("u", 0.0), square(sin(t)));
  options.first_step = std::numbers::pi;
  EXPECT_TRUE(agree(solve(model, {std::numbers::pi}, options).states(), std::numbers::pi / 2));
}

TEST_P(ForeignSolves, FixedStepsAndTheDiscreteAdjointAreRefused) {
  decay();
  options.fixed_step = 0.1;
  EXPECT_TRUE(refuses([&] { record({1}); }, {name(options.method), "Options::fixed_step"}));
  options.fixed_step = 0;
  options.sensitivity = Sensitivity::discrete;
  EXPECT_TRUE(refuses([&] { record({1}); }, {name(options.method), "Sensitivity::interpolating"}));
}

TEST_P(ForeignGradients, MembersOfABatchAreAsIfAlone) {
  const Expr u = decay();
  const std::vector rates{0.5, 30.0, -1.0};
  const Evaluation together = evaluate(Batch(3, {0.1, 1}).set(k, rates), u);
  for (std::size_t member = 0; member < rates.size(); ++member) {
    const double own = rates[member];
    const Evaluation alone = evaluate(Batch{0.1, 1}.set(k, {own}), u);
    EXPECT_EQ(together.outcome(member).stats.steps, alone.stats().steps);
    EXPECT_TRUE(agree(together.of(k, member), alone.of(k), 1e-13));
    EXPECT_TRUE(agree(together.of(k, member), -0.2 * std::exp(-0.1 * own) - 2 * std::exp(-own)));
  }
}

TEST_P(ForeignGradients, KinkCostsFewDigits) {
  const Expr u = model.state("u", 0.0);
  rate(u, model.parameter("p", 2) * max(u, 1));  // From t = 1 / p on, u = exp(p t - 1).
  for (const double tolerance : {1e-7, 1e-9, 1e-11}) {
    options.rtol = tolerance;
    options.atol = tolerance / 100;
    EXPECT_TRUE(agree(evaluate({1}, u).by_parameters()["p"], 1 / b, 300 * tolerance));
  }
}

TEST_P(ForeignGradients, NetworkOnADeviceHasItsGradient) {
  const Expr u = model.state("u", 2.0);
  model.derivative(u, model.network("net", mlp({1, 1}), device())(u));
  const Parameters weights = model.parameters().set("net", std::vector{-0.5, 0.0});
  const Evaluation result = checked(Objective(model, {1}, u, options).evaluate(weights));
  EXPECT_TRUE(agree(result.loss(), 2 * a));
  EXPECT_TRUE(agree(result.by_parameters().values(), {2 * a, 2 * (1 - a)}));
}

}  // namespace
}  // namespace costate::test
