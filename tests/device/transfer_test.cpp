// Moving buffers, expressions, models and parameters between devices.
#include <gmock/gmock.h>

#include <cmath>
#include <sstream>

#include "src/device/driver.hpp"
#include "tests/support/graph_bench.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::FieldsAre;

template <class T>
std::string printed(const T& object) {
  std::ostringstream text;
  text << object;
  return text.str();
}

/// Every place that a buffer can be in, each to each, with the counts of what crossed.
void expect_buffers_cross(const std::vector<Device>& gpus) {
  std::vector<std::pair<Device, Memory>> places;
  for (const Memory memory : {Memory::plain, Memory::pinned, Memory::mapped})
    places.emplace_back(Device::cpu(), memory);
  for (const Device gpu : gpus) places.insert(places.end(), {{gpu, Memory::plain}, {gpu, Memory::unified}});
  std::vector<double> values{0, -2.25, 3};
  for (const Precision precision : {Precision::f32, Precision::f64}) {
    for (const auto& [from, from_memory] : places) {
      for (const auto& [to, to_memory] : places) {
        ++values[0];  // A pooled block must not pass with what it held before.
        const Buffer source(values, precision, from, from_memory);
        const TransferCounts before = transfer_counts();
        const Buffer moved = transfer(source, to, to_memory);
        const auto route = [&](bool taken) { return FieldsAre(taken ? 1U : 0U, taken ? source.bytes() : 0); };
        EXPECT_THAT(transfer_counts() - before,
                    FieldsAre(route(from.is_cpu() && !to.is_cpu()), route(!from.is_cpu() && to.is_cpu()),
                              route(!from.is_cpu() && !to.is_cpu() && from != to)));
        EXPECT_TRUE(moved.device() == to && moved.memory() == to_memory && moved.precision() == precision);
        EXPECT_EQ(moved.values(), values) << from << " to " << to;
      }
    }
  }
}

Model model_with_network(Device device) {
  Model model;
  const Expr x = model.state("x", 0.5), rate = model.parameter("rate", -0.25);
  model.derivative(x, rate * x + model.network("net", mlp({1, 2, 1}), device)(x));
  return model;
}

class Transfers : public EachTarget {};

TEST_P(Transfers, BuffersCrossBetweenAllKindsOfMemory) { expect_buffers_cross({device()}); }

TEST_P(Transfers, TangentsFollowAndCotangentsReturnThroughEachKindOfMemory) {
  for (const Memory memory : {Memory::plain, Memory::pinned, Memory::mapped, Memory::unified}) {
    GraphBench plain(3), placed(3);
    const auto expected = plain.linearise(2 * plain.input({5, 1}));
    const Expr there = transfer(placed.input({5, 1}), device(), memory);
    const auto actual = placed.linearise(transfer(2 * there, Device::cpu(), memory));
    EXPECT_EQ(actual.values, expected.values);
    EXPECT_EQ(actual.tangents, expected.tangents);
    EXPECT_EQ(actual.cotangents, expected.cotangents);
  }
}

TEST_P(Transfers, AZeroCotangentDoesNotCross) {
  GraphBench bench;
  const Expr there = transfer(bench.input({2.5, -1.5}, {2, 1}), device());
  const TransferCounts before = transfer_counts();
  const auto linear = bench.linearise(floor(there));
  const TransferCounts crossed = transfer_counts() - before;
  EXPECT_THAT(linear.values, ElementsAre(2, -2));
  EXPECT_THAT(linear.cotangents, ElementsAre(0, 0));
  EXPECT_THAT(crossed.to_gpu, FieldsAre(GraphBench::calls, GraphBench::calls * 16));
  EXPECT_THAT(crossed.to_host, FieldsAre(GraphBench::calls, GraphBench::calls * 16));
}

TEST_P(Transfers, ABroadcastCotangentCrossesAsOneNumber) {
  constexpr int size = 1000;
  GraphBench bench;
  const Expr x = bench.input({size, 1}), y = sum(transfer(square(transfer(x, device())), Device::cpu()));
  const TransferCounts before = transfer_counts();
  const auto linear = bench.linearise(y);
  // The value, its tangent, and the one number.
  EXPECT_EQ((transfer_counts() - before).to_gpu.bytes, GraphBench::calls * (2 * size + 1) * sizeof(double));
  EXPECT_LT(scaled_distance(linear.tangents, bench.differences(y)), 1e-7);
  EXPECT_LT(linear.adjoint_defect, 1e-12);
}

TEST_P(Transfers, ParametersMoveInOneCall) {
  const Parameters here = model_with_network({}).parameters(), there = transfer(here, device());
  EXPECT_THAT(there.blocks(), Each(Field(&Block::device, device())));
  EXPECT_EQ(there["rate"], -0.25);
  const Parameters back = transfer(there, Device::cpu());
  EXPECT_EQ(back.blocks(), here.blocks());
  EXPECT_EQ(back.values(), here.values());
}

TEST_P(Transfers, AModelMovesInOneCallAndLeavesTheOriginal) {
  const Model here = model_with_network({}), there = transfer(here, device());
  const Solution expected = solve(here, {1.0}, {.fixed_step = 0.5, .compile = false}),
                 actual = solve(there, {1.0}, {.fixed_step = 0.5, .compile = false});
  EXPECT_THAT(actual.choices().devices, testing::Contains(device()));
  EXPECT_THAT(expected.choices().devices, Each(Device::cpu()));
  EXPECT_LT(scaled_distance(actual.states(), expected.states()), 1e-14);
  EXPECT_EQ(printed(transfer(there, Device::cpu())), printed(here));
}

INSTANTIATE_TEST_SUITE_P(On, Transfers, testing::Values(Target::simulated, Target::cuda), EachTarget::label);

/// The parameter is the GPU that the caller has made current.
class SimulatedPair : public testing::TestWithParam<int> {
 protected:
  void SetUp() override { gpus.select(GetParam()); }
  void TearDown() override {
    EXPECT_EQ(gpus.current(), GetParam()) << "the caller's device was not restored";
  }

  SimulatedGpus gpus;
  const Device first = Device::cuda(0), second = Device::cuda(1);
};

TEST_P(SimulatedPair, BuffersCrossBetweenGpus) { expect_buffers_cross({first, second}); }

TEST_P(SimulatedPair, ValuesAndDerivativesCrossBetweenGpusDirectly) {
  GraphBench bench;
  const Expr y = sin(transfer(exp(transfer(bench.input({0.5}, {}), first)), second));
  const TransferCounts before = transfer_counts();
  const auto linear = bench.linearise(y);
  EXPECT_EQ((transfer_counts() - before).between_gpus.calls, 3 * GraphBench::calls);
  EXPECT_NEAR(linear.values[0], std::sin(std::exp(0.5)), 1e-15);
  EXPECT_LT(scaled_distance(linear.tangents, bench.differences(y)), 1e-7);
  EXPECT_LT(linear.adjoint_defect, 1e-15);
}

TEST_P(SimulatedPair, TheCallersDeviceIsRestoredAfterAnException) {
  const Device other = Device::cuda(1 - GetParam());
  gpus.limit_memory(0);
  EXPECT_THROW(transfer(Buffer(8), other), OutOfMemory);
  EXPECT_EQ(gpus.current(), GetParam());
  EXPECT_THROW(
      {
        const detail::OnDevice scope(other);
        EXPECT_EQ(gpus.current(), other.index());
        transfer(Buffer(8), Device::cuda(2));
      },
      Error);
}

TEST_P(SimulatedPair, ModelsAndParametersPrintWhereverTheyAre) {
  const Model model = model_with_network(first);
  Parameters parameters = model.parameters();
  parameters.set("net", std::vector<double>{1, 2, 3, 4, 5, 6, 7});
  EXPECT_EQ(printed(parameters), "rate = -0.25\nnet = 1, 2, 3, 4, ...  (7 double on cuda:0)\n");
  EXPECT_EQ(printed(transfer(parameters, second)),
            "rate = -0.25  (1 double on cuda:1)\nnet = 1, 2, 3, 4, ...  (7 double on cuda:1)\n");
  EXPECT_EQ(printed(transfer(model, second)),
            "state x: 1 x 1\nparameter rate: 1 double on cpu\nnetwork net: 7 double on cuda:1\n");
}

TEST_P(SimulatedPair, ANetworkOnEachGpuTrainsAsOnTheCpu) {
  Model model;
  const Expr x = model.state("x", 0.5);
  const Network inner = model.network("inner", mlp({1, 4, 2}), first),
                outer = model.network("outer", mlp({2, 4, 1}), second);
  model.derivative(x, outer(inner(x)));
  const auto trained = [&](const Model& placed) {
    Objective objective(placed, {1.0}, square(x - 2), {.fixed_step = 0.5, .compile = false});
    return train(objective, Adam{.rate = 0.01}, {.iterations = 3}).parameters.values();
  };
  EXPECT_LT(scaled_distance(trained(model), trained(transfer(model, Device::cpu()))), 1e-12);
}

INSTANTIATE_TEST_SUITE_P(Current, SimulatedPair, testing::Values(0, 1));

}  // namespace
}  // namespace costate::test
