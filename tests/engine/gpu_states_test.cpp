// Solves with the states on a GPU, beside the same on the host. Each setting of the other tests runs there
// too.
#include <cmath>

#include "src/base/random.hpp"
#include "src/device/pool.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

std::vector<double> drawn(std::size_t count) {
  detail::Random random(count);
  std::vector<double> values(count);
  for (double& value : values) value = 2 * random.uniform() - 1;
  return values;
}

class GpuStates : public EachTarget {
 protected:
  /// Gives the model a state whose rate is a network's result, less half the state.
  void use_network(const Sequence& layers, int states, std::size_t members, Device where) {
    model = {};
    y = model.state("y", std::vector<double>(states));
    model.derivative(y, reshape(model.network("net", layers, where)(y), y.shape()) - y / 2);
    batch = Batch(members, {0.2, 0.5}).set(y, drawn(members * states));
  }

  Evaluation evaluate(Device states) const {
    Options there = options;
    there.states = states;
    const Evaluation result =
        Objective(model, batch, sum(square(y - 0.5)), there).evaluate(model.parameters());
    EXPECT_TRUE(result.ok()) << result.failure();
    return result;
  }

  /// With fixed steps, only the rounding differs.
  void expect_same_as_host(const Sequence& layers, int states, std::size_t members, double tolerance) {
    options = {
        .method = Method::rk4, .sensitivity = Sensitivity::discrete, .fixed_step = 0.25, .compile = false};
    use_network(layers, states, members, Device::cpu());
    const Evaluation here = evaluate(Device::cpu()), there = evaluate(device());
    EXPECT_EQ(there.choices().states, device());
    EXPECT_TRUE(agree(there.loss(), here.loss(), tolerance));
    EXPECT_TRUE(agree(there.by_parameters().values(), here.by_parameters().values(), tolerance));
  }

  /// A ring of cells with diffusion, and a small network in each.
  void use_ring(int cells, std::size_t members, double diffusion = 1) {
    y = model.state("y", std::vector<double>(cells));
    const Expr left = concat({y[cells - 1], slice(y, 0, cells - 1)}),
               right = concat({slice(y, 1, cells - 1), y[0]});
    const Expr source = model.network("net", mlp({1, 4, 1}, Activation::tanh))(reshape(y, {cells, 1}));
    model.derivative(y, model.parameter("d", diffusion) * (left - 2 * y + right) + source);
    batch = Batch(members, {1.0, 4.0}).set(y, drawn(members * cells));
  }

  Model model;
  Expr y;
  Batch batch{1.0};
  Options options{.rtol = 1e-8};
};

constexpr NetworkOptions in_float{.precision = Precision::f32};

TEST_P(GpuStates, DenseLayersOfAnySizeAgreeWithTheHost) {
  expect_same_as_host(mlp({37, 131, 70, 37}, Activation::tanh, in_float), 37, 67, 1e-5);
  expect_same_as_host(mlp({5, 90, 19, 5}, Activation::softplus, in_float), 5, 3, 1e-5);
  expect_same_as_host(mlp({37, 70, 37}, Activation::tanh), 37, 35, 1e-12);
}

TEST_P(GpuStates, ConvolutionsOfAnyShapeAgreeWithTheHost) {
  const Conv periodic{.channels = 11, .size = 3, .padding = 1, .border = Border::periodic};
  expect_same_as_host({{3, 13, 18},
                       {periodic, Activation::tanh, Conv{.channels = 3, .size = {3, 5}, .padding = {1, 2}}},
                       in_float},
                      3 * 13 * 18, 3, 1e-5);
  const Conv coarse{.channels = 8, .size = 3, .stride = 2, .padding = 2, .dilation = 2, .groups = 2};
  expect_same_as_host({{2, 24, 20}, {coarse, Activation::tanh, Conv{.channels = 8, .size = 7, .padding = 3}}},
                      2 * 24 * 20, 2, 1e-12);
}

TEST_P(GpuStates, ANetworkInEachCellAgreesWithTheHost) {
  constexpr int cells = 8203;
  y = model.state("y", drawn(cells));
  model.derivative(
      y, model.network("net", mlp({1, 13, 20, 1}, Activation::tanh, in_float))(reshape(y, {cells, 1})));
  options = {.method = Method::rk4, .sensitivity = Sensitivity::discrete, .fixed_step = 1, .compile = false};
  EXPECT_TRUE(agree(evaluate(device()).by_parameters().values(),
                    evaluate(Device::cpu()).by_parameters().values(), 2e-5));
}

TEST_P(GpuStates, AFieldHasItsClosedFormAndItsOwnTolerance) {
  // The slowest wave on a ring decays at the rate d (2 - 2 cos(2 pi / n)).
  constexpr int cells = 300;
  const double angle = 2 * std::acos(-1.0) / cells, rate = 2 - 2 * std::cos(angle), size = 1e-20;
  std::vector<double> wave(cells);
  for (int i = 0; i < cells; ++i) wave[i] = size * std::cos(angle * i);
  y = model.state("y", wave);
  const Expr left = concat({y[cells - 1], slice(y, 0, cells - 1)}),
             right = concat({slice(y, 1, cells - 1), y[0]});
  model.derivative(y, model.parameter("d", 3.0) * (left - 2 * y + right));
  options.states = device();
  const Evaluation result = Objective(model, {50.0}, y[0] / size, options).evaluate(model.parameters());
  EXPECT_EQ(result.choices().states, device());
  EXPECT_TRUE(agree(result.loss(), std::exp(-150 * rate)));
  EXPECT_TRUE(agree(result.by_parameters()["d"], -50 * rate * std::exp(-150 * rate), 1e-5));
}

TEST_P(GpuStates, AreChosenForALargeBatchOnly) {
  options = {.rtol = 1e-3};
  use_network(mlp({16, 8, 16}, Activation::tanh), 16, 2, device());
  EXPECT_EQ(evaluate(Device::automatic()).choices().states, Device::cpu());
  use_network(mlp({16, 8, 16}, Activation::tanh), 16, 300, device());
  EXPECT_EQ(evaluate(Device::automatic()).choices().states, device());
  EXPECT_EQ(evaluate(Device::cpu()).choices().states, Device::cpu());
}

TEST_P(GpuStates, ALargeBatchOfASmallModelRunsAsOneKernel) {
  options = {.rtol = 1e-7};
  use_network(mlp({2, 8, 2}, Activation::tanh), 2, 400, device());
  EXPECT_EQ(evaluate(Device::automatic()).choices().backend, Backend::interpreter);
  use_network(mlp({2, 8, 2}, Activation::tanh), 2, 700, device());
  const Evaluation chosen = evaluate(Device::automatic()), here = evaluate(Device::cpu());
  EXPECT_EQ(chosen.choices().backend, Backend::kernel);
  EXPECT_EQ(chosen.choices().states, device());
  EXPECT_EQ(here.choices().backend, Backend::interpreter);
  EXPECT_TRUE(agree(chosen.by_parameters().values(), here.by_parameters().values()));

  options.by_initial = true;
  Solver solver(model, options);
  const Solution recorded = solver.record(model.parameters(), batch);
  EXPECT_EQ(recorded.choices().backend, Backend::kernel);
  EXPECT_EQ(recorded.buffer().device(), Device::cpu());
  std::vector<double> cotangents(recorded.states().begin(), recorded.states().end());
  for (double& value : cotangents) value = 2 * value - 1;
  const Gradient gradient = solver.pullback(recorded, cotangents);
  EXPECT_TRUE(agree(gradient.by_parameters().values(), here.by_parameters().values()));
  EXPECT_EQ(gradient.buffer(y).device(), Device::cpu());
}

TEST_P(GpuStates, StayThereOnlyIfTheGpuIsNamed) {
  use_network(mlp({16, 8, 16}, Activation::tanh), 16, 300, device());
  const Solution chosen = Solver(model).solve(model.parameters(), batch),
                 named = Solver(model, {.states = device()}).solve(model.parameters(), batch);
  EXPECT_EQ(chosen.choices().states, device());
  EXPECT_EQ(chosen.buffer().device(), Device::cpu());
  EXPECT_EQ(named.buffer().device(), device());
  EXPECT_TRUE(agree(named.states(), chosen.states(), 0));
}

TEST_P(GpuStates, RepeatBitForBitAndDoNotCross) {
  constexpr int cells = 5000;
  use_ring(cells, 2);
  options = {.rtol = 1e-4, .states = device()};
  Objective objective(model, batch, sum(square(y)), options);
  const Evaluation first = objective.evaluate(model.parameters());
  const TransferCounts before = transfer_counts();
  const Evaluation second = objective.evaluate(model.parameters());
  const TransferCounts moved = transfer_counts() - before;
  EXPECT_LT(moved.to_gpu.bytes + moved.to_host.bytes, cells * sizeof(double));
  EXPECT_EQ(second.loss(), first.loss());
  EXPECT_EQ(second.by_parameters().values(), first.by_parameters().values());
}

TEST_P(GpuStates, KeepToTheirBudgetWithTheSameGradient) {
  for (const std::size_t members : {1, 5}) {
    model = {};
    use_ring(2000, members);
    options = {.rtol = 1e-8};
    const detail::PoolWatch unlimited;
    const Evaluation whole = evaluate(device());
    options.gpu_bytes = 3'500'000;
    EXPECT_GT(unlimited.device_peak(), 2 * options.gpu_bytes);
    const detail::PoolWatch limited;
    const Evaluation divided = evaluate(device());
    EXPECT_LE(limited.device_peak(), options.gpu_bytes);
    EXPECT_EQ(divided.choices().states, device()) << divided.choices().note;
    EXPECT_EQ(divided.choices().chunks, members);
    EXPECT_TRUE(
        agree(divided.by_parameters().values(), whole.by_parameters().values(), members == 1 ? 0 : 1e-12));
  }
}

TEST_P(GpuStates, AStiffFieldHasItsClosedFormInEveryMode) {
  // A wave on a torus decays at the rate d (4 - 2 cos(2 pi / rows) - 2 cos(2 pi / columns)). The loss reads
  // one cell.
  constexpr int rows = 15, columns = 22;
  const double turn = 2 * std::acos(-1.0),
               rate = 4 - 2 * std::cos(turn / rows) - 2 * std::cos(turn / columns);
  std::vector<double> wave;
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j)
      wave.push_back(std::cos(turn * i / rows) * std::cos(turn * j / columns));
  }
  y = model.state("y", std::vector<double>(wave.size()));
  const Tensor u(y, {rows, columns});
  const Tensor around = u.roll(0, 1) + u.roll(0, -1) + u.roll(1, 1) + u.roll(1, -1) - 4 * u;
  const double d = 3000, t = 2, decay = d * rate;
  model.derivative(
      y, model.parameter("d", d) * around.entries() + exp(-model.time()) * model.array(wave, y.shape()));
  const double value = std::exp(-t) / (decay - 1);
  for (const Sensitivity mode : {Sensitivity::discrete, Sensitivity::interpolating, Sensitivity::forward}) {
    const Evaluation result =
        Objective(model, {t}, y[0], {.sensitivity = mode, .states = device()}).evaluate(model.parameters());
    EXPECT_EQ(result.choices().states, device()) << result.choices().note;
    EXPECT_EQ(result.choices().sensitivity, mode);
    EXPECT_EQ(result.choices().method, Method::esdirk);
    EXPECT_EQ(result.choices().linear_solver, LinearSolver::bicgstab);
    EXPECT_LT(result.stats().steps, 200);
    EXPECT_TRUE(agree(result.loss(), value, 1e-5));
    EXPECT_TRUE(agree(result.by_parameters()["d"], -rate * value / (decay - 1), 2e-5)) << name(mode);
  }
}

TEST_P(GpuStates, ImplicitStepsLeaveANetworkOutOfTheirMatrix) {
  use_ring(71, 3, 300);
  options = {.method = Method::esdirk, .rtol = 1e-6};
  const Evaluation here = evaluate(Device::cpu()), there = evaluate(device());
  EXPECT_EQ(there.choices().states, device()) << there.choices().note;
  EXPECT_TRUE(agree(there.by_parameters().values(), here.by_parameters().values(), 1e-5));
  options.gpu_bytes = 900'000;
  const Evaluation divided = evaluate(device());
  EXPECT_EQ(divided.choices().states, device()) << divided.choices().note;
  EXPECT_TRUE(agree(divided.by_parameters().values(), there.by_parameters().values(), 1e-9));  // As refined.
}

// It makes few launches, so the sanitizers can follow it.
TEST_P(GpuStates, OneImplicitStepAgreesWithTheHost) {
  use_ring(131, 2);
  batch = Batch(2, {0.02, 0.05}).set(y, drawn(262));
  for (const Sensitivity mode : {Sensitivity::discrete, Sensitivity::interpolating}) {
    options = {
        .method = Method::esdirk, .sensitivity = mode, .rtol = 1e-5, .first_step = 0.05, .compile = false};
    const Evaluation there = evaluate(device());
    EXPECT_EQ(there.choices().states, device()) << there.choices().note;
    EXPECT_TRUE(
        agree(there.by_parameters().values(), evaluate(Device::cpu()).by_parameters().values(), 1e-5));
  }
}

TEST_P(GpuStates, TheInterpolatingAdjointKeepsToABudget) {
  use_ring(2000, 1);
  options = {.sensitivity = Sensitivity::interpolating, .rtol = 1e-8};
  const Evaluation here = evaluate(Device::cpu()), whole = evaluate(device());
  EXPECT_TRUE(agree(whole.by_parameters().values(), here.by_parameters().values()));
  options.gpu_bytes = 3'500'000;
  const detail::PoolWatch limited;
  const Evaluation divided = evaluate(device());
  EXPECT_LE(limited.device_peak(), options.gpu_bytes);
  EXPECT_EQ(divided.choices().states, device()) << divided.choices().note;
  EXPECT_EQ(divided.by_parameters().values(), whole.by_parameters().values());
}

TEST_P(GpuStates, SayWhyTheyStayedOnTheHost) {
  y = model.state("y", drawn(70));
  model.derivative(y, model.parameter("k", 1e6) * (sum(y) / 70 - y) - y);
  options = {.rtol = 1e-4, .compile = false};
  const Evaluation stiff = evaluate(device());
  EXPECT_EQ(stiff.choices().states, Device::cpu());
  EXPECT_TRUE(mentions(stiff.choices().note, {"stayed on the host", "stiff", "too full"}));
  EXPECT_EQ(stiff.loss(), evaluate(Device::cpu()).loss());

  options.gpu_bytes = 1000;
  EXPECT_TRUE(mentions(evaluate(device()).choices().note, {"Options::gpu_bytes"}));
  options.method = Method::bdf;
  EXPECT_TRUE(mentions(evaluate(device()).choices().note, {"bdf"}));
}

// At rest, Newton's iteration ends at once with any matrix. So only the way back finds that the matrix lacks
// what is stiff.
TEST_P(GpuStates, GoToTheHostIfTheRoughMatrixFails) {
  y = model.state("y", std::vector<double>(3));
  const Expr level = model.parameter("level", 0.0);
  model.derivative(y, nonstiff(1e4 * (level - y)));
  options = {
      .method = Method::esdirk, .sensitivity = Sensitivity::discrete, .probe = false, .states = device()};
  Solver solver(model, options);
  const Solution recorded = solver.record(model.parameters(), {1.0});
  EXPECT_EQ(recorded.choices().states, device());
  const Gradient gradient = solver.pullback(recorded, std::vector{1.0, 1.0, 1.0});
  EXPECT_TRUE(mentions(gradient.choices().note, {"kept failing"}));
  EXPECT_TRUE(agree(gradient.by_parameters()["level"], 3, 1e-3));

  const Solution moving = solver.solve(model.parameters().set("level", 2.0), {1.0});
  EXPECT_TRUE(mentions(moving.choices().note, {"kept failing"}));
  EXPECT_TRUE(agree(moving.states(), {2, 2, 2}));
}

TEST_P(GpuStates, ReadColumnsThatAreAlreadyThere) {
  y = model.state("y", std::vector<double>(2));
  const Expr seen = model.data("seen", {2, 1});
  model.derivative(y, -model.parameter("k", 1.0) * y);
  batch = Batch(2, {1.0}).set(y, Buffer(std::vector{1.0, 2.0, 3.0, 4.0}, Precision::f32, device()));
  batch.set(seen, Buffer(std::vector{0.5, 0.0, 0.0, 1.0}, Precision::f64, device()));
  options.states = device();
  const Evaluation result = Objective(model, batch, sum(seen * y), options).evaluate(model.parameters());
  EXPECT_TRUE(
      agree({result.loss(), result.by_parameters()["k"]}, {4.5 * std::exp(-1.0), -4.5 * std::exp(-1.0)}));
}

TEST_P(GpuStates, ASolveSaysWhichMemberLeftTheTrainedRange) {
  y = model.state("y", std::vector<double>(2000, 1.0));
  const Expr seen = model.data("seen"), k = model.parameter("k", 2.0);
  model.derivative(y, -y + 1e-3 * model.network("f", mlp({1, 2, 1}))(k * y[0]));
  Objective objective(model, Batch{1.0}.set(seen, {0.0}), square(y[0] - seen), {.compile = false});
  const Parameters trained = train(objective, Adam{}, {.iterations = 1}).parameters;
  std::vector<double> starts(5 * 2000, 1.0);
  starts[2000] = 7;
  batch = Batch(5, {1.0}).set(y, starts).set(seen, Buffer(std::vector(5, 0.0), Precision::f32, device()));
  for (const std::size_t budget : {1'000'000'000, 2'000'000}) {
    const Solution solution = solve(model, trained, batch, {.states = device(), .gpu_bytes = budget});
    EXPECT_EQ(solution.choices().states, device()) << solution.choices().note;
    EXPECT_EQ(solution.choices().chunks > 1, budget == 2'000'000);
    ASSERT_EQ(solution.extrapolations().size(), 1U);
    EXPECT_EQ(solution.extrapolations()[0].member, 1U);
    EXPECT_DOUBLE_EQ(solution.extrapolations()[0].value, 7 * trained.values()[0]);
  }
}

INSTANTIATE_TEST_SUITE_P(On, GpuStates, testing::Values(Target::simulated, Target::cuda), EachTarget::label);

}  // namespace
}  // namespace costate::test
