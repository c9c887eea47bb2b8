// Events on which gradients are easily wrong.
#include <thread>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Events : public EachSetting {
 protected:
  /// Height 1, at rest, gravity 2, restitution r = 0.5. It bounces at t = 1, 2, 2.5, 2.75, ...
  Expr ball() {
    const Expr h = model.state("h", 1.0), v = model.state("v", 0.0);
    rate(h, v);
    rate(v, -2);
    model.when(falls(h), {{v, -model.parameter("r", 0.5) * v}});
    return h;
  }

  /// The decay, stopped at u = 0.5.
  Expr stopping_decay() {
    Expr u = decay();
    model.stop_when(falls(u, 0.5));
    return u;
  }

  const Batch to_the_stop = Batch{0}.until(20);
};
INSTANTIATE_TEST_SUITE_P(Each, Events, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Events, kernels().all(), EachSetting::label);

TEST_P(Events, SwitchAtAParameterMovesWithIt) {
  const Expr u = model.state("u", 0.0), p = model.parameter("p", 2), q = model.parameter("q", 1);
  rate(u, select(t < model.parameter("s", 0.7), p, -q));
  const Evaluation result = evaluate({2}, u);
  EXPECT_TRUE(agree(result.loss(), 0.1));
  EXPECT_TRUE(agree(result.by_parameters().values(), {0.7, -1.3, 3}));
}

TEST_P(Events, DoseHasAGradientByItsAmountAndItsTime) {
  const Expr u = decay(), d = model.parameter("d", 3);
  model.at(model.parameter("s", 1), {{u, u + d}});
  const Evaluation result = evaluate({2}, u);
  EXPECT_TRUE(agree(result.loss(), 2 * b + 3 * a));
  EXPECT_TRUE(agree(result.by_parameters().values(), {-4 * b - 3 * a, a, 1.5 * a}));
  EXPECT_EQ(result.stats().events, 1);
}

TEST_P(Events, AtTheStartTakesPlace) {
  const Expr u = decay();
  model.at(0, {{u, u + model.parameter("d", 3)}});
  const Evaluation result = evaluate({1}, u);
  EXPECT_TRUE(agree(result.loss(), 5 * a));
  EXPECT_TRUE(agree(result.by_parameters().values(), {-5 * a, a}));
}

TEST_P(Events, CrossingMovesWithTheStateBeforeIt) {
  const Expr u = decay(), d = model.parameter("d", 1.5);
  model.when(falls(u, model.parameter("c", 1)), {{u, u + d}});
  const Evaluation result = evaluate({2}, u);
  EXPECT_TRUE(agree(result.loss(), 5 * b));
  EXPECT_TRUE(agree(result.by_parameters().values(), {-10 * b, 2 * b, -3 * b}));
  EXPECT_TRUE(agree(result.of(u), 2.5 * b));
}

TEST_P(Events, StopTimeHasAGradientAndTheStopStateHasNone) {
  const Expr u = stopping_decay(), weight = model.constant("weight", 1);
  Objective objective(model, to_the_stop, Loss{.final = weight * t + (1 - weight) * u}, options);
  const Evaluation time = checked(objective.evaluate(model.parameters()));
  EXPECT_TRUE(time.outcome().stopped);
  EXPECT_TRUE(agree({time.loss(), time.outcome().time}, {2 * std::log(4), 2 * std::log(4)}));
  EXPECT_TRUE(agree(time.by_parameters()["k"], -4 * std::log(4)));
  EXPECT_TRUE(agree({time.of(u)[0], time.by_start(), time.by_end()}, {1, 1, 0}));

  const Evaluation state = objective.evaluate(model.parameters().set("weight", 0));
  EXPECT_TRUE(agree({state.loss(), state.by_parameters()["k"], state.of(u)[0]}, {0.5, 0, 0}, 1e-12));
}

TEST_P(Events, OutputAtAnEventComesAfterIt) {
  const Expr x = model.state("x", 0.0), v = model.state("v", 2.0);
  rate(x, v);
  rate(v, 0);
  model.when(rises(x, 1), {{v, -v}});
  const Evaluation result = evaluate({0.5, 1}, x);
  EXPECT_TRUE(agree(result.loss(), 1));
  EXPECT_TRUE(agree(result.of(v), -1.5));
}

TEST_P(Events, AtOneInstantAllTakePlace) {
  const Expr x = model.state("x", 0.0), y = model.state("y", 0.0);
  const Expr one = model.constant("one", 1);
  rate(x, one);
  rate(y, one);
  model.when(rises(x, 1), {{x, x + model.parameter("p", 2)}});
  model.at(1, {{y, y * model.parameter("q", 3)}});
  const Evaluation result = evaluate({2}, x + 10 * y);
  EXPECT_TRUE(agree(result.loss(), 44));
  EXPECT_TRUE(agree({result.by_parameters()["p"], result.by_parameters()["q"]}, {1, 10}));
}

TEST_P(Events, BallBouncesAndNeverFallsThrough) {
  const Expr h = ball();
  const Evaluation result = evaluate({1.5}, h);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["r"]}, {0.25, 1}));

  for (const double tolerance : {1e-3, 1e-6, 1e-9}) {
    options.rtol = tolerance;
    options.atol = tolerance / 100;
    const Evaluation endless = evaluate({4}, h);
    EXPECT_EQ(endless.outcome().status, Status::events_accumulate) << endless.report();
    EXPECT_NEAR(endless.outcome().time, 3, 10 * std::sqrt(tolerance));
    EXPECT_TRUE(refuses([&] { endless.by_parameters(); }, {"events accumulate"}));
  }
}

TEST_P(Events, NoneComesFromARejectedStep) {
  const Expr u = model.state("u", 1.0);
  rate(u, -model.parameter("k", 50) * u);
  model.when(crosses(u, -0.1), {{u, 5}});
  options.first_step = 1;
  const Evaluation result = evaluate({1}, u);
  EXPECT_EQ(result.stats().events, 0);
  EXPECT_NEAR(result.loss(), 0, 1e-9);
}

TEST_P(Events, AtTheEndOfAStepTakePlaceOnce) {
  const Expr u = model.state("u", 0.0), count = model.state("count", 0.0);
  rate(u, model.constant("one", 1));
  rate(count, 0);
  model.when(crosses(u, 0.25), {{count, count + 1}});
  model.when(crosses(u, 0.5), {{count, count + 10}});
  (options.method <= Method::esdirk ? options.fixed_step : options.first_step) = 0.125;
  EXPECT_EQ(evaluate({1}, count).loss(), 11);
}

TEST_P(Events, ChangedParameterLastsForOneSolve) {
  const Expr u = decay();
  model.at(1, {{k, 2 * k}});
  Objective objective(model, {2}, u, options);
  const Parameters parameters = model.parameters();
  const Evaluation result = checked(objective.evaluate(parameters)), again = objective.evaluate(parameters);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {2 * a * b, -6 * a * b}));
  EXPECT_EQ(parameters["k"], 0.5);
  EXPECT_TRUE(
      agree({again.loss(), again.by_parameters()["k"]}, {result.loss(), result.by_parameters()["k"]}, 0));
}

TEST_P(Events, OutputCanAskForTheValueBefore) {
  const Expr c = model.state("c", 0.0), weight = model.data("weight");
  rate(c, -0.1 * c);
  model.at({0, 12}, {{c, c + model.parameter("dose", 10.0 / 3)}});
  const double trough = 10.0 / 3 * std::exp(-1.2);
  Batch batch = Batch{12, 12, 0}.before({1, 2});
  EXPECT_TRUE(agree(record(batch).states(), {trough + 10.0 / 3, trough, 0}));
  EXPECT_TRUE(agree(evaluate(batch.set(weight, {1, 10, 100}), weight * c).by_parameters()["dose"],
                    1 + 11 * std::exp(-1.2)));
}

TEST_P(Events, EveryMemberStopsAtItsOwnTime) {
  const Expr u = model.state("u", 1.0), v = model.parameter("v", 1);
  rate(u, -v);
  model.stop_when(falls(u));
  std::vector<double> speeds, times, slopes, found;
  for (int member = 0; member < (device().is_cpu() || options.compile ? 1001 : 33); ++member) {
    speeds.push_back(1 << member % 3);
    times.push_back(1 / speeds.back());
    slopes.push_back(-times.back() * times.back());
  }
  const Evaluation result = evaluate(Batch(speeds.size(), {2}).set(v, speeds), Loss{.final = t});
  for (std::size_t member = 0; member < speeds.size(); ++member) found.push_back(result.outcome(member).time);
  EXPECT_TRUE(agree(found, times, 1e-12));
  EXPECT_TRUE(agree(result.buffer(v).values(), slopes, 1e-9));
}

TEST_P(Events, RepeatedCallsHoldNoMoreMemory) {
  stopping_decay();
  options.rtol = 1e-4;
  options.fixed_step *= 20;
  Objective objective(model, to_the_stop, Loss{.final = t}, options);
  Solver solver(model, options);
  const auto live_after = [&](int calls) {
    for (int call = 0; call < calls; call += 2) {
      EXPECT_TRUE(objective.evaluate(model.parameters()).ok());
      EXPECT_TRUE(solver.record(model.parameters(), to_the_stop).ok());
    }
    return std::pair(memory_use(Device::cpu()).live, memory_use(device()).live);
  };
  const auto warm = live_after(4);
  EXPECT_EQ(live_after(device().is_cpu() || options.method == Method::tsit5 ? 1000 : 20), warm);
}

// Simulated GPUs serve one thread only.
using ThreadedEvents = Events;
INSTANTIATE_TEST_SUITE_P(Each, ThreadedEvents, Settings().without(Target::simulated).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ThreadedEvents, kernels().without(Target::simulated).all(),
                         EachSetting::label);

TEST_P(ThreadedEvents, ThreadsGiveTheSerialResults) {
  stopping_decay();
  const auto stop_time = [&](int i) {
    const Evaluation result = Objective(model, to_the_stop, Loss{.final = t}, options)
                                  .evaluate(model.parameters().set("k", 0.1 * (i + 1)));
    return std::vector{result.loss(), result.by_parameters()["k"]};
  };
  std::vector<std::vector<double>> serial(8), parallel(8);
  for (int i = 0; i < 8; ++i) serial[i] = stop_time(i);
  {
    std::vector<std::jthread> threads(8);
    for (int i = 0; i < 8; ++i) threads[i] = std::jthread([&, i] { parallel[i] = stop_time(i); });
  }
  EXPECT_EQ(parallel, serial);
  for (int i = 0; i < 8; ++i) EXPECT_TRUE(agree(serial[i][0], std::log(4) / (0.1 * (i + 1))));
}

}  // namespace
}  // namespace costate::test
