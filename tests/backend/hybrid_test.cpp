// The solver on the CPU and the network on a GPU.
#include <gmock/gmock.h>

#include "src/backend/cuda/stream.hpp"
#include "tests/support/graph_bench.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

struct Hybrid {
  int width = 256;
  int members = 5;
  Precision precision = Precision::f64;
  /// With fixed steps, two devices differ by rounding alone.
  Options options{
      .method = Method::rk4, .sensitivity = Sensitivity::discrete, .fixed_step = 0.25, .compile = false};

  Objective on(Device device) const {
    Model model;
    const Expr x = model.state("x", 1), y = model.state("y", 0.5), a = model.parameter("a", -0.5);
    const Sequence layers = mlp({2, width, width, 1}, Activation::tanh, {.precision = precision});
    model.derivative(x, y + model.network("net", layers, device)({x, y}));
    model.derivative(y, a * y - x * x * x);
    std::vector<double> starts(members);
    for (int i = 0; i < members; ++i) starts[i] = 1.5 - 2.0 * i / members;
    return {model, Batch(members, {0.25, 0.5}).set(x, starts), square(x - 1) + square(y), options};
  }
};

/// Evaluates twice, so that the second time meets what the first left behind.
void expect_as_on_cpu(const Hybrid& hybrid, Device device, double tolerance) {
  Hybrid reference = hybrid;
  reference.options.activation_bytes = Options().activation_bytes;
  reference.options.threads = 1;
  Objective cpu = reference.on(Device::cpu()), gpu = hybrid.on(device);
  const Evaluation expected = cpu.evaluate(cpu.model().parameters());
  for (int repeat = 0; repeat < (hybrid.members < 100 ? 2 : 1); ++repeat) {
    const Evaluation actual = gpu.evaluate(gpu.model().parameters());
    ASSERT_TRUE(actual.ok()) << actual.failure();
    EXPECT_NEAR(actual.loss(), expected.loss(), tolerance * expected.loss());
    EXPECT_EQ(actual.by_parameters().blocks()[1].device, device);
    for (const char* block : {"a", "net"})
      EXPECT_LT(scaled_distance(actual.by_parameters().values(block), expected.by_parameters().values(block)),
                tolerance)
          << block;
  }
}

using Combination = std::tuple<Target, Sensitivity, Precision>;

class HybridGradients : public OnTarget, public testing::WithParamInterface<Combination> {
 public:
  static std::string label(const testing::TestParamInfo<Combination>& info) {
    const auto [target, mode, precision] = info.param;
    return name(target) + "_" + std::string(name(mode)) +
           (precision == Precision::f32 ? "_float" : "_double");
  }

 protected:
  void SetUp() override { use(std::get<Target>(GetParam())); }
};

TEST_P(HybridGradients, EqualTheCpus) {
  const auto [target, mode, precision] = GetParam();
  for (const int members : {1, 5, 33, 1001}) {
    SCOPED_TRACE(testing::Message() << members << " members");
    Hybrid hybrid{mode == Sensitivity::forward ? 3 : 256, members, precision};
    hybrid.options.sensitivity = mode;
    expect_as_on_cpu(hybrid, device(), precision == Precision::f32 ? 2e-5 : 1e-12);
  }
}

INSTANTIATE_TEST_SUITE_P(On, HybridGradients,
                         testing::Combine(testing::Values(Target::simulated, Target::cuda),
                                          testing::Values(Sensitivity::forward, Sensitivity::interpolating,
                                                          Sensitivity::discrete),
                                          testing::Values(Precision::f32, Precision::f64)),
                         HybridGradients::label);

class HybridRuns : public EachTarget {};

TEST_P(HybridRuns, MembersWithTheirOwnStepsHaveTheCpusGradient) {
  for (const Sensitivity mode : {Sensitivity::interpolating, Sensitivity::discrete})
    expect_as_on_cpu({.options = {.sensitivity = mode, .rtol = 1e-9, .atol = 1e-11, .compile = false}},
                     device(), 1e-9);
}

TEST_P(HybridRuns, ActivationsThatDoNotFitAreRecomputed) {
  for (const int members : {1, 5}) {
    // A call keeps about 4 kB for each lane, and the run makes eight calls or more.
    for (const std::size_t budget : {0, 100, 20000 * members}) {
      SCOPED_TRACE(testing::Message() << members << " members, " << budget << " bytes");
      Hybrid hybrid{.members = members};
      hybrid.options.activation_bytes = budget;
      expect_as_on_cpu(hybrid, device(), 1e-12);
    }
  }
}

TEST_P(HybridRuns, TilesCoverAwkwardSizes) {
  // Between them these take each edge of tile, on a simulated GPU's few processors and on a real one's many.
  for (const auto& [width, members] :
       {std::pair{67, 13}, {100, 60}, {260, 50}, {132, 515}, {500, 700}, {499, 700}}) {
    SCOPED_TRACE(testing::Message() << "width " << width << ", " << members << " members");
    expect_as_on_cpu({width, members, Precision::f32}, device(), 2e-5);
  }
}

TEST_P(HybridRuns, AResidentKernelGivesTheCpusGradient) {
  for (const auto& [width, members] : {std::pair{3, 1}, {512, 1}, {256, 5}, {132, 60}}) {
    for (const Sensitivity mode : {Sensitivity::interpolating, Sensitivity::discrete}) {
      SCOPED_TRACE(testing::Message() << "width " << width << ", " << members << " members, " << name(mode));
      Hybrid hybrid{width, members, Precision::f32};
      hybrid.options.sensitivity = mode;
      hybrid.options.resident = true;
      expect_as_on_cpu(hybrid, device(), 2e-5);
    }
  }
}

// Two threads' kernels have room side by side. Those of three, with many members, must take turns.
TEST_P(HybridRuns, ThreadsShareTheGpu) {
  for (const auto& [width, members, threads] : {std::tuple{256, 2, 2}, {64, 60, 2}, {132, 1024, 3}}) {
    for (const bool resident : {false, true}) {
      SCOPED_TRACE(testing::Message() << "width " << width << ", resident " << resident);
      Hybrid hybrid{width, members, Precision::f32};
      hybrid.options.resident = resident;
      hybrid.options.threads = threads;
      expect_as_on_cpu(hybrid, device(), 2e-5);
    }
  }
}

TEST_P(HybridRuns, AResidentKernelSeesNewWeights) {
  const auto history = [&](bool resident) {
    Hybrid hybrid{.members = 1};
    hybrid.options.resident = resident;
    Objective objective = hybrid.on(resident ? device() : Device::cpu());
    return train(objective, Adam{}, {.iterations = 4}).history;
  };
  EXPECT_THAT(history(true), testing::Pointwise(testing::DoubleNear(1e-9), history(false)));
}

TEST_P(HybridRuns, AResidentKernelGetsNoRequestAfterAnAllocationThatItCouldReach) {
  detail::GpuStream stream(device(), true);
  const char kernel = 0;
  const auto stays_after_taking = [&](Device where, Memory memory) {
    stream.admit(&kernel, 1);
    const Buffer taken(1000, Precision::f32, where, memory);
    return stream.has_resident(&kernel);
  };
  release_cached_memory();
  EXPECT_TRUE(stays_after_taking(Device::cpu(), Memory::plain));
  EXPECT_FALSE(stays_after_taking(Device::cpu(), Memory::mapped));
  EXPECT_FALSE(stays_after_taking(device(), Memory::plain));
  EXPECT_TRUE(stays_after_taking(device(), Memory::plain)) << "a block from the pool is not new";
}

TEST_P(HybridRuns, NoWeightCrossesDuringATrainingStep) {
  for (const Sensitivity mode : {Sensitivity::interpolating, Sensitivity::discrete}) {
    const auto bytes_of_a_step = [&](int width) {
      Hybrid hybrid{.width = width};
      hybrid.options.sensitivity = mode;
      Objective objective = hybrid.on(device());
      std::vector<TransferCounts> readings;
      const auto read = [&](const Progress&) {
        readings.push_back(transfer_counts());
        return true;
      };
      train(objective, Adam{.clip = 1}, {.iterations = 2, .callback = read});
      const TransferCounts step = readings.at(2) - readings.at(1);
      return std::pair(step.to_gpu.bytes, step.to_host.bytes);
    };
    const auto narrow = bytes_of_a_step(3);
    EXPECT_GT(narrow.first, 0);
    EXPECT_GT(narrow.second, 0);
    EXPECT_EQ(bytes_of_a_step(256), narrow) << name(mode);
  }
}

TEST_P(HybridRuns, DeviceMemoryIsFlatOverAThousandSteps) {
  Objective objective = Hybrid{.width = 3}.on(device());
  MemoryUse settled;
  const auto check = [&](const Progress& progress) {
    const MemoryUse use = memory_use(device());
    if (progress.iteration <= 2) settled = use;
    EXPECT_THAT(use, testing::FieldsAre(settled.live, settled.cached, settled.allocations))
        << progress.iteration;
    return !HasFailure();
  };
  const Fit fit = train(objective, Adam{}, {.iterations = 1000, .callback = check});
  EXPECT_GT(settled.live, 0);
  EXPECT_EQ(fit.history.size(), 1001);
  EXPECT_LT(fit.loss, fit.history[0]);
}

INSTANTIATE_TEST_SUITE_P(On, HybridRuns, testing::Values(Target::simulated, Target::cuda), EachTarget::label);

}  // namespace
}  // namespace costate::test
