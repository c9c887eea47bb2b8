// Schedules, weight decay, bounds, stages and horizons.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/support/agree.hpp"
#include "tests/support/decay_data.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

TEST(Schedules, HaveTheirClosedForms) {
  const Schedule cosine = cosine_decay(0.2, 3), exponential = exponential_decay(0.01);
  EXPECT_TRUE(agree({cosine(0, 8), cosine(2, 8), cosine(3, 8), cosine(5, 8), cosine(7, 8)},
                    {0.25, 0.75, 1, 0.6, 0.2}, 1e-15));
  EXPECT_TRUE(agree({exponential(0, 3), exponential(1, 3), exponential(2, 3)}, {1, 0.1, 0.01}, 1e-15));
  EXPECT_EQ(cosine_decay()(0, 1), 1);
  EXPECT_TRUE(refuses([] { exponential_decay(0); }, {"exponential_decay", "(0, 1]"}));
  EXPECT_TRUE(refuses([] { AdamStepper({.schedule = cosine_decay()}); }, {"set_rate"}));
}

TEST(Schedules, ScaleEachStep) {
  // With a constant gradient each step is the rate.
  Model model;
  Objective objective(model, {0.0}, model.parameter("p", 0), {.compile = false});
  const Fit fit = train(objective, Adam{.rate = 2, .schedule = exponential_decay(0.01), .epsilon = 1e-14},
                        {.iterations = 3});
  EXPECT_TRUE(agree(fit.history, {0, -2, -2.2, -2.22}, 1e-12));
}

class WeightDecay : public EachTarget {};

TEST_P(WeightDecay, ShrinksOnlyNetworksThatAreTrained) {
  Model model;
  model.parameter("a", 1);
  model.network("trained", mlp({1, 1}), device());
  model.network("frozen", mlp({1, 1}), device());
  Parameters parameters = model.parameters().set(Vector{2, 2, 2, 2, 2});
  AdamStepper({.rate = 0.1, .weight_decay = 0.5, .epsilon = 1})
      .step(parameters, model.parameters().set(Vector{1, 1, 0, 0, 0}));
  EXPECT_TRUE(agree(parameters.values(), {1.95, 1.85, 1.9, 2, 2}, 1e-15));
}

INSTANTIATE_TEST_SUITE_P(On, WeightDecay, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

class Bounded : public testing::TestWithParam<Stage>, protected DecayData {};

TEST_P(Bounded, EndsOnTheBoundWithTheBestOfTheRestAndNeverPassesIt) {
  // With k held at 0.5, the best x0 solves a linear problem.
  double along = 0, norm = 0;
  for (const double t : linspace(0.5, 4, 8)) {
    along += 2 * std::exp(-1.2 * t);
    norm += std::exp(-t);
  }
  for (const bool log : {false, true}) {
    // The root makes a solve beyond the bound fail.
    Objective fenced(model, batch(),
                     {.observed = square(x - seen), .penalty = square(1e-12 * sqrt(0.5 + 1e-9 - k))},
                     {.rtol = 1e-11, .atol = 1e-13, .compile = false});
    const Fit fit = train(fenced, {GetParam()}, {.bounds = {{"k", 0.1, 0.5, log}}});
    EXPECT_EQ(fit.failed_solves, 0);
    EXPECT_EQ(fit.parameters["k"], 0.5);
    EXPECT_NEAR(fit.parameters["x0"], along / norm, 1e-5);
  }
}

TEST_P(Bounded, LeavesABoundThatItStartsOn) {
  Objective misfit = objective(batch());
  const Fit fit =
      train(misfit, {GetParam()}, {.bounds = {{"k", 0.2, 5}, {.name = "x0", .lower = 1, .log = true}}});
  EXPECT_TRUE(agree(fit.parameters.values(), {0.7, 2}, 1e-5));
}

TEST_P(Bounded, HoldsEachMembersOwnValue) {
  model.freeze("x0");
  Objective misfit = objective(batch({0.1, 0.7, 3}).set(k, {0.5}));
  const Fit fit =
      train(misfit, {GetParam()},
            {.start = model.parameters().set("x0", 2), .bounds = {{"k", 0.3, 1, true}, {"x0", 5, 6}}});
  EXPECT_TRUE(agree(fit.batch.values(k), {0.3, 0.7, 1}, 1e-5));
  EXPECT_EQ(fit.parameters.values(), (Vector{0.2, 2}));
  EXPECT_EQ(misfit.batch().values(k), Vector{0.5});
}

INSTANTIATE_TEST_SUITE_P(Each, Bounded,
                         testing::Values(Stage{Adam{.rate = 0.05}, 400}, Stage{Lbfgs{}, 60},
                                         Stage{LevenbergMarquardt{}, 30}),
                         [](const auto& info) {
                           return (std::array{"adam", "lbfgs", "marquardt"}).at(info.index);
                         });

class Stages : public testing::Test, protected DecayData {};

TEST_F(Stages, ALogarithmicScaleMovesByFactors) {
  Objective misfit = objective(batch());
  Vector rates;
  train(misfit, Adam{.rate = 1, .epsilon = 1e-14},
        {.iterations = 1,
         .start = model.parameters().set("k", 1e-6).set("x0", 3),
         .bounds = {{.name = "k", .log = true}},
         .callback = [&](const Progress& progress) {
           rates.push_back(progress.parameters["k"]);
           return true;
         }});
  EXPECT_TRUE(agree(rates, {1e-6, 1e-6 * std::exp(1.0)}, 1e-7));
}

TEST_F(Stages, EachStartsFromTheBestOfTheOneBefore) {
  Objective misfit = objective(batch());
  const Fit first = train(misfit, Adam{.rate = 0.3}, {.iterations = 12});
  const Fit second = train(misfit, Lbfgs{}, {.iterations = 5, .start = first.parameters});
  ASSERT_LT(first.loss, first.history.back());
  std::vector<int> stages;
  const Fit both = train(misfit, {{Adam{.rate = 0.3}, 12}, {Lbfgs{}}},
                         {.iterations = 5, .callback = [&](const Progress& progress) {
                            stages.push_back(progress.stage);
                            return true;
                          }});
  EXPECT_EQ(both.parameters.values(), second.parameters.values());
  EXPECT_EQ(both.history.size(), 19);
  EXPECT_EQ(std::ranges::count(stages, 1), 6);
  EXPECT_EQ(both.loss, both.stage_loss);
}

TEST_F(Stages, AHorizonCountsFromEachMembersStartInEitherDirection) {
  // x = 1 throughout, so each datum adds its own square.
  const Batch ragged = Batch::ragged({{0.4, 0.1 + 0.2, 0.1}, {4, 4.8, 4.7}, {9}})
                           .starts({0, 5, 1})
                           .set(seen, {1 + 1.0, 1 + 2.0, 1 + 4.0, 1 + 8.0, 1 + 16.0, 1 + 32.0, 1 + 64.0});
  Objective misfit(model, ragged, {.observed = square(x - seen), .integral = 1000 * x}, {.compile = false});
  const Fit fit = train(misfit, {{.optimiser = Lbfgs{}, .iterations = 0, .horizon = 0.3}},
                        {.start = model.parameters().set("k", 0)});
  EXPECT_NEAR(fit.stage_loss, 4 + 16 + 256 + 1024 + 1000 * (0.3 - 0.3 + 0.3), 1e-9);
  EXPECT_NEAR(fit.loss, 5461 + 1000 * (0.4 - 1 + 8), 1e-9);
}

TEST_F(Stages, ATargetEndsOnlyItsStage) {
  Objective misfit = objective(batch());
  const Fit fit = train(misfit, {{.optimiser = Lbfgs{}, .horizon = 0.5}, {Lbfgs{}}}, {.target = 1e-14});
  EXPECT_EQ(fit.stop, StopReason::target);
  EXPECT_TRUE(agree(fit.parameters.values(), {0.7, 2}));
}

TEST_F(Stages, BadSettingsOfAnyStageAreRefusedBeforeTheFirstRuns) {
  Objective misfit = objective(batch()), absolute(model, batch(), abs(x - seen), {.compile = false});
  const auto refused = [&](Objective& given, const Stage& last, TrainOptions options,
                           std::initializer_list<std::string_view> words) {
    options.callback = [](const Progress&) {
      ADD_FAILURE() << "training began";
      return false;
    };
    return refuses([&] { train(given, {{Adam{}}, last}, options); }, words);
  };
  EXPECT_TRUE(refused(misfit, {Lbfgs{.history = 0}}, {}, {"history is 0"}));
  EXPECT_TRUE(refused(misfit, {Adam{.weight_decay = -1}}, {}, {"weight_decay is -1"}));
  EXPECT_TRUE(refused(misfit, {LevenbergMarquardt{.damping = 0}}, {}, {"damping is 0"}));
  EXPECT_TRUE(refused(absolute, {LevenbergMarquardt{}}, {}, {"squares"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}, -1}, {}, {"-1 iterations"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}, 1, NAN}, {}, {"horizon is nan"}));
  EXPECT_TRUE(refused(misfit, {.optimiser = Lbfgs{}, .shooting = {1}}, {}, {"1 points"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}}, {.patience = 3}, {"validation"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}}, {.bounds = {{"q", 0, 1}}}, {"'q'", "no such parameter"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}}, {.bounds = {{"k", 1, 1}}}, {"'k'", "freeze"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}}, {.bounds = {{"k", 0, 1}, {"k", 0, 2}}}, {"two bounds"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}}, {.bounds = {{"k", 1, 2}}}, {"'k' starts at 0.2"}));
  EXPECT_TRUE(refused(misfit, {Lbfgs{}},
                      {.start = model.parameters().set("k", 0), .bounds = {{.name = "k", .log = true}}},
                      {"logarithmic"}));
  EXPECT_TRUE(refuses([&] { train(misfit, std::vector<Stage>{}); }, {"no stages"}));
}

}  // namespace
}  // namespace costate::test
