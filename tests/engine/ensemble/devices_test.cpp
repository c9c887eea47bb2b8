// Threads, chunks and GPUs share the members without changing a bit, and data may stay on a device.
#include "tests/support/population.hpp"

namespace costate::test {
namespace {

/// What the pool has taken from the device. It gives nothing back unasked, so this is also the peak.
std::size_t held(Device device) { return memory_use(device).live + memory_use(device).cached; }

/// Enough members for several chunks, the last of them partial.
class Sharing : public Population {
 protected:
  Sharing() {
    options.rtol = 1e-4;
    options.atol = 1e-4;
    options.ensemble.tape_steps = 8;
  }

  Evaluation gradient() const { return evaluate(batch, loss); }
  Solution solution() const { return checked(solve(model, batch, options)); }

  static constexpr std::size_t members = 5 * 4096 + 17;
  const Batch batch = batch_of(draw(members));
};
using Threads = Sharing;
using OneGpu = Sharing;
using TwoGpus = Sharing;
INSTANTIATE_TEST_SUITE_P(Kernel, Sharing, kernels().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Threads, kernels().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, OneGpu, kernels().without(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, TwoGpus, kernels().only(Target::simulated).all(), EachSetting::label);

TEST_P(Sharing, SumsRepeatBitForBit) {
  options.ensemble.precision = Precision::f32;
  const std::vector<double> first = numbers(gradient());
  Objective objective(model, batch, loss, options);
  objective.evaluate(model.parameters().set("damping", 1));
  for (int run = 0; run < 2; ++run)
    EXPECT_TRUE(agree(numbers(objective.evaluate(model.parameters())), first, 0));
}

TEST_P(Threads, DoNotChangeABit) {
  options.ensemble.threads = 1;
  const std::vector<double> serial = numbers(gradient());
  for (const int threads : {2, 3, 7}) {
    options.ensemble.threads = threads;
    const Evaluation result = gradient();
    EXPECT_EQ(result.choices().threads, threads);
    EXPECT_TRUE(agree(numbers(result), serial, 0)) << threads;
  }
}

TEST_P(OneGpu, ChunksStayWithinTheBudgetAndDoNotChangeABit) {
  const auto expect_same_within = [&](std::size_t budget, const auto& run, const auto& read) {
    options.ensemble.max_bytes = 0;
    const std::vector<double> whole = read(run());
    release_cached_memory();
    const std::size_t before = held(device());
    options.ensemble.max_bytes = budget;
    const auto result = run();
    EXPECT_GT(result.choices().chunks, 1);
    EXPECT_LE(held(device()) - before, budget);
    EXPECT_TRUE(agree(read(result), whole, 0));
  };
  expect_same_within(
      2'000'000, [&] { return solution(); }, [](const Solution& result) { return Values(result.states()); });
  expect_same_within(
      options.sensitivity == Sensitivity::discrete ? 16'000'000 : 2'000'000, [&] { return gradient(); },
      [&](const Evaluation& result) { return numbers(result); });
}

TEST_P(OneGpu, BudgetTooSmallForAChunkIsRefused) {
  options.ensemble.max_bytes = 1000;
  EXPECT_TRUE(refuses([&] { gradient(); }, {"4096 members", "Ensemble::max_bytes"}));
}

TEST_P(OneGpu, InputsAndResultsStayOnTheDevice) {
  const auto batch_from = [&](const auto& hold) {
    return Batch(members, {0.5, 1})
        .set(x, hold(linspace(0.5, 1.5, members)))
        .set(stiffness, hold(linspace(2, 4, members)))
        .set(forcing, hold(linspace(-1, 1, members)))
        .set(measured, hold(linspace(3, 4, 2 * members)));
  };
  const Batch on_host = batch_from(std::identity());
  const Batch on_device =
      batch_from([&](const std::vector<double>& values) { return Buffer(values, Precision::f64, device()); });

  const TransferCounts before = transfer_counts();
  const Solution states = checked(solve(model, on_device, options));
  const Evaluation result = evaluate(on_device, loss);
  const Buffer by_stiffness = result.buffer(stiffness);
  EXPECT_TRUE(states.ok() && result.ok());
  EXPECT_EQ(states.buffer().device(), device());
  EXPECT_EQ(by_stiffness.device(), device());
  const TransferCounts crossed = transfer_counts() - before;
  EXPECT_LT(crossed.to_gpu.bytes + crossed.to_host.bytes + crossed.between_gpus.bytes, members);

  const Evaluation expected = evaluate(on_host, loss);
  EXPECT_TRUE(agree(states.buffer().values(), solve(model, on_host, options).states(), 0));
  EXPECT_TRUE(agree(numbers(result), numbers(expected), 0));
  EXPECT_EQ(by_stiffness.values().at(members - 1), expected.of(stiffness, members - 1)[0]);
}

TEST_P(OneGpu, ResultsOutliveTheNextRun) {
  Objective objective(model, batch, loss, options);
  Solver solver(model, options);
  const Parameters at = model.parameters(), elsewhere = model.parameters().set("damping", 1);
  const Evaluation result = objective.evaluate(at);
  const Solution states = solver.solve(at, batch);
  EXPECT_NE(objective.evaluate(elsewhere).loss(), result.loss());
  solver.solve(elsewhere, batch);
  EXPECT_TRUE(agree(numbers(result), numbers(gradient()), 0));
  EXPECT_TRUE(agree(states.states(), solution().states(), 0));
}

TEST_P(TwoGpus, ShareTheMembersAndDoNotChangeABit) {
  const std::vector<double> sums = numbers(gradient());
  const Values states = solution().states();
  options.ensemble.devices = {Device::cuda(0), Device::cuda(1)};
  release_cached_memory();
  const Evaluation result = gradient();
  EXPECT_EQ(result.choices().devices, options.ensemble.devices);
  for (const Device gpu : options.ensemble.devices) EXPECT_GT(held(gpu), members) << gpu;
  EXPECT_TRUE(agree(numbers(result), sums, 0));
  EXPECT_TRUE(agree(solution().states(), states, 0));
  EXPECT_EQ(simulated->current(), 0);
}

}  // namespace
}  // namespace costate::test
