// Each layer against PyTorch, on weights that PyTorch saved.
#include <gmock/gmock.h>

#include "tests/support/layer_cases.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

Parameters loaded(const Model& model, const std::string& prefix) {
  Parameters parameters = model.parameters();
  load_weights(model, parameters, pytorch_file, {.only = "net", .prefix = prefix});
  return parameters;
}

/// PyTorch's three samples are three members, whose loss is the cotangent times the output.
void expect_as_pytorch(const std::string& name, Precision precision, Device device, Sensitivity mode,
                       bool compile = false, Device states = Device::automatic()) {
  SCOPED_TRACE(name + (precision == Precision::f32 ? " in float, " : " in double, ") +
               std::string(costate::name(mode)));
  const double tolerance = precision == Precision::f32 ? 1e-5 : 1e-13;
  Sequence layers = layer_cases().at(name);
  layers.options.precision = precision;
  Applied applied(layers, device);
  applied.options.sensitivity = mode;
  applied.options.compile = compile;
  applied.options.states = states;
  Solver solver(applied.model, applied.options);
  const Solution solution = solver.record(loaded(applied.model, name + ".weights"),
                                          Batch(3, {1.0}).set(applied.x, from_pytorch(name, "input")));
  EXPECT_EQ(solution.choices().backend, compile ? Backend::kernel : Backend::interpreter)
      << solution.choices().note;
  if (!states.is_automatic()) {
    EXPECT_EQ(solution.choices().states, states) << solution.choices().note;
  }
  Vector cotangents, outputs, by_input;
  const Vector given = from_pytorch(name, "cotangent");
  for (auto next = given.begin(); next != given.end(); next += applied.y.size()) {
    cotangents.resize(cotangents.size() + applied.x.size());
    cotangents.insert(cotangents.end(), next, next + applied.y.size());
  }
  const Gradient gradient = solver.pullback(solution, cotangents);
  for (const int member : {0, 1, 2}) {
    for (const double value : solution.of(applied.y, member)) outputs.push_back(value);
    for (const double value : gradient.of(applied.x, member)) by_input.push_back(value);
  }
  EXPECT_TRUE(agree(outputs, from_pytorch(name, "output"), tolerance));
  EXPECT_TRUE(agree(by_input, from_pytorch(name, "by_input"), tolerance));
  EXPECT_TRUE(agree(gradient.by_parameters().values(), loaded(applied.model, name + ".by_weights").values(),
                    tolerance));
}

class Layers : public EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, Layers, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST_P(Layers, TogetherHavePyTorchsValuesAndGradients) {
  expect_as_pytorch("together", Precision::f64, device(), Sensitivity::discrete);
  expect_as_pytorch("together", Precision::f32, device(), Sensitivity::interpolating);
  expect_as_pytorch("together", Precision::f64, device(), Sensitivity::forward);
}

TEST_P(Layers, CustomOnesAndFunctionsHavePyTorchsValuesAndGradients) {
  for (const auto& [name, layers] : custom_layer_cases()) {
    // These two have large products, which are not compiled.
    const bool compiles = device().is_cpu() && name != "spectra" && name != "transposed2d";
    expect_as_pytorch(name, Precision::f64, device(), Sensitivity::discrete, compiles);
    // The simulated GPU would spend a minute in the host's compiler.
    if (GetParam() == Target::cuda || name == "attention")
      expect_as_pytorch(name, Precision::f32, device(), Sensitivity::discrete, false, device());
  }
}

TEST_P(Layers, ANormOverRowsIsPyTorchsInTraining) {
  const std::string name = "norm_over_rows";
  Model model;
  const Expr x = model.parameter("x", from_pytorch(name, "input"), {3, 6});
  const Expr y = model.network("net", {{2, 3}, {batch_norm(Statistics::rows)}}, device())(x);
  const Parameters parameters = loaded(model, name + ".weights");
  EXPECT_TRUE(agree(predict(model, parameters, {0.0}, y).values(), from_pytorch(name, "output"), 1e-13));
  const Evaluation result =
      Objective(model, {0.0}, dot(y, model.array(from_pytorch(name, "cotangent"), {3, 6})))
          .evaluate(parameters);
  EXPECT_TRUE(agree(result.by_parameters().values("x"), from_pytorch(name, "by_input"), 1e-13));
  EXPECT_TRUE(
      agree(result.by_parameters().values("net"), loaded(model, name + ".by_weights").values("net"), 1e-13));
}

/// A real GPU would compile hundreds of kernels for these. The simulated one runs the same instructions.
class EachLayer : public EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, EachLayer, testing::Values(Target::cpu, Target::simulated), EachTarget::label);

TEST_P(EachLayer, HasPyTorchsValuesAndGradients) {
  for (const auto& [name, layers] : layer_cases()) {
    for (const Precision precision : {Precision::f32, Precision::f64}) {
      for (const Sensitivity mode : Settings().sensitivities)
        expect_as_pytorch(name, precision, device(), mode);
    }
  }
}

TEST_P(EachLayer, MapsEachRowOfAMatrix) {
  for (const auto& [name, layers] : layer_cases()) {
    SCOPED_TRACE(name);
    Model model;
    const Vector input = from_pytorch(name, "input"), cotangent = from_pytorch(name, "cotangent");
    const Expr x = model.state("x", model.array(input, {3, static_cast<int>(input.size() / 3)}));
    model.derivative(x, 0);
    const Expr y = model.network("net", layers, device())(x);
    ASSERT_EQ(y.shape(), (Shape{3, static_cast<int>(cotangent.size() / 3)}));
    // The second member counts twice, so the lanes differ.
    const Expr share = model.feature("share");
    Objective objective(model, Batch(2, {1.0}).set(share, {1.0 / 3, 2.0 / 3}),
                        share * y * model.array(cotangent, y.shape()),
                        {.sensitivity = Sensitivity::discrete, .by_initial = true, .compile = false});
    const Evaluation result = objective.evaluate(loaded(model, name + ".weights"));
    Vector by_input = result.of(x, 0);
    for (double& value : by_input) value *= 3;
    EXPECT_TRUE(agree(by_input, from_pytorch(name, "by_input"), 1e-13));
    EXPECT_TRUE(agree(result.by_parameters().values(), loaded(model, name + ".by_weights").values(), 1e-13));
  }
}

class CompiledLayers : public testing::TestWithParam<Sensitivity> {};
INSTANTIATE_TEST_SUITE_P(Kernel, CompiledLayers, testing::Values(Sensitivity::discrete));

TEST_P(CompiledLayers, HavePyTorchsValuesAndGradients) {
  expect_as_pytorch("pool1d", Precision::f64, Device::cpu(), GetParam(), true);
}

TEST(LayerRules, TheFirstOfEqualEntriesGetsAMaxPoolsCotangent) {
  Applied applied({{1, 4}, {MaxPool{2}, Flatten{}, Dense{1}}}, Device::cpu());
  Objective objective(applied.model, Batch{1.0}.set(applied.x, {2, 2, -1, 0}), applied.y, applied.options);
  EXPECT_TRUE(
      agree(objective.evaluate(applied.model.parameters().set(Vector{3, 5, 0})).of(applied.x), {3, 0, 0, 5}));
}

TEST(LayerRules, AnImageMayComeAsAMatrix) {
  Model model;
  const Expr image = model.feature("image", {4, 5});
  const Network same = model.network("same", {{1, 4, 5}, {Conv{.channels = 1, .size = 3, .padding = 1}}});
  EXPECT_EQ(same(image).shape(), (Shape{4, 5}));
  EXPECT_EQ(model.network("smaller", {{1, 4, 5}, {Conv{1, 3}}})(image).shape(), (Shape{6, 1}));
  EXPECT_TRUE(refuses([&] { same(reshape(image, {5, 4})); }, {"takes 1 x 4 x 5", "given 5 x 4"}));
}

TEST(LayerRules, FirstWeightsAndThePenaltyKnowEachKindOfTensor) {
  Model model;
  model.derivative(model.state("x", 0), 0);
  const Network net = model.network("net", {{4, 9}, {Conv{50, 3}, LayerNorm{}}});
  const Vector block = model.parameters().values();
  const auto part = [&](int first, int count) { return Vector(&block[first], &block[first] + count); };
  ASSERT_EQ(block.size(), 600 + 50 + 2 * 350);
  EXPECT_NEAR(std::ranges::max(part(0, 600)) / std::sqrt(6.0 / (12 + 150)), 0.99, 0.01);
  EXPECT_THAT(part(600, 50), testing::Each(0));
  EXPECT_THAT(part(650, 350), testing::Each(1));
  EXPECT_THAT(part(1000, 350), testing::Each(0));
  Objective objective(model, {1.0}, Loss{.penalty = net.squared_weights()}, {.compile = false});
  EXPECT_EQ(objective.value(model.parameters().set(Vector(block.size(), 2))).loss(), 4 * 600);
}

TEST(LayerRules, ALayerThatDoesNotFitIsRefusedAndLeavesTheModelAsItWas) {
  Model model;
  const auto refused = [&](const Sequence& layers, std::initializer_list<std::string_view> words) {
    return refuses([&] { model.network("net", layers); }, words);
  };
  EXPECT_TRUE(refused({{}, {Dense{1}}}, {"'net'", "{features}"}));
  EXPECT_TRUE(refused({{2, 0}, {Conv{1, 1}}}, {"the input", "2 x 0"}));
  EXPECT_TRUE(refused({{2, 3}, {Dropout{}, Dense{1}}}, {"layer 1", "2 x 3", "Flatten"}));
  EXPECT_TRUE(refused({{3}, {Dense{-1}}}, {"layer 0", "-1 x 3"}));
  EXPECT_TRUE(refused({{100000}, {Dense{100000}}}, {"layer 0", "2^31"}));
  EXPECT_TRUE(refused({{3}, {Conv{1, 1}}}, {"layer 0", "{channels, length}"}));
  EXPECT_TRUE(refused({{1, 8, 3}, {Conv{1, 5}}}, {"window of 5", "3 cells"}));
  EXPECT_TRUE(refused({{1, 8}, {Conv{1, 3, 0}}}, {"stride 0"}));
  EXPECT_TRUE(refused({{1, 8}, {Conv{0, 3}}}, {"0 x 1 x 3"}));
  EXPECT_TRUE(refused({{1, 8}, {Conv{1, 3}, MaxPool{0}}}, {"layer 1", "size 0"}));
  EXPECT_TRUE(refused({{1, 9000, 9000}, {Conv{30, 1}}}, {"2^31"}));
  EXPECT_TRUE(refused({{1, 8}, {Conv{1, {3, 3}}}}, {"size is for 2 axes", "has 1"}));
  EXPECT_TRUE(refused({{1, 8}, {Conv{.channels = 1, .size = 3, .dilation = 4}}}, {"window of 9", "8 cells"}));
  EXPECT_TRUE(
      refused({{4, 8}, {Conv{.channels = 3, .size = 3, .groups = 2}}}, {"2 groups", "the 3 that it gives"}));
  EXPECT_TRUE(refused({{1, 2, 2, 2, 2}, {Conv{1, 1}}}, {"one to three extents"}));
  EXPECT_TRUE(refused({{3}, {Dense{3}, Residual{{Dense{2}}}}}, {"layer 1:", "keep the shape 3", "give 2"}));
  EXPECT_TRUE(refused({{3}, {Residual{{Dense{3}, Dropout{1}}}}}, {"layer 0.1", "rate is 1"}));
  EXPECT_TRUE(refused({{3}, {LayerNorm{0}}}, {"epsilon is 0"}));
  EXPECT_TRUE(refused({{4}, {Recurrent{Recurrent::Kind::lstm, 2}}}, {"4 states", "4 features"}));
  EXPECT_TRUE(refused({{3}, {Dropout{}, Activation::relu}}, {"no layer with weights"}));
  EXPECT_TRUE(refuses([] { recurrent(Recurrent::Kind::gru, 0, 3); }, {"0 inputs"}));
  EXPECT_TRUE(refuses([] { mlp({3}); }, {"at least two widths"}));
  EXPECT_TRUE(refuses([] { Network().squared_weights(); }, {"empty"}));
  model.network("net", {{2}, {Dropout{}, Dense{1}}});
  EXPECT_EQ(model.parameters().size(), 3);
}

}  // namespace
}  // namespace costate::test
