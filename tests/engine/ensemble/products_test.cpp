// The matrix products of a kernel, at sizes that fill no vector.
#include "src/base/random.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Products : public EachSetting {
 protected:
  Expr matrix(const std::string& label, Shape shape) {
    std::vector<double> values(shape.size());
    for (double& value : values) value = random.uniform() - 0.5;
    return model.parameter(label, values, shape);
  }

  detail::Random random{3};
};
INSTANTIATE_TEST_SUITE_P(Kernel, Products, kernels({Method::dop853}).only(Sensitivity::discrete).all(),
                         EachSetting::label);

// The steps are fixed, so only rounding may differ. Some outputs need the interpolant's further stages.
TEST_P(Products, OfEveryLayoutGiveTheInterpretersGradient) {
  const Expr u = model.state("u", {0.5, -1, 0.25});
  const Expr wide = model.network("net", mlp({3, 37, 7}))(u);
  const Expr tall = sigmoid(matmul(matrix("a", {6, 7}), wide));
  const Expr cells = tanh(matmul(reshape(tall, {2, 3}), matrix("b", {3, 5})));
  const Expr mixed = matmul(matrix("c", {2, 3}), cells, {.a = true});
  model.derivative(u, matmul(mixed, matrix("d", {1, 5}), {.b = true}) - u);
  options.fixed_step = 0.25;
  Options interpreted = options;
  interpreted.compile = false;
  interpreted.ensemble = {};
  for (const std::size_t members : {1, 17}) {  // Alone, and in the lanes of a pack.
    const Batch batch = Batch(members, {0.3, 1, 2}).set(u, linspace(-1, 1, 3 * members));
    const Evaluation compiled = evaluate(batch, sum(square(u)));
    const Evaluation expected =
        Objective(model, batch, sum(square(u)), interpreted).evaluate(model.parameters());
    EXPECT_TRUE(agree(compiled.loss(), expected.loss(), 1e-12));
    EXPECT_TRUE(agree(compiled.by_parameters().values(), expected.by_parameters().values(), 1e-11));
    EXPECT_TRUE(agree(compiled.of(u, members - 1), expected.of(u, members - 1), 1e-11));
  }
}

}  // namespace
}  // namespace costate::test
