#include <fmt/format.h>

#include <cmath>
#include <costate/model_file.hpp>
#include <numbers>

#include "src/io/model_file/translation.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/references.hpp"

namespace costate::test {
namespace {

const Options tight{.rtol = 1e-10, .atol = 1e-12, .compile = false};

std::vector<double> at_time(const ModelFile& file, const Expr& value, double time) {
  return predict(file.model(), file.model().parameters(), file.batch({time}), value, tight).values();
}

/// The name `y` of a file, at a time.
std::vector<double> y_of(const std::string& text, double time = 0) {
  const ModelFile file = ModelFile::parse(text);
  return at_time(file, file["y"], time);
}

testing::AssertionResult is_refused(const std::string& text, std::initializer_list<std::string_view> words) {
  return refuses([&] { ModelFile::parse(text, "m"); }, words) << "\nin: " << text.substr(0, 200);
}

std::string repeated(std::string_view text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

class ReferenceFile : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Each, ReferenceFile,
                         testing::Values("lotka_volterra", "lorenz", "integral_cost", "control_ude",
                                         "bouncing_ball", "pk_bolus", "terminal_event", "robertson", "pollu",
                                         "van_der_pol", "brusselator"),
                         [](const auto& info) { return info.param; });

TEST_P(ReferenceFile, GivesTheReferenceStatesLossAndGradients) {
  const std::string& name = GetParam();
  const auto expected = ReferenceProblem("tests/reference/" + name + ".json").numbers;
  const ModelFile file = ModelFile::load("tests/reference/" + name + ".model");
  const std::vector<ModelFile::Symbol> states = file.symbols(ModelFile::Kind::state);
  Parameters parameters = file.model().parameters();
  Batch batch = file.batch(expected.at("times"));
  const std::ptrdiff_t constants = name == "brusselator" ? 1 : 0;
  if (name == "control_ude") parameters.set(expected.at("p"));
  if (name == "terminal_event") batch.until(expected.at("tspan").back());
  if (name == "brusselator") {
    std::vector<double> all = expected.at("p");
    all.insert(all.begin(), parameters["n"]);
    parameters.set(all);
    const auto middle = expected.at("u0").begin() + 25;
    batch.set(file["U"], std::vector(middle - 25, middle)).set(file["V"], std::vector(middle, middle + 25));
  }
  Loss loss;
  for (const auto& [term, kind, value] : file.symbols()) {
    if (term == "observed") loss.observed = value;
    if (term == "integral") loss.integral = value;
    if (term == "final") loss.final = value;
  }
  const bool stiff = name == "robertson" || name == "pollu";
  const Options options{.sensitivity = Sensitivity::discrete,
                        .rtol = stiff ? 1e-8 : 1e-10,
                        .atol = stiff ? 1e-13 : 1e-10,
                        .by_initial = true,
                        .compile = false};

  const Solution solution = solve(file.model(), parameters, batch, options);
  const Evaluation result = Objective(file.model(), batch, loss, options).evaluate(parameters);
  ASSERT_TRUE(result.ok()) << result.failure();
  std::vector<double> by_p = result.by_parameters().values(), by_u0;
  by_p.erase(by_p.begin(), by_p.begin() + constants);
  for (const ModelFile::Symbol& state : states)
    std::ranges::copy(result.of(state.value), std::back_inserter(by_u0));
  const double of_values =
      std::max(relative_error(solution.states().first(expected.at("states").size()), expected.at("states")),
               relative_error(std::vector{result.loss()}, expected.at("loss_value")));
  const double of_gradients = std::max(gradient_error(by_p, expected.at("dL_dp"), expected.at("p")),
                                       relative_error(by_u0, expected.at("dL_du0")));
  RecordProperty("errors", fmt::format("{:.1e} {:.1e}", of_values, of_gradients));
  EXPECT_LE(of_values, 1e-6);
  EXPECT_LE(of_gradients, name == "van_der_pol" ? 1e-3 : 1e-6);
}

TEST(ModelFile, OperatorsGroupAsInMathematics) {
  const std::vector<std::pair<std::string, double>> cases{{"-x^2", -9},
                                                          {"2^x^2", 512},
                                                          {"2**-x", 0.125},
                                                          {"12/x/2", 2},
                                                          {"10 - x - 2", 5},
                                                          {"1 + 2*x", 7},
                                                          {"2*-x", -6},
                                                          {"not x > 4 and x > 5", 0},
                                                          {"x > 1 or x > 4 and x > 5", 1},
                                                          {"(x < 4) + (x != 3)", 1},
                                                          {"select(x >= 3, .5, 1.e1)", 0.5},
                                                          {"piecewise(x <= 2, 1, 2E+1)", 20},
                                                          {"log(x)", std::log(3.0)},
                                                          {"log10(100*x/3)", 2},
                                                          {"asin(x/4)", std::asin(0.75)},
                                                          {"acos(-x/4)", std::acos(-0.75)},
                                                          {"ceil(x/2) + mod(7, x)", 3},
                                                          {"max(1, x, 2) + min(x, 5)", 6},
                                                          {"pi + t", std::numbers::pi},
                                                          {"1 +\n x", 4},
                                                          {"1\n  - x # comment\n\n  + 7", 5},
                                                          {"(1\n+ x)", 4}};
  for (const auto& [text, value] : cases)
    EXPECT_TRUE(agree(y_of("let y = " + text + "\nparam x = 3"), value, 1e-14)) << text;
}

TEST(ModelFile, NamesMayComeLateAndHideFunctionsAndKeywords) {
  EXPECT_TRUE(agree(
      y_of("input' = -exp*input\nlet y = input\nstate input = start\nparam start = 2\nconst exp = 2*at\n"
           "const at = 0.25",
           2),
      2 / std::numbers::e));
}

TEST(ModelFile, ArraysAreSlicedMultipliedAndAssignedInPieces) {
  const std::string arrays = "const A = [[1, 2, 3], [4, 5, 6]]\nparam v[3] = [1, 10, 100]\nlet y = ";
  EXPECT_TRUE(agree(y_of(arrays + "A @ v"), {321, 654}));
  EXPECT_TRUE(agree(y_of(arrays + "transpose(A) @ v[:2]"), {41, 52, 63}));
  EXPECT_TRUE(agree(y_of(arrays + "A[1, :]*v"), {4, 50, 600}));
  EXPECT_TRUE(agree(y_of(arrays + "[A[:, 1], v[-1], v[1:-1], dot(v, v), mean(A)]"),
                    {2, 5, 100, 10, 10101, 3.5}, 1e-14));
  EXPECT_TRUE(agree(y_of(arrays + "reshape(A, 3, 2)[2, 0] + linspace(0, v[1], 3)"), {5, 10, 15}));
  EXPECT_TRUE(agree(y_of("const n = 4\nstate y[n] = 1\ny[n - 1]' = 0\ny[0]' = 1\ny[1:-1]' = [2, 3]\n"
                         "at linspace(0.25, 0.75, 3): y[3] = 2*y[3]",
                         1),
                    {2, 3, 4, 8}));
}

TEST(ModelFile, AssignmentsOfOneEventSeeTheOldValues) {
  EXPECT_TRUE(
      agree(y_of("state a = 1, b = 2, c = 0\nconst rate = 1\na' = 0\nb' = 0\nc' = rate\nlet y = [a, b, c]\n"
                 "when c rises 1: a = b; b = a\nat 2: rate = 3",
                 3),
            {2, 1, 5}));
}

TEST(ModelFile, GivesItsStartBoundsInputsAndNetworks) {
  const ModelFile file = ModelFile::parse(
      "start 2 backward\nparam k = 1 in [1e-3, inf] log\ninput u linear\nstate y = 0, Y[2] = 1\ny' = u\n"
      "net f = mlp(3, 4, 2; softplus, float, seed = 7, last_layer_scale = 1)\nY' = 0\nlet r = f(y/2, Y)");
  EXPECT_EQ(file.start(), 2);
  EXPECT_TRUE(refuses([&] { file.batch({3}); }, {"3", "backward"}));
  EXPECT_TRUE(refuses([] { ModelFile::parse("const a = 1").batch({-1}); }, {"start 0 backward"}));
  EXPECT_TRUE(
      agree(solve(file.model(), file.batch({0}).series(file["u"], {{{0, 2}, {0, 4}}})).of(file["y"]), -4));
  ASSERT_EQ(file.bounds().size(), 1U);
  EXPECT_TRUE(file.bounds()[0].log && file.bounds()[0].lower == 1e-3 && file.bounds()[0].upper == HUGE_VAL);
  EXPECT_TRUE(refuses([&] { file["kk"]; }, {"did you mean 'k'"}));

  EXPECT_EQ(detail::Translation::of(file).networks.at(0).calls.at(0).labels,
            (std::vector<std::string>{"y/2", "Y[0]", "Y[1]"}));
  Model twin;
  const Network f = twin.network("f", mlp({3, 4, 2}, Activation::softplus, {Precision::f32, 7}));
  EXPECT_TRUE(agree(at_time(file, file["r"], 2),
                    predict(twin, twin.parameters(), {0.0}, f(twin.array({0, 1, 1}, {3, 1}))).values()));
}

TEST(ModelFile, ExternalCallsAreBoundByName) {
  ModelFile file =
      ModelFile::parse("param k = 0.5\nstate Y[2] = [1, 2]\nextern rates(3) -> 2\nY' = rates(Y, k)", "m");
  EXPECT_TRUE(refuses([&] { solve(file.model(), {1.0}); }, {"m:3:8", "not bound"}));
  EXPECT_TRUE(refuses([&] { file.bind({.name = "rate"}); }, {"did you mean 'rates'"}));
  EXPECT_TRUE(refuses([&] { file.bind({.name = "rates"}); }, {"rates(3) -> 2"}));
  External rates = file.externals().at(0);
  rates.value = [](External::In x, External::Out y) {
    for (const int i : {0, 1}) y[i] = -x[2] * x[i];
    return true;
  };
  file.bind(rates);
  const Evaluation result =
      Objective(file.model(), {2.0}, sum(file["Y"]), {.compile = false}).evaluate(file.model().parameters());
  EXPECT_TRUE(
      agree({result.loss(), result.by_parameters()["k"]}, {3 / std::numbers::e, -6 / std::numbers::e}, 1e-5));
}

TEST(ModelFile, ReadsWhatEditorsAndWordProcessorsSave) {
  const std::u16string wide =
      u"\uFEFFparam\u00A0\u03B1 = 5e\u22121\r\nstate\ty = 1\r\ny\u2032 = \u2212\u03B1\u00D7y\r\n";
  std::string utf16;
  for (const char16_t c : wide) utf16 += {static_cast<char>(c & 0xFFU), static_cast<char>(c >> 8U)};
  for (const std::string& text : {utf16, std::string("\xEF\xBB\xBFstate y = 1\ry' = -y/2"),
                                  std::string("state y\xA0= 1 # caf\xE9\ny\x92 = \x96y/2\n")})
    EXPECT_TRUE(agree(y_of(text, 2), 1 / std::numbers::e));
}

TEST(ModelFile, AnErrorShowsThePlaceAndTheNearestName) {
  EXPECT_TRUE(is_refused(
      "param alpha = 1\r\nstate \u03B2 = 1\r\n\u03B2' =\talhpa*\u03B2",
      {"m:3:6: there is no name 'alhpa'; did you mean 'alpha'?\n    \u03B2' = alhpa*\u03B2\n         ^"}));
}

TEST(ModelFile, RefusesWhatCouldBeMisread) {
  const std::vector<std::array<std::string, 3>> cases{
      {"let a = 0 < x < 1", "3:15", "do not chain"},
      {"let a = 2x", "3:10", "needs '*'"},
      {"let a = x(1 - x)", "3:9", "needs '*'"},
      {"param a = 0,5", "3:12", "with a point"},
      {"let a = 1.2.3", "3:9", "not a number"},
      {"let a = 1e999", "3:9", "not a number"},
      {"let a = x\u00B2", "3:10", "'^'"},
      {"let a = (x\nlet b = 1", "3:9", "never closed"},
      {"let a = x +\nlet b = 1", "3:12", "line ends"},
      {"- x", "3:1", "indent"},
      {"let a = sinn(x)", "3:9", "'sin'"},
      {"let a = log(x, 10)", "3:9", "takes 1 argument"},
      {"parm a = 1", "3:1", "'param'?"},
      {"dx/dt = 1", "3:1", "x' ="},
      {"x = 1", "3:1", "'let'"},
      {"x'' = 1", "3:3", "second state"},
      {"x' = 2", "3:1", "already"},
      {"const x = 1", "3:7", "line 1"},
      {"state z = 1", "3:7", "no derivative"},
      {"state z[2] = 1\nz[0]' = 1", "3:7", "entry 1"},
      {"state z = x", "3:11", "initial value"},
      {"param t = 1", "3:7", "the time"},
      {"let a = b\nlet b = a", "4:9", "itself"},
      {"param a = 1, b = 2*a", "3:20", "cannot use 'a'"},
      {"const a = x", "3:11", "let a"},
      {"param a = 2 in [0, 1]", "3:11", "outside"},
      {"param a[3] = [1, 2]", "3:14", "3 x 1"},
      {"let a = [1, 2] + [1, 2, 3]", "3:16", "do not match"},
      {"let a = [1, 2][2]", "3:16", "outside"},
      {"let a = [1, 2][0.5]", "3:16", "whole"},
      {"net f = mlp(2, 1)\nlet a = f(x)", "4:9", "takes 2 inputs"},
      {"net f = mlp(1, 1; tahn)", "3:19", "'tanh'?"},
      {"at x: x = 1", "3:4", "event's time"},
      {"at 1: x = 1; x = 2", "3:14", "already"},
      {"at 1: x = 1/0", "3:11", "finite"},
      {"when x > 1 rises 0: stop", "3:6", "not a condition"},
      {"column c\nobserve a = c*x", "4:13", "input c"},
      {"let a = x == \"b\"", "3:14", "text"},
      {"column c\nat rows where c > 1 and x > 1: x = c", "4:25", "before the solve"},
      {"penalty x^2", "3:9", "not time, states"},
      {"start 1\nstart 2", "4:1", "already"}};
  for (const auto& [text, place, words] : cases)
    EXPECT_TRUE(is_refused("state x = 1\nx' = -x\n" + text, {"m:" + place + ":", words}));
  EXPECT_TRUE(is_refused("# nothing\n", {"defines nothing"}));
}

TEST(ModelFile, RefusesFilesPastItsLimits) {
  const auto chain = [](int length, bool upward) {
    std::string text = "param a0 = 1\n";
    for (int i = 1; i <= length; ++i) {
      const int link = upward ? i : length + 1 - i;
      text += fmt::format("let a{0} = a{1}/2 + a{1}/2\n", link, link - 1);
    }
    return text + fmt::format("let y = a{}", length);
  };
  for (const bool upward : {true, false}) {
    EXPECT_TRUE(agree(y_of(chain(200, upward)), 1));
    EXPECT_TRUE(is_refused(chain(201, upward), {"200 deep"}));
    EXPECT_TRUE(is_refused(chain(9000, upward), {"200 deep"}));
  }
  EXPECT_TRUE(agree(y_of("let y = " + repeated("(1 + ", 200) + "0" + repeated(")", 200)), 200));
  EXPECT_TRUE(agree(y_of("param a = 1\nlet y = a" + repeated(" + a", 5000)), 5001));
  for (const std::string& deep :
       {repeated("(", 201) + "1" + repeated(")", 201), repeated("[", 20000) + repeated("]", 20000),
        repeated("-", 20000) + "1", repeated("2^", 20000) + "1", repeated("not ", 20000) + "1"})
    EXPECT_TRUE(is_refused("let y = " + deep, {"200 deep"}));

  std::string names = "column c";
  for (int i = 0; i < 10000; ++i) names += fmt::format(", c{}", i);
  EXPECT_TRUE(is_refused(names, {"10000 names"}));
  EXPECT_TRUE(is_refused(std::string((1U << 20U) + 1, '#'), {"limit"}));
  for (const char* large :
       {"state y[1e12] = 0", "param y[1001, 1000] = 0", "let y = linspace(0, 1, 1e9)",
        "const a[2000] = 1\nlet y = a*transpose(a)", "const a[2000] = 1\nlet y = a @ transpose(a)",
        "net f = mlp(2, 4000, 4000, 1)", "extern f(1e10) -> 1",
        "const a[1000] = 1\nnet f = mlp(1, 100000, 1)\nlet y = f(a)"})
    EXPECT_TRUE(is_refused(large, {"limit"}));
  EXPECT_TRUE(is_refused("net f = mlp(1" + repeated(", 1", 101) + ")", {"100 layers"}));
  EXPECT_TRUE(is_refused("const a[1e6] = 1\nlet y = a" + repeated(" + a", 100), {"entries together"}));
}

}  // namespace
}  // namespace costate::test
