// Awkward output times and spans.
#include <algorithm>

#include "solvers/drivers/host/integrator.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Spans = EachSetting;
using DenseSpans = EachSetting;
using FixedSpans = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Spans, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Spans, kernels().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, FixedSpans, Settings().tableaus().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, FixedSpans, kernels().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, DenseSpans, Settings().all(), EachSetting::label);

TEST_P(Spans, RepeatedTimesEachCount) {
  const Expr u = decay();
  const Evaluation result = evaluate({1, 1, 2}, u);
  EXPECT_TRUE(agree(result.loss(), 4 * a + 2 * b));
  EXPECT_TRUE(agree(result.by_parameters()["k"], -4 * a - 4 * b));
  EXPECT_TRUE(agree(result.of(u), 2 * a + b));
}

TEST_P(Spans, UnsortedTimesKeepTheCallersOrder) {
  const Expr u = decay(), weight = model.data("weight");
  EXPECT_TRUE(agree(record({2, 0.5, 1}).states(), {2 * b, 2 * std::exp(-0.25), 2 * a}));
  const Evaluation result = evaluate(Batch{2, 0.5, 1}.set(weight, {1, 2, 3}), weight * u);
  EXPECT_TRUE(agree(result.loss(), 7.49014597));
  EXPECT_TRUE(agree(result.by_parameters()["k"], -6.66830329));
}

TEST_P(Spans, ZeroLengthGivesTheInitialState) {
  const Expr u = decay();
  const Batch batch = Batch{3, 3}.start(3);
  EXPECT_TRUE(agree(record(batch).states(), {2, 2}, 0));
  const Evaluation result = evaluate(batch, u);
  EXPECT_EQ(result.of(u)[0], 2);
  EXPECT_EQ(result.by_parameters()["k"], 0);
}

TEST_P(Spans, BackwardSpanHasAGradient) {
  const Expr u = model.state("u", 1.0);
  rate(u, model.parameter("p", 0.4) * t * u);
  const Evaluation result = evaluate(Batch{1}.start(2), u);
  EXPECT_TRUE(agree(result.loss(), std::exp(-0.6)));
  EXPECT_TRUE(agree(result.by_parameters()["p"], -1.5 * std::exp(-0.6)));
}

TEST_P(Spans, BothEndsAreOutputsWhenDifferentiating) {
  const Expr u = model.state("u", 0.0);
  rate(u, model.parameter("p", 1));
  const std::vector<double> times{0, 0.3, 0.6, 0.9, 1};
  EXPECT_TRUE(agree(record(times).states(), times, 1e-13));
  EXPECT_TRUE(agree(evaluate(times, u).by_parameters()["p"], 2.8, 1e-13));
}

TEST_P(DenseSpans, BackwardSolvesAlwaysReachTheEnd) {
  const Expr u = model.state("u", 0.0);
  rate(u, model.parameter("p", 0.25));
  options.dense_output = true;
  for (int tenths = 1; tenths <= 500; tenths += sized(1, 83)) {
    const double end = -0.1 * tenths;
    (options.method == Method::rk4 ? options.fixed_step : options.first_step) = -end / 100;
    const Solution solution = record({end});
    ASSERT_TRUE(agree({solution.states()[0], solution.at(end)[0]}, {end / 4, end / 4}, 1e-13)) << end;
  }
}

TEST_P(Spans, BreakpointsAtBothEndsLeaveNoOutputUnfilled) {
  const Expr u = model.state("u", 2.0);
  rate(u, -model.parameter("k", 1.0 / 4096) * u);
  options.breakpoints = {0, 4096};
  options.fixed_step *= 4096;
  EXPECT_TRUE(agree(record({4096, 4096}).states(), {2 * b, 2 * b}));
  EXPECT_TRUE(agree(evaluate({4096, 4096}, u).by_parameters()["k"], -4 * 4096 * b));
}

TEST_P(FixedSpans, FixedGridEndsExactlyAtTheEnd) {
  const Expr u = model.state("u", 0.0);
  rate(u, model.parameter("p", 1));
  for (const auto& [step, steps] : {sized(std::pair{0.001, 4700U}, {0.1, 47U}), {4.7, 1U}}) {
    options.fixed_step = step;
    const Evaluation result = evaluate({4.7}, u);
    EXPECT_EQ(result.stats().steps, steps);
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {4.7, 4.7}, 1e-12));
  }
}

/// Keeps the times at which the stepping loop asks for the slope of u' = 1 + t.
class Recorder : public detail::Problem {
 public:
  Recorder(const Options& options, detail::Span span) : span_(span) {
    const double start = 1;
    detail::Integrator integrator(detail::Stepping(options), 0);
    integrator.start({&span, 1}, &start, nullptr);
    integrator.visit(*this);
    integrator.run(*this);
    outcome = integrator.jobs.control[0].outcome;
  }

  void evaluate(const detail::Stage& stage) override {
    times.push_back(*stage.t);
    *stage.dydt = 1 + *stage.t;
  }
  // The Jacobian is zero.
  void linearise(const detail::Stage& /*stage*/) override {}
  void factor(int /*lane*/, double /*gamma*/, bool /*whole*/) override {}
  void solve(int /*lane*/, double* /*x*/, int /*stride*/) override {}
  void arrive(detail::Lanes& /*lanes*/) override {}
  double next_stop(int /*job*/, double /*t*/) override { return span_.end; }
  bool needs_interpolant(int /*job*/, double /*t_next*/) override { return true; }
  void stepped(const detail::Round& round) override { reached = *round.t_next; }

  std::vector<double> times;
  double reached = NAN;
  Outcome outcome;

 private:
  detail::Span span_;
};

using StageTimes = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, StageTimes, Settings().only(Sensitivity::forward).only(Target::cpu).all(),
                         EachSetting::label);

TEST_P(StageTimes, StayWithinTheSpanAndReachItsEnd) {
  for (const detail::Span span : {detail::Span{0, 1}, {2, 1}, {0, 4.7}, {0.1, 0.3}, {1, 1 + 1e-9}}) {
    for (const double first_step : {0.0, 100.0}) {
      options.first_step = first_step;
      const Recorder recorder(options, span);
      ASSERT_TRUE(recorder.outcome.ok());
      EXPECT_EQ(std::ranges::min(recorder.times), std::min(span.start, span.end));
      EXPECT_EQ(std::ranges::max(recorder.times), std::max(span.start, span.end));
      EXPECT_EQ(recorder.reached, span.end);
      EXPECT_EQ(recorder.outcome.stats.rhs_evals, recorder.times.size());
    }
  }
}

}  // namespace
}  // namespace costate::test
