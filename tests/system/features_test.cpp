// Features and dropout masks, and the models around a solve that they allow.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

using Features = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Features, Settings().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Features, kernels().all(), EachSetting::label);

TEST_P(Features, AMaskIsFixedForASolveAndItsBackwardPassAndOffUnlessDrawn) {
  const Expr u = model.state("u", 2.0), m = model.dropout("m", 0.5);
  k = model.parameter("k", 0.5);
  rate(u, -k * m * u);
  const Batch plain(8, {1.0}), drawn = with_dropout(model, plain, 3);
  const Vector masks = drawn.values(m);
  const auto kept = static_cast<double>(std::ranges::count(masks, 2));
  ASSERT_THAT(masks, testing::AllOf(testing::Contains(0), testing::Contains(2)));

  Objective objective(model, drawn, u, options);
  const Evaluation on = checked(objective.evaluate(model.parameters()));
  EXPECT_TRUE(agree({on.loss(), on.by_parameters()["k"]}, {kept * 2 * b + (8 - kept) * 2, kept * -4 * b}));
  for (int member = 0; member < 8; ++member) EXPECT_TRUE(agree(on.of(u, member), masks[member] == 2 ? b : 1));
  if (options.compile)
    return;  // Without its mask the model is another kernel, of a kind that is tested elsewhere.
  objective.set_batch(plain);
  const Evaluation off = objective.evaluate(model.parameters());
  EXPECT_TRUE(agree({off.loss(), off.by_parameters()["k"]}, {8 * 2 * a, 8 * -2 * a}));
}

TEST_P(Features, ReachTheInitialStateTheRateAnEventAndTheLoss) {
  const Expr f = model.feature("f", {2, 1}), w = model.parameter("w", 3);
  const Expr u = model.state("u", w * f[0]);
  rate(u, -f[1] * u);
  model.at({0.5}, {{u, u * f[0]}});
  // Each member's term is w f0^2 f1 exp(-f1).
  const Evaluation result = evaluate(Batch(2, {1.0}).set(f, {2, 0.5, -3, 1}), f[1] * u);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["w"]}, {3 * (2 * a + 9 * b), 2 * a + 9 * b}));
}

TEST(FeatureRules, MisuseIsRefused) {
  Model model;
  const Expr f = model.feature("f", {2, 1}), u = model.state("u", sum(f));
  model.derivative(u, -u);
  const Options options{.compile = false};
  EXPECT_TRUE(refuses([&] { solve(model, {1.0}, options); }, {"feature 'f'", "does not set"}));
  EXPECT_TRUE(refuses(
      [&] {
        solve(model, Batch(2, {1.0}).set(f, {1, 2, 3}), options);
      },
      {"'f'", "3 values"}));
  EXPECT_TRUE(refuses([&] { solve(model, Batch{1.0}.set(f, {1, NAN}), options); }, {"finite"}));
  EXPECT_TRUE(refuses(
      [&] {
        Objective(model, Batch{1.0}.set(f, {1, 2}), Loss{.penalty = f}, options);
      },
      {"penalty", "shared"}));
  EXPECT_TRUE(refuses([&] { model.dropout("m", 1); }, {"rate is 1"}));
  EXPECT_TRUE(refuses([&] { model.feature("u"); }, {"already", "'u'"}));
}

TEST(FeatureRules, AnUnsetFeatureInThePenaltyOrTheLossIsNotTakenForOne) {
  Model model;
  const Expr f = model.feature("f"), u = model.state("u", 1);
  model.derivative(u, -u);
  for (const Loss& loss : {Loss{.observed = f}, Loss{.integral = f}, Loss{.penalty = f}, Loss{.final = f}}) {
    EXPECT_TRUE(refuses([&] { Objective(model, {1.0}, loss, {.compile = false}).value(model.parameters()); },
                        {"feature 'f'"}));
  }
}

TEST(FeatureRules, AnAutomaticDeviceCountsAnEncodersWork) {
  const SimulatedGpus gpus;
  for (const auto& [width, expected] : {std::pair(4, Device::cpu()), {512, Device::cuda(0)}}) {
    Model model;
    const Expr f = model.feature("f");
    const Expr u =
        model.state("u", model.network("encoder", mlp({1, width, width, 1}), Device::automatic())(f));
    model.derivative(u, -u);
    const Objective objective(model, Batch(16, {1.0}).set(f, {1}), u, {.compile = false});
    EXPECT_EQ(objective.model().parameters().blocks()[0].device, expected) << width;
  }
}

TEST(Masks, DependOnSeedNameAndMemberAndKeepTheMean) {
  Model model;
  const Expr m = model.dropout("m", 0.25, {100, 1}), other = model.dropout("other", 0.25, {100, 1});
  const Batch batch = with_dropout(model, Batch(100, {1.0}), 1);
  const Vector values = batch.values(m);
  EXPECT_THAT(values, testing::Each(testing::AnyOf(0, 1 / 0.75)));
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / 1e4, 1, 0.02);  // 3.5 standard deviations.
  EXPECT_EQ(with_dropout(model, Batch(2, {5.0}), 1).values(m), Vector(values.begin(), values.begin() + 200));
  EXPECT_NE(with_dropout(model, batch, 2).values(m), values);
  EXPECT_NE(batch.values(other), values);
}

class DropoutLayers : public EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, DropoutLayers, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST_P(DropoutLayers, HaveTheSameMaskOnEveryDevice) {
  // With y' = w . (m x) and x = 1, the gradient by w is the mask.
  const auto mask_on = [](Device device) {
    Model model;
    const Network net =
        model.network("net", {{40}, {Dropout{0.5}, Dense{.outputs = 1, .bias = false}}}, device);
    const Expr y = model.state("y", 0);
    model.derivative(y, net(model.array(Vector(40, 1), {40, 1})));
    Objective objective(
        model, with_dropout(model, {1.0}, 7), y,
        {.method = Method::rk4, .sensitivity = Sensitivity::discrete, .fixed_step = 1, .compile = false});
    return objective.evaluate(model.parameters()).by_parameters().values();
  };
  Model named;
  const Expr mask = named.dropout("net.0", 0.5, {40, 1});
  EXPECT_TRUE(agree(mask_on(device()), with_dropout(named, {1.0}, 7).values(mask), 1e-15));
}

/// An encoder gives the initial state, a network its rate, a cell updates it at each observation, and a
/// decoder predicts that observation just before. Bit i of `placed` puts the i-th of them on the device.
Objective encode_update_decode(Recurrent::Kind kind, Device device, int placed, const Options& options) {
  const auto on = [&](int part) { return (placed >> part & 1) != 0 ? device : Device::cpu(); };
  const int size = kind == Recurrent::Kind::lstm ? 4 : 2;
  Model model;
  const Expr profile = model.feature("profile", {4, 1});
  const Network encoder = model.network(
      "encoder", {{1, 4}, {Conv{2, 2}, Activation::tanh, Flatten{}, Dropout{0.25}, Dense{size}}}, on(0));
  const Expr h = model.state("h", encoder(profile));
  model.derivative(
      h, model.network("rate", {{size}, {Dense{3}, Activation::tanh, Dropout{0.25}, Dense{size}}}, on(1))(h));
  const Expr input = model.data("input"), seen = model.data("seen");
  const Event update = model.at({}, {{h, model.network("cell", recurrent(kind, 1, 2), on(2))({input, h})}});
  const Network decoder = model.network("decoder", {{size}, {Dropout{0.25}, Dense{1}}}, on(3));

  const std::vector<Vector> times{{0, 0.3, 0.9}, {0.5, 0.6}};
  const Vector values{0.4, -0.7, 0.2, 1.1, -0.3};
  Batch batch = Batch::ragged(times).schedule(update, times).before({0, 1, 2, 3, 4});
  batch.set(input, values).set(seen, values).set(profile, {0.1, 0.9, -0.5, 0.3, -1, 0.2, 0.6, -0.4});
  return {model, with_dropout(model, batch, 1), square(decoder(h) - seen), options};
}

const Settings three_methods{.methods = {Method::tsit5, Method::esdirk, Method::bdf}};
using AroundTheSolve = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, AroundTheSolve, three_methods.without(Target::cuda).all(), EachSetting::label);

TEST_P(AroundTheSolve, EncoderCellAndDecoderHaveTheGradientOfFiniteDifferences) {
  options.by_initial = false;
  for (const auto& [kind, placed] : {std::pair(Recurrent::Kind::rnn, 0b0101),
                                     {Recurrent::Kind::gru, 0b1111},
                                     {Recurrent::Kind::lstm, 0b1010}}) {
    Objective objective = encode_update_decode(kind, device(), placed, options);
    const GradientCheck check = check_gradient(objective, objective.model().parameters());
    EXPECT_TRUE(check.ok(1e-6)) << check.report();
  }
}

class LayersAroundTheSolve : public EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, LayersAroundTheSolve, testing::Values(Target::simulated, Target::cuda),
                         EachTarget::label);

TEST_P(LayersAroundTheSolve, AnyPartMayBeOnTheGpu) {
  const auto gradient = [&](int placed) {
    Objective objective = encode_update_decode(
        Recurrent::Kind::gru, device(), placed,
        {.method = Method::rk4, .sensitivity = Sensitivity::discrete, .fixed_step = 0.25, .compile = false});
    return objective.evaluate(objective.model().parameters()).by_parameters().values();
  };
  const Vector expected = gradient(0);
  for (int placed = GetParam() == Target::cuda ? 15 : 1; placed < 16; ++placed)
    EXPECT_TRUE(agree(gradient(placed), expected, 1e-13)) << placed;
}

}  // namespace
}  // namespace costate::test
