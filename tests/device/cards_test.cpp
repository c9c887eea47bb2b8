// GPUs other than the one that the library was tuned on, simulated with their limits.
#include <gmock/gmock.h>

#include "src/backend/cuda/load.hpp"
#include "src/device/driver.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using testing::HasSubstr;

struct Learned {
  Learned(const std::vector<int>& widths, Device device, Precision precision = Precision::f64,
          Memory memory = Memory::mapped) {
    model.derivative(
        u,
        model.network("f", mlp(widths, Activation::tanh, {.precision = precision}), device, memory)(u) - u);
  }

  Evaluation gradient(std::size_t members, const Options& options) const {
    Objective objective(model, Batch(members, {0.5}).set(u, linspace(-1, 1, 2 * members)), sum(square(u)),
                        options);
    return objective.evaluate(objective.model().parameters());
  }

  Model model;
  Expr u = model.state("u", std::vector{1.0, 0.5});
};

const Options interpreted{.sensitivity = Sensitivity::discrete, .compile = false};

Options on(Device device) {
  return {.sensitivity = Sensitivity::discrete, .ensemble = {.devices = {device}}};
}

TEST(Cards, EachGetsCodeThatItCanRun) {
  const std::vector known{70, 75, 80, 86, 89, 90, 100, 120};
  for (const auto& [card, target] :
       {std::pair(75, "sm_75"), {89, "sm_89"}, {103, "compute_100"}, {150, "compute_120"}})
    EXPECT_EQ(detail::code_target(card, known).name(), target);
  EXPECT_TRUE(refuses([&] { detail::code_target(70, known); }, {"7.0", "7.5"}));
  EXPECT_TRUE(refuses([] { detail::code_target(75, std::vector{80, 90}); }, {"7.5", "8.0"}));
}

TEST(Cards, OneThatIsTooOldIsNeitherListedNorChosen) {
  const auto chosen = [](std::vector<detail::Limits> cards) {
    const SimulatedGpus gpus(std::move(cards));
    return Learned({2, 1024, 1024, 2}, Device::automatic()).gradient(1, {.fixed_step = 1}).choices();
  };
  EXPECT_THAT(chosen({cards::v100}).reason, HasSubstr("on cpu, because cuda:0 is not usable"));
  EXPECT_EQ(chosen({cards::v100, cards::rtx_4090}).devices.back(), Device::cuda(1));
  EXPECT_EQ(chosen({cards::v100, cards::rtx_4090, cards::t4}).devices.back(), Device::cuda(2));

  const SimulatedGpus gpus({cards::v100, cards::t4});
  EXPECT_THAT(devices(),
              testing::ElementsAre(testing::_, testing::Field(&DeviceInfo::device, Device::cuda(1))));
  EXPECT_TRUE(refuses(
      [] {
        Learned({2, 4, 2}, Device::cuda(0)).gradient(1, {});
      },
      {"cuda:0 is not usable", "7.0"}));
}

TEST(Cards, AnEnsembleThatLacksSharedMemoryIsSolvedStageByStage) {
  const Learned learned({2, 128, 2}, Device::cpu());
  const SimulatedGpus gpus({cards::t4});
  const Evaluation result = learned.gradient(3, on(Device::cuda()));
  EXPECT_THAT(result.choices().note, HasSubstr("shared memory"));
  EXPECT_TRUE(
      agree(result.by_parameters().values(), learned.gradient(3, interpreted).by_parameters().values()));
}

TEST(Cards, UnderAWatchdogAnEnsembleRunsInShortLaunches) {
  Model model;
  const Expr u = model.state("u", 1);
  model.derivative(u, -u);
  const SimulatedGpus gpus({cards::rtx_4090, cards::unknown});
  const Batch batch(100'000, {1});
  const Solution watched = solve(model, batch, on(Device::cuda(0))),
                 free = solve(model, batch, on(Device::cuda(1)));
  EXPECT_EQ(watched.choices().chunks, 4);
  EXPECT_EQ(free.choices().chunks, 1);
  EXPECT_TRUE(agree(watched.states(), free.states(), 0));
}

TEST(Cards, NetworksRunWithinTheLimitsOfEach) {
  for (const detail::Limits& card : {cards::t4, cards::rtx_4090, cards::unknown}) {
    const SimulatedGpus gpus(std::vector{card});
    for (const auto& [width, members] : {std::pair(16, 1), {256, 1}, {128, 256}}) {
      for (const Precision precision : {Precision::f32, Precision::f64}) {
        const Options options{.sensitivity = Sensitivity::discrete,
                              .fixed_step = 0.5,
                              .compile = false,
                              .resident = members == 1};
        const auto gradient = [&, width = width, members = members](Device device) {
          const Memory memory = width == 16 ? Memory::unified : Memory::mapped;
          return Learned({2, width, width, 2}, device, precision, memory)
              .gradient(members, options)
              .by_parameters()
              .values();
        };
        EXPECT_TRUE(agree(gradient(Device::cuda()), gradient(Device::cpu()), 1e-4))
            << card.architecture << ' ' << width;
      }
    }
  }
}

using LaterCards = EachTarget;

TEST_P(LaterCards, CanLoadPtx) {
  const detail::OnDevice driver(device());
  const std::string ptx =
      detail::compile_for_gpu(R"(extern "C" __global__ void five(double* x) { *x = 5; })", {75, true});
  Buffer result(1, Precision::f64, device());
  const std::array address{result.data()};
  const std::unique_ptr<detail::Queue> queue = driver->open_queue();
  queue->launch({driver->load(ptx, "five"), {}}, {}, std::as_bytes(std::span(address)));
  queue->wait();
  EXPECT_EQ(result.values()[0], 5);
}

INSTANTIATE_TEST_SUITE_P(On, LaterCards, testing::Values(Target::cuda), EachTarget::label);

}  // namespace
}  // namespace costate::test
