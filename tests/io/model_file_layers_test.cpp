// A model file's layers, derivatives, transforms, inputs with a rate, and integrals.
#include <gtest/gtest.h>

#include <cmath>
#include <costate/costate.hpp>

#include "tests/support/agree.hpp"
#include "tests/support/layer_cases.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// Of the file's `y`, at the start.
Vector values_of(const std::string& text) {
  const ModelFile file = ModelFile::parse(text);
  return predict(file.model(), file.model().parameters(), {0.0}, file["y"]).values();
}

testing::AssertionResult is_refused(const std::string& text, std::initializer_list<std::string_view> words) {
  return refuses([&] { ModelFile::parse(text); }, words);
}

TEST(FileLayers, HavePyTorchsValues) {
  const std::map<std::string, std::string> sequences{
      {"dense", "input(3), dense(4), dense(2, no_bias)"},
      {"conv1d_periodic", "input(2, 5), conv(2, 4, periodic, padding = 2, no_bias)"},
      {"oblong",
       "input(2, 7, 9), conv(2, [2, 3], [2, 1], [0, 2], dilation = [1, 2]), max_pool([1, 2], [2, 3])"},
      {"together",
       "input(1, 6, 7), conv(2, 3, padding = 1), max_pool(), residual(conv(2, 3, 1, 1, periodic), tanh),\n"
       "average_pool(2, 1), flatten, dropout(0.5), layer_norm, dense(outputs = 1 + 1)"},
      {"lstm", "input(8), lstm(3)"},
      {"more_activations",
       "input(3), dense(5), elu, dense(5), leaky_relu, dense(5), leaky_relu(0.2), sine, softmax"},
      {"norms", "input(4, 3), group_norm(2), batch_norm(0.1), softmax"},
      {"transposed1d", "input(2, 3), conv_transpose(3, 3, stride = 2, padding = 1, output_padding = 1)"},
      {"attention", "input(3, 4), attention(heads = 2)"}};
  for (const auto& [name, layers] : sequences) {
    const Vector inputs = from_pytorch(name, "input");
    const ModelFile file = ModelFile::parse("net f = sequence(" + layers + ")\nconst x[3, " +
                                            std::to_string(inputs.size() / 3) + "] = 0\nlet y = f(x)");
    Parameters parameters = file.model().parameters().set("x", inputs);
    load_weights(file.model(), parameters, pytorch_file, {.only = "f", .prefix = name + ".weights"});
    EXPECT_TRUE(agree(predict(file.model(), parameters, {0.0}, file["y"]).values(),
                      from_pytorch(name, "output"), 1e-13))
        << name;
  }
}

TEST(FileLayers, PointToTheirFaults) {
  EXPECT_TRUE(is_refused("net f = sequence(dense(2))", {":1:18", "starts with its input"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(2), dnese(2))", {":1:28", "did you mean 'dense'"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(2, 4), conv(2))", {"'conv' needs its size"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(2), dense(2, width = 3))", {":1:37", "outputs, no_bias"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(2), dense(n))", {"no name 'n'"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(2, 4), dense(2))", {"layer 0", "Flatten"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(2), dense(2); relu)", {"among the layers"}));
}

TEST(FileLimits, HoldForWhatAShortTextAsksOfTheLibrary) {
  EXPECT_TRUE(is_refused("net f = sequence(input(20000, 2), attention(1))", {"the limit"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(4000), dense(4000))", {"weights", "the limit"}));
  EXPECT_TRUE(is_refused("net f = sequence(input(1, 1000), conv_transpose(1, 1, 900000))", {"the limit"}));
  EXPECT_TRUE(is_refused("param x[30000] = 1\nlet y = divergence(x*sum(x), x)", {"the limit"}));
  EXPECT_TRUE(is_refused("input u[100000]", {"inputs", "the limit"}));
  std::string nested = "tanh(sin(x)*exp(x))";
  for (int i = 0; i < 60; ++i) nested.insert(0, "grad(").append(", x)");
  EXPECT_TRUE(is_refused("param x = 1\nlet y = " + nested, {"the limit"}));
}

TEST(FileFunctions, AreThoseOfTheLibrary) {
  EXPECT_TRUE(
      agree(values_of("param a = 3\nlet y = [atan2(a, -a), hypot(a, 4), lgamma(a), expm1(a), asinh(a)]"),
            {0.75 * std::numbers::pi, 5, std::log(2), std::expm1(3), std::asinh(3)}, 1e-14));
  const std::string x = "param x = [1, 2]\n";
  EXPECT_EQ(values_of(x + "let H = x[0]^2*x[1]\nlet y = [grad(H, x), hessian(H, x), divergence(x^2, x)]"),
            (Vector{4, 1, 4, 2, 2, 0, 6}));
  EXPECT_EQ(values_of(x + "let f = x*x[0]\nlet y = [jvp(f, x, [1, 0]), vjp(f, x, [1, 0]), jacobian(f, x)]"),
            (Vector{2, 2, 2, 0, 2, 0, 2, 1}));
  EXPECT_EQ(values_of(x + "let r = variable(sum(x))\nlet y = [grad(r^2, r), divergence(x^2, x, noise(2))]"),
            (Vector{6, 6}));
  EXPECT_EQ(
      values_of(x +
                "let y = [gather(x, [1, 1]), scatter_add(x, [1, 1], 2), broadcast(x, 2, 2), softmax(0*x)]"),
      (Vector{2, 2, 0, 3, 1, 1, 2, 2, 0.5, 0.5}));
  EXPECT_EQ(values_of(x + "let y = sparse_matmul(1, [[0, 0, 3], [0, 1, 1]], x @ transpose(x))"),
            (Vector{5, 10}));
  EXPECT_TRUE(agree(values_of(x + "let y = [fft(x), ifft(fft(x))[:, 0]]"), {3, 0, -1, 0, 1, 2}, 1e-14));
  EXPECT_TRUE(is_refused(x + "let y = grad(x[0], 2*x)", {":2:9", "variable()"}));
}

TEST(FileEquations, ReadTheRatesOfInputsAndIntegrateALoss) {
  const ModelFile file = ModelFile::parse(
      "input u[2] linear\nparam k = 2\nstate z = 0\nz' = k*dot(u, u')\nintegral u[1]'*z\npenalty k^2");
  const Batch batch =
      file.batch({1.0}).series(file["u[0]"], {{{0, 1}, {0, 1}}}).series(file["u[1]"], {{{0, 1}, {0, 3}}});
  const Evaluation result = Objective(file.model(), batch, file.loss()).evaluate(file.model().parameters());
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {14, 9}));
  EXPECT_TRUE(is_refused("state x = 1\nx' = -x\nlet v = x'", {":3:9", "only in an equation"}));
  EXPECT_EQ(values_of("algebraic integral = 1\nintegral - 2 = 0\nlet y = integral"), Vector{2});
}

}  // namespace
}  // namespace costate::test
