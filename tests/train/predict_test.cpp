// Expressions at the outputs of a solve.
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Predictions : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(
    Each, Predictions,
    (Settings{{Method::tsit5, Method::bdf}}).only(Sensitivity::forward).without(Target::cuda).all(),
    EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Predictions,
                         kernels().only(Sensitivity::forward).without(Target::cuda).all(),
                         EachSetting::label);

TEST_P(Predictions, SeeStatesInputsDataAndAssignedParameters) {
  const Expr u = decay(), gain = model.parameter("gain", 1), seen = model.data("seen");
  const Expr ramp = model.input("ramp", {{0, 10}, {0, 30}}, Interpolation::linear);
  model.at({1}, {{gain, 10 * gain}});
  model.stop_when(falls(u, 0.5));
  const Batch batch =
      Batch::ragged({{2, 1}, {4}}).before({1}).until(5).set(gain, {2, 3}).set(seen, {7, 8, 9});
  const Expr shown = concat({min(u, 1), gain, ramp, select(present(seen), seen, -1)});
  const Prediction result =
      checked(predict(model, model.parameters(), batch, transfer(shown, device()), options));
  const double stop = 3 * std::log(16.0);
  EXPECT_TRUE(result.ok());
  EXPECT_TRUE(agree(result.values(0), {2 * b, 20, 6, 7, 1, 2, 3, 8, 0.5, 20, stop, -1}));
  const std::vector<double> second = result.values(1);
  EXPECT_TRUE(std::isnan(second[0]) && std::isnan(second[3]));
  EXPECT_TRUE(agree(std::span(second).last(4), {0.5, 30, stop, -1}));
  EXPECT_EQ(result.values().size(), 20);
}

class Predict : public testing::Test {
 protected:
  Predict() { model.derivative(u, k * square(u)); }

  Model model;
  Expr u = model.state("u", 1.0), k = model.parameter("k", 1), seen = model.data("seen");
};

TEST_F(Predict, AFailedMemberHasNanWhereItDidNotGetTo) {
  const Prediction result = predict(model, model.parameters(), Batch(2, {0.5, 2}).set(u, {1, -1}), u > 0);
  EXPECT_TRUE(mentions(result.failure(), {"member 0"}));
  EXPECT_EQ(result.values(0)[0], 1);
  EXPECT_TRUE(std::isnan(result.values(0)[1]));
  EXPECT_EQ(result.values(1), (std::vector<double>{0, 0}));
  EXPECT_TRUE(refuses([&] { result.values(2); }, {"no member 2"}));
}

TEST_F(Predict, ALeafOrANumberIsAnExpressionAndALoss) {
  const Batch batch = Batch{0.5, 0}.set(seen, {3, 4});
  const std::vector<std::tuple<Expr, Values, double>> cases{{seen, {3, 4}, 0}, {u, {2, 1}, 2},
                                                            {k, {1, 1}, 2},    {model.time(), {0.5, 0}, 0},
                                                            {7, {7, 7}, 0},    {0, {0, 0}, 0}};
  for (const auto& [expr, values, by_k] : cases) {
    EXPECT_TRUE(agree(predict(model, model.parameters(), batch, expr, {.rtol = 1e-9}).values(), values));
    for (const Sensitivity mode : Settings().sensitivities) {
      const Evaluation result =
          Objective(model, batch, expr, {.sensitivity = mode, .rtol = 1e-9, .compile = false})
              .evaluate(model.parameters());
      EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {values[0] + values[1], by_k}));
    }
  }
}

TEST_F(Predict, ManyOutputsKeepTheirOrder) {
  const std::vector<double> times = linspace(0.5, 0, 2500);
  std::vector<double> expected;
  for (const double time : times) expected.insert(expected.end(), {time, 1 - time});
  EXPECT_TRUE(
      agree(predict(model, model.parameters(), times, concat({model.time(), 1 / u}), {.rtol = 1e-9}).values(),
            expected));
}

TEST_F(Predict, MisuseIsNamed) {
  EXPECT_TRUE(refuses([&] { predict(model, model.parameters(), {1}, Model().time()); },
                      {"predict", "another model"}));
  EXPECT_TRUE(refuses([&] { predict(model, model.parameters(), {1}, seen); }, {"'seen'", "does not set"}));
}

}  // namespace
}  // namespace costate::test
