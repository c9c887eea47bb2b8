#include <cmath>
#include <sstream>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

const Device cpu = Device::cpu(), gpu = Device::cuda(0), automatic = Device::automatic();

/// u' = net(u) - u, with the network applied to each of `cells` entries.
struct Field {
  explicit Field(int width, int cells = 1, Precision precision = Precision::f64)
      : u(model.state("u", std::vector<double>(cells, 1))) {
    const Sequence layers = mlp({1, width, width, 1}, Activation::tanh, {.precision = precision});
    model.derivative(u, model.network("net", layers, automatic)(u) - u);
  }

  Choices choices(std::size_t members) const {
    return solve(model, Batch(members, {0.0}), options).choices();
  }
  Device device(std::size_t members) const { return choices(members).devices.back(); }

  Model model;
  Expr u;
  Options options{.rtol = 1e-4, .atol = 1e-4, .compile = false};
};

TEST(AutomaticDevice, HasAName) {
  EXPECT_EQ(Device::parse("auto"), automatic);
  EXPECT_EQ(automatic.name(), "auto");
  EXPECT_FALSE(automatic.is_cpu());
  std::ostringstream text;
  text << Field(4).model;
  EXPECT_TRUE(mentions(text.str(), {"network net", "on auto"}));
}

TEST(AutomaticDevice, IsRefusedWhereNothingCanBeChosen) {
  Field field(4);
  const auto refused = [](const std::function<void()>& call) {
    return refuses(call, {"Device::automatic()"});
  };
  EXPECT_TRUE(refused([] { Buffer(3, Precision::f64, automatic); }));
  EXPECT_TRUE(refused([] { transfer(Buffer(3), automatic); }));
  EXPECT_TRUE(refused([] { memory_use(automatic); }));
  EXPECT_TRUE(refused([&] { transfer(field.u, automatic); }));
  EXPECT_TRUE(refused([&] { transfer(field.model.parameters(), automatic); }));
  EXPECT_TRUE(refused([&] { field.model.parameter("p", 1, {.device = automatic}); }));
  EXPECT_TRUE(refused([&] { Solver(field.model, {.ensemble = {.devices = {automatic, cpu}}}); }));
}

TEST(AutomaticDevice, IsTheCpuWithNoGpu) {
  const SimulatedGpus none(0);
  const Choices choices = Field(512).choices(1);
  EXPECT_EQ(choices.devices, std::vector{cpu});
  EXPECT_TRUE(mentions(choices.reason, {"network 'net' on cpu", "no GPU"}));
}

class AutomaticDeviceOn : public EachTarget {};

TEST_P(AutomaticDeviceOn, FollowsWidthPrecisionMembersAndRows) {
  EXPECT_EQ(Field(128).device(1), cpu);
  EXPECT_EQ(Field(256).device(1), gpu);
  EXPECT_EQ(Field(256, 1, Precision::f32).device(1), cpu);
  EXPECT_EQ(Field(64).device(4), cpu);
  EXPECT_EQ(Field(64).device(64), gpu);
  EXPECT_EQ(Field(64, 8).device(1), cpu);
  EXPECT_EQ(Field(64, 8).device(8), gpu);
  EXPECT_TRUE(mentions(Field(64).choices(256).reason, {"network 'net' on cuda:0", "256 members"}));
}

TEST_P(AutomaticDeviceOn, ChoosesForEachNetworkAndForATransferredModel) {
  Model model;
  const Expr u = model.state("u", 1.0);
  const Network small = model.network("small", mlp({1, 8, 1}), gpu),
                large = model.network("large", mlp({1, 400, 400, 1}));
  model.derivative(u, small(u) + sin(transfer(transfer(u, gpu) * 2, cpu)));
  const Objective objective(transfer(model, automatic), {1.0}, large(u));
  const Parameters parameters = objective.model().parameters();
  EXPECT_EQ(parameters.blocks()[0].device, cpu);
  EXPECT_EQ(parameters.blocks()[1].device, gpu);
  EXPECT_EQ(solve(transfer(model, automatic), {1.0}).choices().devices, std::vector{cpu});
}

TEST_P(AutomaticDeviceOn, FollowsTheBatchWithParametersAnywhere) {
  const Field field(64);
  const Parameters weights = field.model.parameters();
  EXPECT_EQ(weights.blocks()[0].device, cpu);
  Objective objective(field.model, {0.1}, field.u, field.options);
  Solver solver(field.model, field.options);
  const std::vector<double> one = objective.evaluate(weights).by_parameters().values();
  for (const int members : {200, 2, 200}) {
    const Batch batch(members, {0.1});
    const Parameters given = transfer(weights, members == 2 ? gpu : cpu);
    objective.set_batch(batch);
    const Evaluation result = objective.evaluate(given);
    std::vector<double> expected = one;
    for (double& entry : expected) entry *= members;
    EXPECT_TRUE(agree(result.by_parameters().values(), expected));
    for (const Choices& choices : {result.choices(), solver.solve(given, batch).choices()}) {
      EXPECT_EQ(choices.devices.back(), members == 2 ? cpu : gpu);
      EXPECT_TRUE(mentions(choices.reason, {std::to_string(members) + " members"}));
    }
  }
}

TEST_P(AutomaticDeviceOn, KeepsWhatIsPreparedWhileTheChoiceStands) {
  const Field field(64);
  Objective objective(field.model, Batch(200, {0.1}), field.u, field.options);
  objective.value(field.model.parameters());
  const std::size_t live = memory_use(gpu).live;
  objective.set_batch(Batch(199, {0.1}));
  EXPECT_EQ(memory_use(gpu).live, live);
  objective.set_batch({0.1});
  EXPECT_LT(memory_use(gpu).live, live);
}

TEST_P(AutomaticDeviceOn, TrainingLeavesTheWeightsOnTheGpu) {
  const Field field(350);
  Objective objective(field.model, {0.1}, square(field.u), field.options);
  TransferCounts start, moved;
  const auto measure = [&](const Progress& progress) {
    if (progress.iteration == 0) start = transfer_counts();
    moved = transfer_counts() - start;
    return true;
  };
  const Fit fit =
      train(objective, Adam{}, {.iterations = 2, .start = field.model.parameters(), .callback = measure});
  EXPECT_LT(fit.loss, fit.history[0]);
  EXPECT_EQ(fit.parameters.blocks()[0].device, gpu);
  EXPECT_GT(moved.to_gpu.bytes, 0);
  EXPECT_LT(moved.to_gpu.bytes + moved.to_host.bytes, fit.parameters.size());
}

TEST_P(AutomaticDeviceOn, AnEnsembleNeedsEnoughMembersForAGpu) {
  Model model;
  const Expr u = model.state("u", 1.0);
  model.derivative(u, model.network("net", mlp({1, 1}), automatic)(u));
  Solver solver(model, {.rtol = 1e-8, .ensemble = {.devices = {automatic}}});
  for (const int members : {10, 1000}) {
    const Solution solution =
        solver.solve(model.parameters().set(std::vector{-1.0, 0.0}), Batch(members, {1.0}));
    const Device expected = members == 10 ? cpu : gpu;
    EXPECT_EQ(solution.choices().backend, Backend::kernel);
    EXPECT_EQ(solution.choices().devices, std::vector{expected});
    EXPECT_TRUE(mentions(solution.choices().reason, {"the ensemble on " + expected.name()}));
    EXPECT_TRUE(agree(solution.of(u, members - 1), std::exp(-1)));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, AutomaticDeviceOn, testing::Values(Target::simulated, Target::cuda),
                         EachTarget::label);

}  // namespace
}  // namespace costate::test
