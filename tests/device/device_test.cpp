// Devices, buffers and the memory pool.
#include <gmock/gmock.h>

#include <sstream>

#include "src/device/driver.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(DeviceNames, AreParsedAndPrinted) {
  EXPECT_TRUE(Device::parse("cpu").is_cpu());
  EXPECT_EQ(Device::parse("cuda").index(), 0);
  EXPECT_EQ(Device::parse("cuda:12").index(), 12);
  std::ostringstream text;
  text << Device::cpu() << ' ' << Device::cuda(1);
  EXPECT_EQ(text.str(), "cpu cuda:1");
}

TEST(DeviceNames, ThatAreMalformedAreQuotedBack) {
  for (const std::string text : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda: 1", "cuda:99999999999"}) {
    EXPECT_THAT([&] { Device::parse(text); },
                ThrowsMessage<Error>(HasSubstr("'" + text + "' is not a device")));
  }
}

class DeviceMemory : public EachTarget {};

TEST_P(DeviceMemory, IsListedWithTheDevicesName) {
  const DeviceInfo info = devices().at(device().index() + 1);
  EXPECT_EQ(info.device, device());
  EXPECT_FALSE(info.name.empty());
  EXPECT_GT(info.memory_bytes, std::size_t{1} << 20);
}

TEST_P(DeviceMemory, BuffersHoldTheirPrecisionAndCopyDeeply) {
  const std::vector values{0.1, -2.0};
  Buffer single(values, Precision::f32, device());
  EXPECT_EQ(single.bytes(), 8);
  const Buffer copy = single;
  EXPECT_NE(copy.data(), single.data());
  EXPECT_EQ(copy.device(), device());
  single = Buffer(values, Precision::f64, device());
  EXPECT_EQ(single.values(), values);
  EXPECT_THAT(copy.values(), ElementsAre(0.1F, -2));
  EXPECT_TRUE(transfer(Buffer(), device()).values().empty());
}

TEST_P(DeviceMemory, ThePoolReusesBlocksAndCountsThem) {
  release_cached_memory();
  const MemoryUse before = memory_use(device());
  Buffer buffer(std::vector(1024, 1.0), Precision::f64, device());
  const void* address = buffer.data();
  EXPECT_EQ(memory_use(device()).live, before.live + 8192);
  buffer = {};
  EXPECT_EQ(memory_use(device()).live, before.live);
  EXPECT_EQ(memory_use(device()).cached, 8192);

  buffer = Buffer(1000, Precision::f64, device());
  EXPECT_EQ(buffer.data(), address);
  EXPECT_EQ(buffer.values(), std::vector(1000, 0.0));
  EXPECT_EQ(memory_use(device()).allocations, before.allocations + 1);
  buffer = {};
  release_cached_memory();
  EXPECT_EQ(memory_use(device()).cached, 0);
}

INSTANTIATE_TEST_SUITE_P(On, DeviceMemory, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

class FullDevice : public EachTarget {};

TEST_P(FullDevice, SaysSoAndStaysUsable) {
  const Buffer earlier(std::vector{1.0, 2.0}, Precision::f64, device());
  const std::size_t live = memory_use(device()).live,
                    entries = devices().at(device().index() + 1).memory_bytes;
  EXPECT_THAT([&] { detail::uninitialised(entries, Precision::f64, device()); },
              ThrowsMessage<OutOfMemory>(HasSubstr(device().name() + " is out of memory")));
  EXPECT_EQ(memory_use(device()).live, live);

  Model model;
  const Expr x = model.state("x", 0);
  model.derivative(x, square(model.parameter("p", 3, {.device = device()})));
  EXPECT_NEAR(solve(model, {2.0}).states()[0], 18, 1e-12);
  EXPECT_THAT(Buffer(earlier).values(), ElementsAre(1, 2));
}

INSTANTIATE_TEST_SUITE_P(On, FullDevice, testing::Values(Target::simulated, Target::cuda), EachTarget::label);

TEST(SimulatedMemory, TheCacheIsEmptiedBeforeGivingUp) {
  const SimulatedGpus gpus(1, std::size_t{1} << 20);
  detail::uninitialised(100000, Precision::f64, Device::cuda());
  EXPECT_GT(memory_use(Device::cuda()).cached, 0);
  const Buffer other(70000, Precision::f64, Device::cuda());
  EXPECT_GE(memory_use(Device::cuda()).live, other.bytes());
  EXPECT_EQ(memory_use(Device::cuda()).cached, 0);
}

TEST(SimulatedMemory, ActivationsLeaveRoomForThePullback) {
  SimulatedGpus gpus;
  Model model;
  const Expr x = model.state("x", 0.5);
  model.derivative(x, model.network("net", mlp({1, 64, 64, 1}), Device::cuda(1))(x));
  const Parameters parameters = transfer(model.parameters(), Device::cpu());
  const auto gradient = [&](std::size_t activation_bytes) {
    const Options options{
        .sensitivity = Sensitivity::discrete, .fixed_step = 0.002, .activation_bytes = activation_bytes};
    return Objective(model, Batch(9, {1.0}), square(x), options)
        .evaluate(parameters)
        .by_parameters()
        .values();
  };
  release_cached_memory();
  const std::vector<double> expected = gradient(0);
  const std::size_t needed = memory_use(Device::cuda(1)).live + memory_use(Device::cuda(1)).cached;

  release_cached_memory();
  gpus.limit_memory(needed + needed / 4);
  EXPECT_EQ(gradient(Options().activation_bytes), expected);
}

TEST(SimulatedMemory, AnObjectiveRecoversWhereverItRanOut) {
  SimulatedGpus gpus;
  Model model;
  const Expr x = model.state("x", 0.5);
  model.derivative(x, model.network("net", mlp({1, 64, 64, 1}), Device::cuda(1))(x));
  const Parameters parameters = transfer(model.parameters(), Device::cpu());
  const auto prepare = [&] {
    return Objective(model, Batch(9, {1.0}), square(x),
                     {.sensitivity = Sensitivity::discrete, .fixed_step = 0.5});
  };
  const std::vector<double> expected = prepare().evaluate(parameters).by_parameters().values();

  int failures = 0;
  for (std::size_t limit = 1 << 10; limit < 1 << 22; limit += limit / 8) {
    SCOPED_TRACE(limit);
    Objective objective = prepare();
    release_cached_memory();
    gpus.limit_memory(limit);
    try {
      objective.evaluate(parameters);
    } catch (const OutOfMemory& error) {
      EXPECT_THAT(error.what(), AllOf(HasSubstr("cuda:1 is out of memory"), HasSubstr("smaller batch")));
      ++failures;
    }
    EXPECT_EQ(gpus.current(), 0);
    gpus.limit_memory(std::size_t{1} << 30);
    EXPECT_THAT(objective.evaluate(parameters).by_parameters().values(),
                testing::Pointwise(testing::DoubleNear(1e-13), expected));
  }
  EXPECT_GT(failures, 10);
}

TEST(SimulatedMemoryDeathTest, FaultsOnAnAccessFromTheHostOrTheOtherGpu) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const SimulatedGpus gpus;
  Buffer buffer(std::vector{1.0}, Precision::f64, Device::cuda(1));
  EXPECT_DEATH(*static_cast<volatile double*>(buffer.data()) = 0, "");
  EXPECT_DEATH(detail::OnDevice(Device::cuda(0))->zero(buffer.data(), 8), "");
  detail::OnDevice(Device::cuda(1))->zero(buffer.data(), 8);
  EXPECT_THAT(buffer.values(), ElementsAre(0));
}

}  // namespace
}  // namespace costate::test
