// Training the parameters of which each member has its own.
#include <cmath>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// x = level + own[0] t + own[1] t^2, with exact data for a level of 2 at 3, 4 and 3 times.
class Population : public EachTarget {
 protected:
  Population() {
    model.derivative(x, own[0] + 2 * own[1] * model.time() + sqrt(root));
    Vector values;
    for (std::size_t member = 0; member < times.size(); ++member) {
      for (const double t : times[member])
        values.push_back(2 + truth[2 * member] * t + truth[2 * member + 1] * t * t);
    }
    batch.set(seen, values).set(root, {0.0}).set(own, {0.25, -0.25});
  }

  Objective objective(Options options = {.compile = false}) const {
    return {model, batch, square(x - seen), std::move(options)};
  }
  Options ensemble(Precision precision = Precision::f64) const {
    return {.ensemble = {.devices = {device()}, .precision = precision}};
  }

  const std::vector<Vector> times{{0, 1, 2}, {0.5, 1, 1.5, 2}, {0.25, 1, 1.75}};
  const Vector truth{1, -1, 0.5, 2, -2, 0.75};
  Model model;
  Expr x = model.state("x", model.parameter("level", 1)), own = model.parameter("own", {9, 9}, {2});
  Expr root = model.constant("root", 0), seen = model.data("seen");
  Batch batch = Batch::ragged(times);
};

TEST_P(Population, LbfgsRecoversSharedAndOwnParameters) {
  for (const auto& [options, tolerance] :
       {std::pair(Options{.compile = false}, 1e-8), {ensemble(), 1e-8}, {ensemble(Precision::f32), 1e-4}}) {
    Objective misfit = objective(options);
    const Fit fit = train(misfit, Lbfgs{});
    EXPECT_NEAR(fit.parameters["level"], 2, tolerance);
    EXPECT_TRUE(agree(fit.batch.values(own), truth, tolerance));
    EXPECT_EQ(fit.parameters.blocks(), model.parameters().blocks());
    EXPECT_EQ(fit.batch.values(root), Vector{0});
  }
}

// Adam's first step is the rate, against the sign of the gradient.
TEST_P(Population, AdamMovesEveryMemberFromTheCommonStart) {
  model.freeze("level");
  Objective misfit = objective(ensemble());
  std::vector<Vector> visited;
  const Fit fit = train(
      misfit, Adam{.rate = 0.125},
      {.iterations = 1, .start = model.parameters().set("level", 2), .callback = [&](const Progress& now) {
         visited.push_back(now.batch.values(own));
         return now.parameters.size() == model.parameters().size();
       }});
  EXPECT_EQ(fit.stop, StopReason::iterations);
  ASSERT_EQ(visited.size(), 2);
  EXPECT_EQ(visited[0], (Vector{0.25, -0.25, 0.25, -0.25, 0.25, -0.25}));
  EXPECT_TRUE(agree(visited[1], {0.125, -0.375, 0.375, -0.125, 0.125, -0.375}));
  EXPECT_EQ(fit.batch.values(own), visited[1]);
  EXPECT_EQ(fit.parameters["level"], 2);
}

TEST_P(Population, ALaterStageGoesOnFromTheBestValues) {
  Objective misfit = objective(ensemble());
  const Fit first = train(misfit, Adam{.rate = 1}, {.iterations = 6});
  ASSERT_LT(first.loss, first.history.back());
  ASSERT_LT(first.loss, first.history.front());
  EXPECT_EQ(misfit.evaluate(model.parameters()).loss(), first.history.front());

  misfit.set_batch(first.batch);
  const Fit second = train(misfit, Lbfgs{}, {.start = first.parameters});
  EXPECT_EQ(second.history.front(), first.loss);
  EXPECT_TRUE(agree(second.batch.values(own), truth, 1e-8));
}

TEST_P(Population, AFrozenParameterKeepsItsValues) {
  model.freeze("own");
  batch.set(own, truth);
  Objective misfit = objective();
  const Fit fit = train(misfit, Lbfgs{});
  EXPECT_NEAR(fit.parameters["level"], 2, 1e-9);
  EXPECT_EQ(fit.batch.values(own), truth);
}

TEST_P(Population, AFailedMemberStopsTrainingOrIsLeftWhereItStarted) {
  batch.set(root, {0, -1, 0});
  Options options = ensemble();
  Objective strict = objective(options);
  const Fit refused = train(strict, Adam{});
  EXPECT_EQ(refused.stop, StopReason::failed);
  EXPECT_TRUE(mentions(refused.last_failure, {"member 1"}));

  options.skip_failed = true;
  Objective lenient = objective(options);
  const Vector expected{1, -1, 0.25, -0.25, -2, 0.75};
  EXPECT_TRUE(agree(train(lenient, Lbfgs{}).batch.values(own), expected, 1e-8));
  EXPECT_TRUE(
      agree(train(lenient, Adam{.rate = 0.1}, {.iterations = 1000}).batch.values(own), expected, 1e-4));
}

TEST_P(Population, ACallbackCannotChangeTheNumberOfMembers) {
  Objective misfit = objective();
  const auto shrink = [&](const Progress&) {
    misfit.set_batch(Batch({1.0}).set(seen, {1.0}).set(root, {0.0}).set(own, {2, 1}));
    return true;
  };
  EXPECT_TRUE(refuses([&] { train(misfit, Adam{}, {.callback = shrink}); }, {"3 members to 1"}));
  EXPECT_NEAR(misfit.value(model.parameters()).loss(), 9, 1e-12);
}

INSTANTIATE_TEST_SUITE_P(On, Population, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

}  // namespace
}  // namespace costate::test
