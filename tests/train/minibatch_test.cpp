// Mini-batches, dropout in training, and validation.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "src/train/objective/excerpt.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/decay_data.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// Member i has the loss 2^i whatever the parameter, so a mini-batch's loss names its members.
Vector losses_of_five(std::uint64_t seed, const Optimiser& optimiser = Adam{}) {
  Model model;
  const Expr name = model.feature("name"), p = model.parameter("p", 0);
  Objective objective(model, Batch(5, {0.0}).set(name, {1, 2, 4, 8, 16}),
                      {.observed = name, .penalty = 1000 + square(p)}, {.compile = false});
  const Fit fit = train(objective, optimiser, {.iterations = 11, .batch_size = 2, .seed = seed});
  EXPECT_EQ(fit.loss, 1031);
  return fit.history;
}

TEST(MiniBatches, EachPassSeesEveryMemberOnceAndEndsShort) {
  const Vector losses = losses_of_five(1);
  std::vector<Vector> passes;
  for (int pass = 0; pass < 4; ++pass) {
    Vector& names = passes.emplace_back();
    unsigned all = 0;
    for (int i = 0; i < 3; ++i) {
      const int size = i < 2 ? 2 : 1;
      const auto members =
          static_cast<unsigned>(names.emplace_back((losses.at(3 * pass + i) - 1000) * size / 5));
      EXPECT_EQ(std::popcount(members), size);
      all |= members;
    }
    EXPECT_EQ(all, 31);
  }
  EXPECT_LT(std::ranges::count(passes, passes[0]), 4);
  EXPECT_EQ(losses, losses_of_five(1));
  EXPECT_NE(losses, losses_of_five(2));
  EXPECT_EQ(losses_of_five(1, Lbfgs{}), Vector{1031});
}

TEST(MiniBatches, CarryAllThatWasSetForAMember) {
  Model model;
  const Expr x = model.state("x", {0.0, 0.0}), own = model.parameter("own", 0),
             gain = model.feature("gain", {2, 1});
  const Expr u = model.input("u", {{0.0}, {0.0}}, Interpolation::linear),
             v = model.input("v", {{0.0}, {0.0}}, Interpolation::held);
  const Expr dose = model.data("dose", {2, 1}), boost = model.data("boost"),
             seen = model.data("seen", {2, 1});
  model.derivative(x, gain * u - own * x + v);
  const Event dosing = model.at({}, {{x, x + dose}});
  model.at(concat({0.25 + own / 10, 1.25}), {{x, x * boost}});
  const Batch batch = Batch::ragged({{2, 1, 1}, {}, {0.5, 1.5}})
                          .starts({0, 0.1, 0.2})
                          .before({1, 4})
                          .until(3)
                          .schedule(dosing, {{1, 9, 0}, {2}, {1.5, 0.2}})
                          .series(u, {{{0, 3}, {1, 2}}, {{1}, {5}}, {{0, 1, 2}, {3, 1, 4}}})
                          .series(v, {{{0, 1}, {1, -1}}})
                          .set(x, {1, 2, 3, 4, 5, 6})
                          .set(own, {0.1, 0.2, 0.3})
                          .set(gain, {1.5, 2.5})
                          .set(dose, linspace(1, 12, 12))
                          .set(boost, {2, 3})
                          .set(seen, {1, NAN, 3, 4, 5, 6, 7, 8, NAN, 10});
  const Expr shown = concat({x, squared_error(x, seen)});
  const Prediction all = predict(model, model.parameters(), batch, shown, {.compile = false});
  ASSERT_TRUE(all.ok()) << all.failure();

  const detail::BatchData& members = *detail::BatchData::of(batch);
  const std::vector<std::size_t> picks{2, 0, 1, 2};
  std::vector<detail::Passage> passages;
  passages.reserve(picks.size());
  for (const std::size_t member : picks) passages.push_back(detail::whole(members, member));
  const Prediction some = predict(model, model.parameters(), detail::excerpt(model, members, passages, true),
                                  shown, {.compile = false});
  for (std::size_t i = 0; i < picks.size(); ++i) {
    Vector expected = all.values(picks[i]);
    // An excerpt lists outputs in the order of the solve.
    if (picks[i] == 0) std::rotate(expected.begin(), expected.begin() + 4, expected.begin() + 12);
    EXPECT_EQ(some.values(i), expected) << "member " << picks[i];
  }
}

TEST(MiniBatches, FitSharedAndOwnParameters) {
  const DecayData decay;
  const Vector rates{0.3, 0.5, 0.7, 0.9, 1.1};
  Objective objective = decay.objective(decay.batch(rates).set(decay.k, {0.5}));
  const Fit fit =
      train(objective, Adam{.rate = 0.05, .schedule = cosine_decay()}, {.iterations = 900, .batch_size = 2});
  EXPECT_TRUE(agree(fit.batch.values(decay.k), rates, 1e-4));
  EXPECT_NEAR(fit.parameters["x0"], 2, 1e-4);
}

TEST(Validation, PicksTheResultAndStopsEarly) {
  // On its way from 0.2 to 0.7, k passes the 0.4 of the held-out data.
  DecayData decay;
  decay.model.freeze("x0");
  Objective objective = decay.objective(decay.batch(), 100);
  const Fit fit = train(objective, Adam{.rate = 0.01},
                        {.iterations = 500,
                         .start = decay.model.parameters().set("x0", 2),
                         .validation = decay.batch({0.4}),
                         .patience = 4});
  EXPECT_EQ(fit.stop, StopReason::patience);
  EXPECT_NEAR(fit.parameters["k"], 0.4, 0.005);
  const auto best = std::ranges::min_element(fit.validation_history);
  EXPECT_EQ(fit.validation_history.end() - best, 5);
  EXPECT_EQ(*best, decay.objective(decay.batch({0.4})).value(fit.parameters).loss());
  EXPECT_EQ(fit.loss, fit.history.at(best - fit.validation_history.begin()));
}

TEST(Validation, IsTakenAfterEachPassAndAtTheEnd) {
  const DecayData decay;
  Objective objective = decay.objective(decay.batch({0.6, 0.7, 0.8}));
  const Fit fit =
      train(objective, Adam{.rate = 0.01}, {.iterations = 7, .batch_size = 1, .validation = decay.batch()});
  EXPECT_EQ(fit.validation_history.size(), 4);
  EXPECT_NEAR(fit.loss, objective.value(fit.parameters).loss(), 1e-12);
}

class NoisyTraining : public EachTarget {
 protected:
  static Fit run(Device device, double dropout = 0.25) {
    Model model;
    const Expr x = model.state("x", {0.0, 0.0}), seen = model.data("seen");
    model.derivative(
        x, model.network("net", {{2}, {Dense{24}, Activation::tanh, Dropout{dropout}, Dense{2}}}, device)(x));
    std::vector<Vector> times;
    Vector values;
    for (int member = 0; member < 7; ++member) {
      for (const double t : times.emplace_back(linspace(0.1 * member, 1, 2 + member % 3)))
        values.push_back(values.size() % 5 == 3 ? NAN : std::sin(t + member));
    }
    const Batch batch = Batch::ragged(times).set(x, linspace(-1, 1, 14)).set(seen, values);
    Objective objective(
        model, batch, squared_error(x[0], seen),
        {.sensitivity = Sensitivity::discrete, .rtol = 1e-9, .atol = 1e-11, .compile = false});
    Fit fit = train(objective, Adam{.rate = 0.01, .weight_decay = 0.1},
                    {.iterations = 30, .batch_size = 3, .seed = 5, .validation = batch});
    EXPECT_NEAR(fit.loss, objective.value(fit.parameters).loss(), 1e-7);
    EXPECT_NEAR(fit.loss, std::ranges::min(fit.validation_history), 1e-7);
    return fit;
  }
};

TEST_P(NoisyTraining, FollowsTheLossesOfTheCpu) {
  const Fit here = run(device()), cpu = run(Device::cpu());
  EXPECT_TRUE(agree(here.history, cpu.history, 1e-8));
  EXPECT_TRUE(agree(here.validation_history, cpu.validation_history, 1e-8));
  EXPECT_TRUE(agree(here.parameters.values(), cpu.parameters.values(), 1e-6));
  EXPECT_LT(cpu.loss, cpu.validation_history[0]);
  EXPECT_FALSE(agree(cpu.history, run(Device::cpu(), 0).history, 1e-3));
}

INSTANTIATE_TEST_SUITE_P(On, NoisyTraining, testing::Values(Target::simulated, Target::cuda),
                         EachTarget::label);

}  // namespace
}  // namespace costate::test
