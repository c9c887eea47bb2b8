#include "src/train/shooting/shooting.hpp"

#include <gmock/gmock.h>

#include "src/train/phase_objective.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/decay_data.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

Stage shot(const Optimiser& optimiser, int iterations, Shooting shooting) {
  return {.optimiser = optimiser, .iterations = iterations, .shooting = std::move(shooting)};
}

std::vector<Vector> spans_of(const Batch& batch, int points) {
  std::vector<Vector> spans;
  for (const detail::Passage& passage : detail::segments_of(*detail::BatchData::of(batch), points))
    spans.push_back({passage.span.start, passage.span.end, 1.0 * passage.end - passage.begin});
  return spans;
}

TEST(Segments, ShareTheirEndsAndKeepTrailingData) {
  EXPECT_EQ(spans_of(linspace(0, 7, 8), 4), (std::vector<Vector>{{0, 3, 4}, {3, 6, 3}, {6, 7, 1}}));
  EXPECT_EQ(spans_of(linspace(0, 6, 7), 4), (std::vector<Vector>{{0, 3, 4}, {3, 6, 3}}));
  EXPECT_EQ(spans_of({3, 2, 1, 2}, 3), (std::vector<Vector>{{0, 2, 3}, {2, 3, 1}}));
  EXPECT_EQ(spans_of(Batch::ragged({{}, {-1, -2}}), 2),
            (std::vector<Vector>{{0, 0, 0}, {0, -1, 1}, {-1, -2, 1}}));
}

class Case51 : public EachSetting {};

TEST_P(Case51, EveryDatumCountsOnce) {
  const Expr u = model.state("u", 0), seen = model.data("seen");
  rate(u, model.parameter("p", 1));
  const auto loss = [&](std::size_t changed, double by) {
    Vector data = linspace(0, 7, 8);
    data.at(changed) += by;
    Objective objective(model, Batch(linspace(0, 7, 8)).set(seen, data), square(u - seen), options);
    return train(objective, {shot(Lbfgs{}, 0, {4})}).stage_loss;
  };
  EXPECT_NEAR(loss(0, 0), 0, 1e-15);
  EXPECT_NEAR(loss(7, 3), 9, 1e-6);
  // The last segment starts at the datum: the gap, that datum and the next each miss by 3.
  EXPECT_NEAR(loss(6, 3), 27, 1e-6);
}

INSTANTIATE_TEST_SUITE_P(Each, Case51,
                         (Settings{.methods = {Method::tsit5, Method::esdirk, Method::bdf}}.all()),
                         EachSetting::label);

/// Two members with all that a segment must inherit, and the loss of a model that is slightly off.
struct Dosed {
  Model model;
  Expr k = model.parameter("k", 0.5), own = model.parameter("own", 1);
  Expr x = model.state("x", {1.0, 2.0}), hidden = model.state("hidden", own);
  Expr dose = model.data("dose"), seen = model.data("seen");
  Batch batch{0.0};

  Dosed() {
    model.derivative(x, -k * x + hidden * model.input("u", {{0, 2.5, 5}, {0, 1, 0}}, Interpolation::linear));
    model.derivative(hidden, -0.1 * own * sum(x));
    const Event dosing = model.at({}, {{x, x + k * dose}});
    batch = Batch::ragged({{0, 1, 2, 2, 3, 4, 5}, {1.5, 2, 3, 3.5}})
                .starts({0, 1})
                .before({2, 5})
                .until(6)
                .schedule(dosing, {{0, 2, 4, 4.5}, {2, 1, 6}})
                .set(dose, linspace(1, 7, 7))
                .set(x, {1, 2, 3, 4})
                .set(own, {0.5, 1.5})
                .set(seen, linspace(1, 3, 11));
  }

  Objective objective(const Loss& loss) const {
    return {model, batch, loss, {.rtol = 1e-11, .atol = 1e-13, .compile = false}};
  }
};

TEST(Shooting, SegmentsThatJoinHaveTheUnbrokenLoss) {
  // With no observed term to move them, the first guesses follow the model.
  const Dosed dosed;
  Objective objective =
      dosed.objective({.integral = square(dosed.x), .penalty = dosed.k, .final = dosed.hidden + dosed.x});
  for (const int points : {2, 3, 100}) {
    const Fit fit = train(objective, {shot(Lbfgs{}, 0, {points, {1e6}})});
    EXPECT_TRUE(agree(fit.stage_loss, objective.value(fit.parameters).loss(), 1e-9)) << points;
    Stage near = shot(Lbfgs{}, 0, {points, {1e6}});
    for (const double horizon : {2.0, 2.2}) {
      near.horizon = horizon;
      EXPECT_TRUE(agree(train(objective, {near}).stage_loss,
                        train(objective, {{Lbfgs{}, 0, horizon}}).stage_loss, 1e-9));
    }
  }
}

TEST(Shooting, TheGradientAndTheNormalEquationsAgreeWithDifferences) {
  const Dosed dosed;
  Objective objective = dosed.objective({.observed = square(dosed.x[0] - dosed.seen),
                                         .penalty = square(dosed.k),
                                         .final = square(dosed.hidden)});
  const TrainOptions options{.bounds = {{.name = "k", .log = true}, {.name = "own", .log = true}}};
  const detail::Phase phase = detail::plan(objective, {shot(Lbfgs{}, 0, {3, {7}, {1, 2, 3}})}, options)[0];
  detail::PhaseObjective phase_objective(objective, phase, options);
  Parameters point = phase_objective.unknowns.zeros();
  ASSERT_EQ(point.size(), 2 + 2 + 4 * 3);
  const Vector values = linspace(-0.5, 1, point.size());
  Vector differences;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto loss = [&](double by) {
      Vector moved = values;
      moved[i] += by;
      return phase_objective.at(point.set(moved), false, {}).loss;
    };
    differences.push_back((loss(1e-5) - loss(-1e-5)) / 2e-5);
  }
  EXPECT_TRUE(agree(phase_objective.at(point.set(values), true, {}).gradient.values(), differences, 1e-7));
  std::string failure;
  Vector twice = phase_objective.linearise(point, failure).value().slopes;
  for (double& entry : twice) entry *= 2;
  EXPECT_TRUE(agree(twice, differences, 1e-7));
}

TEST(Shooting, GrowingWeightsApproachTheUnbrokenFit) {
  const Dosed dosed;
  Objective objective = dosed.objective({.observed = square(dosed.x[0] - dosed.seen)});
  const Fit fit = train(objective, {shot(LevenbergMarquardt{}, 200, {3, {1, 1e2, 1e4, 1e6}})});
  objective.set_batch(fit.batch);
  const Fit unbroken = train(objective, LevenbergMarquardt{}, {.start = fit.parameters});
  EXPECT_LT(fit.stage_loss, unbroken.loss);
  EXPECT_TRUE(agree({fit.stage_loss, fit.loss}, {unbroken.loss, unbroken.loss}, 1e-4));
  EXPECT_TRUE(agree(fit.standard_errors.at("k"), unbroken.standard_errors.at("k"), 1e-2));
}

TEST(Shooting, FindsAFrequencyFromPositionsAloneWhereOneSolveSticks) {
  Model model;
  const Expr x = model.state("x", model.parameter("x0", 0)), v = model.state("v", model.parameter("v0", 0.1));
  const Expr seen = model.data("seen");
  model.derivative(x, v);
  model.derivative(v, -model.parameter("stiffness", 1) * x);
  Vector values = linspace(0, 30, 121);
  for (double& value : values) value = std::cos(3 * value + 1);
  Objective objective(model, Batch(linspace(0, 30, 121)).set(seen, values), square(x - seen),
                      {.rtol = 1e-8, .compile = false});
  EXPECT_GT(train(objective, LevenbergMarquardt{}).loss, 50);
  for (const Optimiser& optimiser : {Optimiser(LevenbergMarquardt{}), Optimiser(Lbfgs{})}) {
    const Fit fit = train(objective, {shot(optimiser, 150, {4, {0.1, 1}})}, {.target = 1e-12});
    EXPECT_TRUE(agree(fit.parameters.values(), {std::cos(1.0), -3 * std::sin(1.0), 9}, 1e-4));
    EXPECT_LT(fit.loss, 1e-4);
  }
}

TEST(Shooting, TrainsAModelWhoseUnbrokenSolveFails) {
  // x' = c x^2 blows up at t = 1 / c. The data are for c = -1.
  Model model;
  const Expr x = model.state("x", 1), seen = model.data("seen");
  model.derivative(x, model.parameter("c", 1) * square(x));
  Vector values = linspace(0, 5, 21);
  for (double& value : values) value = 1 / (1 + value);
  Objective objective(model, Batch(linspace(0, 5, 21)).set(seen, values), square(x - seen),
                      {.compile = false});
  EXPECT_FALSE(train(objective, Lbfgs{}).ok());
  EXPECT_EQ(train(objective, {shot(Lbfgs{}, 0, {3})}).loss, HUGE_VAL);
  EXPECT_NEAR(train(objective, {shot(Adam{.rate = 0.05}, 50, {3}), {Lbfgs{}}}).parameters["c"], -1, 1e-5);
}

TEST(Shooting, AnUnmeasuredStateDoesNotGrowThroughAllSegments) {
  // Started afresh, each of 20 segments lets h grow from 1 to e, and x by e - 1.
  Model model;
  const Expr x = model.state("x", 0), h = model.state("h", 1);
  model.derivative(x, h);
  model.derivative(h, h);
  Objective objective(model, linspace(0, 20, 21), square(x), {.rtol = 1e-10, .compile = false});
  EXPECT_TRUE(agree(train(objective, {shot(Lbfgs{}, 0, {2})}).stage_loss,
                    (20 + 2 * 19) * std::pow(std::expm1(1.0), 2)));
}

TEST(Shooting, WorksInMiniBatches) {
  const DecayData decay;
  Objective objective = decay.objective(decay.batch({0.7, 0.7, 0.7}));
  const Fit fit =
      train(objective, {shot(Adam{.rate = 0.05, .schedule = cosine_decay()}, 500, {4})}, {.batch_size = 2});
  EXPECT_TRUE(agree(fit.parameters.values(), {0.7, 2}, 1e-4));
}

TEST(Shooting, RefusesWhatASegmentCouldNotKnow) {
  const auto refused = [](const auto& add, const Shooting& shooting,
                          std::initializer_list<std::string_view> words) {
    DecayData decay;
    add(decay);
    Objective objective = decay.objective(decay.batch());
    return refuses([&] { train(objective, {shot(Lbfgs{}, 1, shooting)}); }, words);
  };
  EXPECT_TRUE(refused(
      [](DecayData& d) {
        d.model.at({1.0}, {{d.k, 2 * d.k}});
      },
      {3}, {"'k'", "make it a state"}));
  EXPECT_TRUE(refused([](DecayData& d) { d.model.stop_when(falls(d.x)); }, {3}, {"stops"}));
  EXPECT_TRUE(refused([](DecayData& d) { d.model.at(d.k, {{d.x, 1}}); }, {3}, {"time is an expression"}));
  EXPECT_TRUE(refused([](DecayData&) {}, {3, {1, 0}}, {"gap_weights is 0"}));
  EXPECT_TRUE(refused([](DecayData&) {}, {3, {1}, {1, 2}}, {"2 scales", "1 states"}));
}

}  // namespace
}  // namespace costate::test
