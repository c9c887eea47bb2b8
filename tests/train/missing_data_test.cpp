// Missing data, and the losses that skip them.
#include <numbers>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class MissingData : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(Each, MissingData, Settings().only(Method::tsit5).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Stiff, MissingData,
                         (Settings{{Method::esdirk, Method::bdf}}).only(Target::cpu).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, MissingData, kernels().all(), EachSetting::label);

// u is 2a at t = 1 and 2b at t = 2. The event there would add to it, but its datum is missing.
TEST_P(MissingData, AddNothingToALossOrToAnUpdate) {
  const Expr u = decay(), sigma = model.parameter("sigma", 0.5), weight = model.parameter("weight", 3);
  const Expr gain = model.parameter("gain", 2), pair = model.data("pair", {2, 1}),
             level = model.data("level"), update = model.data("update");
  model.at({1.5, 2}, {{u, select(present(update), u + tanh(gain * u * update), u)}});
  Batch batch = Batch{1, 2}.before({1}).until(2);
  batch.set(pair, {1, NAN, NAN, 3}).set(level, {NAN, 0.5}).set(update, {NAN, 0.25});
  const Expr observed = sum(squared_error(transfer(concat({u, 2 * u}), device()), pair, weight)) +
                        logarithmic_error(u, level, level) + gaussian_nll(u, level, sigma);
  const Evaluation result = evaluate(batch, Loss{.observed = observed, .final = u});

  const double first = 2 * a - 1, second = 4 * b - 3, ratio = std::log(4 * b), z = (2 * b - 0.5) / 0.5;
  const double slope = 1 - std::pow(std::tanh(b), 2);
  EXPECT_TRUE(agree(result.loss(), 3 * (first * first + second * second) + 0.5 * ratio * ratio + z * z / 2 +
                                       std::log(0.5 * std::sqrt(2 * std::numbers::pi)) + 2 * b +
                                       std::tanh(b)));
  const double by_last = 12 * second + ratio / (2 * b) + z / 0.5 + 1 + 0.5 * slope;
  EXPECT_TRUE(agree(result.by_parameters().values(), {-12 * a * first - 4 * b * by_last, (1 - z * z) / 0.5,
                                                      first * first + second * second, 0.5 * b * slope}));
}

class MissingDataInNetworks : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(Each, MissingDataInNetworks, Settings().only(Method::tsit5).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, MissingDataInNetworks, kernels().only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(MissingDataInNetworks, AreAsIfTheirTimesWereNotThere) {
  const Expr h = model.state("h", {0.5, -1}), seen = model.data("seen"), fed = model.data("fed");
  const Network cell = model.network("cell", mlp({3, 4, 2}), device()),
                decoder = model.network("decoder", mlp({3, 4, 1}), device());
  model.derivative(h, -h);
  const Event update = model.at({1}, {{h, select(present(fed), cell({h, fed}), h)}});
  const auto batch = [&](const std::vector<double>& times, const std::vector<double>& values) {
    return Batch(times).schedule(update, {times}).set(seen, values).set(fed, values);
  };
  Objective objective(model, batch({1, 3}, {0.3, -0.7}), squared_error(decoder({h, seen}), seen), options);
  const Evaluation expected = checked(objective.evaluate(model.parameters()));
  objective.set_batch(batch({1, 2, 3, 4}, {0.3, NAN, -0.7, NAN}));
  const Evaluation result = objective.evaluate(model.parameters());
  EXPECT_TRUE(agree(result.loss(), expected.loss()));
  EXPECT_TRUE(agree(result.by_parameters().values(), expected.by_parameters().values()));

  objective.set_batch(batch({1, 2}, {NAN, NAN}));
  const Evaluation nothing = objective.evaluate(model.parameters());
  EXPECT_EQ(nothing.loss(), 0);
  EXPECT_EQ(nothing.by_parameters().values(), std::vector<double>(model.parameters().size()));
}

class MissingDataRules : public testing::Test {
 protected:
  MissingDataRules() { model.derivative(u, -k * u); }

  Evaluation evaluate(const Expr& observed) {
    return Objective(model, batch, observed, {.rtol = 1e-9, .compile = false}).evaluate(model.parameters());
  }
  std::vector<double> values(const Expr& expr) {
    return predict(model, model.parameters(), batch, expr).values();
  }

  Model model;
  Expr u = model.state("u", 2.0), k = model.parameter("k", 0.5), seen = model.data("seen", {3, 1});
  Batch batch = Batch{1}.set(seen, {-1, NAN, 2});
};

TEST_F(MissingDataRules, PresenceFollowsEachEntryThroughAnExpression) {
  EXPECT_EQ(values(present(seen)), (std::vector<double>{1, 0, 1}));
  EXPECT_EQ(values(present(log(seen) + u)), (std::vector<double>{1, 0, 1}));
  EXPECT_EQ(values(present(concat({u, gather(seen, {1, 2}), sum(seen)}))), (std::vector<double>{1, 0, 1, 0}));
  EXPECT_EQ(values(present(sparse_matmul(2, {{0, 1, 1}, {0, 1, -1}, {1, 0, 5}}, seen))),
            (std::vector<double>{0, 1}));
  EXPECT_EQ(values(present(matmul(seen, seen, {.a = true}))), std::vector<double>{0});
  EXPECT_EQ(values(present(u) + present(2)), std::vector<double>{2});
}

TEST_F(MissingDataRules, AValueOutsideADomainIsAFailureAndNotAGap) {
  EXPECT_EQ(evaluate(logarithmic_error(u, seen)).outcome().status, Status::not_finite);
  EXPECT_EQ(evaluate(squared_error(u, sqrt(seen))).outcome().status, Status::not_finite);
  EXPECT_EQ(evaluate(gaussian_nll(u, seen, -k)).outcome().status, Status::not_finite);
  EXPECT_EQ(evaluate(squared_error(u, seen[0], seen[1])).outcome().status, Status::not_finite);
}

TEST_F(MissingDataRules, ARawUseFailsAndPointsToPresent) {
  EXPECT_TRUE(mentions(evaluate(square(u - seen)).failure(), {"t = 1", "missing", "present"}));
  const Expr dose = model.data("dose");
  model.at({0.5}, {{u, u + dose}});
  EXPECT_TRUE(mentions(solve(model, Batch{1}.set(dose, {NAN})).failure(), {"missing", "present"}));
  batch.set(seen, {-1, 1, 2}).set(dose, {1});
  EXPECT_FALSE(mentions(evaluate(log(seen) * u).failure(), {"missing"}));
}

TEST_F(MissingDataRules, AnExternalCallSkipsThemToo) {
  const External product{.name = "product", .inputs = 2, .value = [](External::In x, External::Out y) {
                           y[0] = x[0] * x[1];
                           return true;
                         }};
  const Evaluation result =
      evaluate(select(present(seen[1]), product({u, seen[1]}), 0) + product({u, seen[2]}));
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {4 * std::exp(-0.5), -4 * std::exp(-0.5)}));
}

TEST_F(MissingDataRules, OnlyDataMayBeMissingAndNothingInfinite) {
  for (const Expr& symbol : {u, k, model.feature("site")})
    EXPECT_TRUE(refuses([&] { batch.set(symbol, {NAN}); }, {"Batch::set", "nan"}));
  EXPECT_TRUE(refuses([&] { batch.set(seen, {NAN, 1, -INFINITY}); }, {"entry 2", "-inf"}));
  EXPECT_TRUE(refuses(
      [&] {
        squared_error(reshape(seen, {1, 3}), seen);
      },
      {"squared_error", "1 x 3", "3 x 1"}));
  EXPECT_TRUE(refuses([&] { gaussian_nll(u, seen, 0); }, {"sigma is 0"}));
}

}  // namespace
}  // namespace costate::test
