// Training that is broken off and resumed.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "src/base/files.hpp"
#include "src/base/safetensors.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

namespace fs = std::filesystem;

/// A run with every kind of stage, and all that has a state of its own.
class Resuming : public OnTarget {
 protected:
  Resuming() { fs::create_directories(folder); }
  ~Resuming() override { fs::remove_all(folder); }

  /// Builds all anew, as another process would.
  Fit run(TrainOptions options = {}, double forcing = 0.1) const {
    Model model;
    const Expr k = model.parameter("k", 0.3), x0 = model.parameter("x0", 1);
    const Expr x = model.state("x", x0), seen = model.data("seen");
    const Network net = model.network(
        "net", {{1}, {Dense{4}, Activation::tanh, Dropout{0.2}, Dense{1}}, {.precision = precision}},
        device());
    model.derivative(x, -k * x + forcing * net(x));
    const auto batch = [&](std::size_t members) {
      return Batch(members, linspace(0.5, 3, 6))
          .set(x0, {1.0})
          .set(seen, linspace(2, last_datum, 6 * members));
    };
    Objective objective(model, batch(5),
                        {.observed = square(x - seen), .penalty = 0.1 * net.squared_weights()},
                        {.rtol = 1e-5, .atol = 1e-5, .compile = false});
    options.bounds = {{"k", 0.05, 2, true}};
    options.batch_size = 2;
    options.validation = batch(1);
    return train(objective, stages, options);
  }

  TrainOptions saving(double seconds = 0) const { return {.checkpoint = {path, seconds}}; }

  static void expect_same(const Fit& fit, const Fit& unbroken) {
    EXPECT_EQ(fit.parameters.values(), unbroken.parameters.values());
    EXPECT_EQ(fit.history, unbroken.history);
    EXPECT_EQ(fit.validation_history, unbroken.validation_history);
    EXPECT_EQ(fit.standard_errors, unbroken.standard_errors);
    EXPECT_EQ(std::tuple(fit.stage_loss, fit.loss, fit.stop, fit.failed_solves),
              std::tuple(unbroken.stage_loss, unbroken.loss, unbroken.stop, unbroken.failed_solves));
  }

  const fs::path folder = testing::TempDir() + "costate-resuming-" + std::to_string(getpid());
  const std::string path = folder / "run.safetensors";
  Precision precision = Precision::f64;
  double last_datum = 0.2;
  std::vector<Stage> stages{{Adam{.rate = 0.05, .weight_decay = 0.01, .schedule = cosine_decay()}, 7, 2.0},
                            {.optimiser = Lbfgs{.history = 3}, .iterations = 5, .shooting = {3, {1, 10}}},
                            {LevenbergMarquardt{}, 4}};
};

class ResumingOn : public Resuming, public testing::WithParamInterface<Target> {
  void SetUp() override { use(GetParam()); }
};

TEST_P(ResumingOn, AfterEveryIterationEndsWhereAnUnbrokenRunDoes) {
  if (GetParam() != Target::cpu) precision = Precision::f32;
  const Fit unbroken = run();
  ASSERT_EQ(unbroken.history.size(), 8 + 6 + 6 + 5);
  TrainOptions options = saving(60);
  options.callback = [](const Progress&) { return false; };
  for (std::size_t done = 1; done <= unbroken.history.size(); ++done)
    ASSERT_EQ(run(options).history.size(), done);
  expect_same(run(options), unbroken);
}

INSTANTIATE_TEST_SUITE_P(On, ResumingOn, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST_F(Resuming, AfterKillsAtAnyMomentEndsWhereAnUnbrokenRunDoes) {
  stages[0].iterations = 60;
  const Fit unbroken = run();
  int kills = 0;
  for (int status = 1, microseconds = 500; status != 0; microseconds += 137 + microseconds / 16, ++kills) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      try {
        _exit(run(saving()).ok() ? 0 : 1);
      } catch (const Error&) {
        _exit(2);
      }
    }
    usleep(microseconds);
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    ASSERT_TRUE(status == 0 || WTERMSIG(status) == SIGKILL) << status;
  }
  RecordProperty("kills", kills);
  expect_same(run(saving()), unbroken);
}

TEST_F(Resuming, CtrlCIsCaughtOnlyIfAskedForAndSaves) {
  const auto handler = [] {
    struct sigaction action {};
    sigaction(SIGINT, nullptr, &action);
    return action.sa_handler;
  };
  const auto before = handler();
  const Fit unbroken = run({.callback = [&](const Progress&) { return handler() == before; }});
  EXPECT_EQ(unbroken.stop, StopReason::iterations);

  TrainOptions options{.checkpoint = {.path = path, .on_interrupt = true}};
  options.callback = [](const Progress& progress) {
    return progress.stage != 1 || progress.iteration != 2 || std::raise(SIGINT) == 0;
  };
  const Fit broken = run(options);
  EXPECT_EQ(broken.stop, StopReason::interrupted);
  EXPECT_FALSE(broken.ok());
  EXPECT_EQ(handler(), before);
  EXPECT_EQ(detail::read_tensors(path).tensors.at("history").values, broken.history);
  options.callback = {};
  expect_same(run(options), unbroken);
}

TEST_F(Resuming, TheLastStageCanBeGivenMoreIterations) {
  run(saving(60));
  stages.back().iterations = 500;
  const Fit unbroken = run();
  EXPECT_EQ(unbroken.stop, StopReason::converged);
  expect_same(run(saving(60)), unbroken);
  expect_same(run(saving(60)), unbroken);
}

TEST_F(Resuming, AnotherRunsFileIsRefusedAndLeftAlone) {
  run(saving(60));
  const std::optional<std::string> bytes = detail::read_file(path);
  EXPECT_TRUE(refuses([&] { run(saving(), 1); }, {path, "the model or the loss has changed"}));
  EXPECT_TRUE(refuses([&] { run({.seed = 2, .checkpoint = {path}}); }, {"its seed", "\"1\"", "\"2\""}));
  stages[0].horizon = 1;
  EXPECT_TRUE(refuses([&] { run(saving()); }, {"its stages", "horizon=2", "horizon=1"}));
  last_datum = 0.3;
  EXPECT_TRUE(refuses([&] { run(saving()); }, {"its data"}));
  EXPECT_EQ(detail::read_file(path), bytes);
}

TEST_F(Resuming, AFileOfAnotherGapPenaltyIsRefused) {
  stages = {{.optimiser = Adam{}, .iterations = 1, .shooting = {.points = 2, .gap_weights = {1}}}};
  run(saving());
  stages[0].shooting.gap_weights = {1.0001};
  EXPECT_TRUE(refuses([&] { run(saving()); }, {"its stages", "gap_weight=1.0001"}));
  stages[0].shooting = {.points = 2, .gap_weights = {1}, .scales = 1.0001};
  EXPECT_TRUE(refuses([&] { run(saving()); }, {"its stages", "scales="}));
}

TEST_F(Resuming, ADamagedOrLaterFileIsRefused) {
  run(saving(60));
  const detail::TensorFile whole = detail::read_tensors(path);
  const auto refused = [&](const auto& change, std::initializer_list<std::string_view> words) {
    detail::TensorFile file = whole;
    change(file);
    detail::write_tensors(path, file);
    return refuses([&] { run(saving()); }, words);
  };
  EXPECT_EQ(whole.metadata.at("costate_checkpoint"), "1");
  EXPECT_TRUE(
      refused([](auto& file) { file.metadata["costate_checkpoint"] = std::to_string(2); }, {"version 2"}));
  EXPECT_TRUE(refused([](auto& file) { file.metadata.clear(); }, {"not a training checkpoint"}));
  EXPECT_TRUE(refused([](auto& file) { file.tensors["best"].values[0] *= -1; }, {"damaged"}));
  fs::resize_file(path, fs::file_size(path) - 1);
  EXPECT_TRUE(refuses([&] { run(saving()); }, {path}));
  EXPECT_TRUE(refuses([&] { run({.checkpoint = {folder / "none" / "run"}}); }, {"cannot write"}));
}

}  // namespace
}  // namespace costate::test
