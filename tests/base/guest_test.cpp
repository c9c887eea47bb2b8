// The library inside a program that has its own habits: temporaries, threads, forks and floating-point traps.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <cmath>
#include <future>
#include <latch>
#include <thread>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using testing::ElementsAre;

/// u = exp(-k t), with k = 1.
struct Decay {
  Decay() { model.derivative(u, -k * u); }

  Model model;
  Expr k = model.parameter("k", 1), u = model.state("u", 1);
};

const Options interpreted{.compile = false};

TEST(Temporaries, WhatTheyGiveOutlivesThem) {
  const Decay decay;
  Objective objective(decay.model, {1}, decay.u, interpreted);
  const auto& parameters = decay.model.parameters().set("k", 2);
  const auto& gradient = objective.evaluate(parameters).by_parameters();
  const auto& choices = objective.evaluate(parameters).choices();
  const auto& batch = Batch{1, 2}.start(1).set(decay.u, {3});
  const auto states = solve(decay.model, batch).states(), times = solve(decay.model, batch).times();
  const auto& buffer = solve(decay.model, batch).buffer();
  const auto& heading = Table::parse("a long heading for the time,y\n1,2").heading(0);
  const auto cell = Table::parse("t,name\n1,a name that is not short").text(0, 1);
  const auto& symbols = ModelFile::parse("param rate = 1").symbols();
  const auto& model = Objective(decay.model, {1}, decay.u, interpreted).model();

  // These take the memory that the temporaries gave back.
  const Evaluation next = objective.evaluate(decay.model.parameters());
  const Solution other = solve(decay.model, {7, 8});
  EXPECT_TRUE(agree({gradient["k"], next.by_parameters()["k"]}, {-std::exp(-2), -std::exp(-1)}, 1e-5));
  EXPECT_TRUE(agree(states, {3, 3 * std::exp(-1)}, 1e-5));
  EXPECT_TRUE(agree(buffer.values(), states, 0));
  EXPECT_THAT(times, ElementsAre(1, 2));
  EXPECT_EQ(choices.devices.size(), 1);
  EXPECT_EQ(heading.text, "a long heading for the time");
  EXPECT_EQ(cell, "a name that is not short");
  EXPECT_EQ(symbols.at(0).name, "rate");
  EXPECT_EQ(model.parameters().size(), 1);
}

template <class Array>
constexpr bool gives_address = requires {
  std::declval<Array>().data();
};
static_assert(gives_address<Buffer&> && gives_address<const Buffer&> && !gives_address<Buffer>);

TEST(Batches, MayHaveNoTimeButTheEnd) {
  const Decay decay;
  for (const Batch& batch : {Batch({}).until(2), Batch(3, {}).until(2)}) {
    EXPECT_TRUE(agree(solve(decay.model, batch).states(0), std::exp(-2), 1e-5));
    const Evaluation result =
        Objective(decay.model, batch, Loss{.final = decay.u}, interpreted).evaluate(decay.model.parameters());
    EXPECT_TRUE(
        agree(result.by_parameters()["k"], -2.0 * static_cast<double>(batch.members()) * std::exp(-2), 1e-5));
  }
  EXPECT_TRUE(refuses([&] { solve(decay.model, Batch({})); }, {"no times", "until"}));
}

/// A model whose right-hand side calls `meanwhile`, once.
class Interrupted : public testing::Test {
 protected:
  Interrupted() {
    const External same{
        .name = "same", .inputs = 1, .outputs = 1, .value = [this](External::In x, External::Out y) {
          if (meanwhile) std::exchange(meanwhile, {})();
          y[0] = x[0];
          return true;
        }};
    model.derivative(u, -k * same(u));
  }

  /// The call is refused on another thread and on its own while it runs, and is none the worse for that.
  void check(const std::function<double()>& call, double expected) {
    int refusals = 0;
    meanwhile = [&] {
      refusals += std::async(
                      std::launch::async,
                      [&] {
                        return static_cast<bool>(refuses(call, {"another thread"}));
                      }).get()
                      ? 1
                      : 0;
      refusals += refuses(call, {"its own calls"}) ? 1 : 0;
    };
    EXPECT_NEAR(call(), expected, 1e-5);
    EXPECT_EQ(refusals, 2);
    EXPECT_NEAR(std::async(std::launch::async, call).get(), expected, 1e-5);
  }

  std::function<void()> meanwhile;
  Model model;
  Expr k = model.parameter("k", 1), u = model.state("u", 1);
  Parameters parameters = model.parameters();
};

TEST_F(Interrupted, AnObjectTakesOneCallAtATime) {
  Solver solver(model);
  check([&] { return solver.solve(parameters, {1}).states()[0]; }, std::exp(-1));
  Objective objective(model, {1}, u);
  check([&] { return objective.evaluate(parameters).loss(); }, std::exp(-1));
  check([&] { return train(objective, Adam{}, {.iterations = 0}).loss; }, std::exp(-1));
  const auto in_place = [](const auto& call) {
    return [call] {
      std::array state{1.0};
      call(state);
      return state[0];
    };
  };
  Function function(model);
  check(in_place([&](auto& state) { function(0, std::array{2.0}, state); }), -2);
  CellSolver cells(model);
  check(in_place([&](auto& state) { cells.advance(parameters, 0, 1, {state}); }), std::exp(-1));
  TimeStepper stepper(model);
  check(in_place([&](auto& state) { stepper.advance(parameters, stepper.time() + 1, state); }), std::exp(-1));
}

TEST_F(Interrupted, ACallbackOfTrainingMayUseItsObjective) {
  Objective objective(model, {1}, u);
  const auto callback = [&](const Progress& now) {
    EXPECT_NEAR(objective.value(now.parameters).loss(), now.loss, 1e-5);
    return std::async(
               std::launch::async,
               [&] {
                 return static_cast<bool>(refuses([&] { objective.value(parameters); }, {"another thread"}));
               })
        .get();
  };
  EXPECT_EQ(train(objective, Adam{}, {.iterations = 2, .callback = callback}).stop, StopReason::iterations);
}

/// Whether the body returns true in a forked child. One that hangs is ended.
bool holds_in_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, AChildStartsThreadsOfItsOwn) {
  const Decay decay;
  std::optional<Objective> objective(std::in_place, decay.model, Batch(4, {1}), decay.u,
                                     Options{.compile = false, .threads = 2});
  const auto loss = [&] { return objective->evaluate(decay.model.parameters()).loss(); };
  const double before = loss();
  EXPECT_TRUE(
      holds_in_child([&] { return loss() == before && holds_in_child([&] { return loss() == before; }); }));
  EXPECT_TRUE(holds_in_child([&] {
    objective.reset();
    return true;
  }));
  EXPECT_EQ(loss(), before);
}

TEST(Fork, AChildFindsNoLockHeld) {
  std::latch started(1);
  const std::jthread busy([&](const std::stop_token& stop) {
    started.count_down();
    while (!stop.stop_requested()) memory_use(Device::cpu());
  });
  started.wait();
  for (int i = 0; i < 30; ++i)
    ASSERT_TRUE(holds_in_child([] { return memory_use(Device::cpu()).live < SIZE_MAX; }));
}

using ForkOn = EachTarget;

TEST_P(ForkOn, AChildIsToldThatTheGpuIsItsParents) {
  Model model;
  const Expr u = model.state("u", 1);
  model.derivative(u, model.network("f", mlp({1, 4, 1}), device())(u));
  std::optional<Objective> objective(std::in_place, model, Batch{1}, u);
  const Parameters parameters = model.parameters();
  const double before = objective->evaluate(parameters).loss();
  EXPECT_TRUE(holds_in_child([&] {
    const bool is_told = refuses([&] { objective->evaluate(parameters); }, {"forked"});
    objective.reset();
    return is_told && devices().size() == 1 && solve(Decay().model, {1}).ok();
  }));
  EXPECT_EQ(objective->evaluate(parameters).loss(), before);
}

INSTANTIATE_TEST_SUITE_P(On, ForkOn, testing::Values(Target::cuda), EachTarget::label);

TEST(FloatingPoint, TheProgramsTrapsAndRoundingAreLeftAloneAndUnused) {
  // The first trial step takes the root of a negative number. The solution is u = 2 - (1 - t/2)^2.
  const auto run = [](Method method, bool compile) {
    Model model;
    const Expr k = model.parameter("k", 1), u = model.state("u", 1), seen = model.data("seen");
    model.derivative(u, k * exp(0.5 * log(2 - u)));
    const Options options{.method = method, .first_step = 1.9, .compile = compile};
    Objective objective(model, Batch{1, 1.9}.set(seen, {NAN, 1.99}), squared_error(u, seen), options);
    const Fit fit = train(objective, Lbfgs{}, {.iterations = 3});
    std::array state{1.0};
    TimeStepper(model, 0, options).advance(model.parameters(), 1.9, state);
    const Solution failed = solve(model, Batch(2, {1}).set(u, {1, 3}), options);
    const double mean = MemberStatistics(failed, {.levels = {0.5}, .skip_failed = true}).mean(u)[0];
    Plot("", "", "").line("", {0, 1}, {NAN, 1}).svg();
    return std::array{state[0], mean, fit.loss, static_cast<double>(failed.report().size())};
  };
  for (const auto& [method, compile] :
       {std::pair(Method::tsit5, true), {Method::esdirk, false}, {Method::bdf, false}}) {
    const std::array expected = run(method, compile);
    EXPECT_TRUE(agree({expected[0], expected[1]}, {1.9975, 1.75}, 1e-4));
    constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;
    EXPECT_TRUE(holds_in_child([&, method = method, compile = compile] {
      std::feclearexcept(FE_ALL_EXCEPT);
      feenableexcept(traps);
      std::fesetround(FE_UPWARD);
      return run(method, compile) == expected && fegetexcept() == traps && std::fegetround() == FE_UPWARD;
    }));
    std::feclearexcept(FE_ALL_EXCEPT);
    run(method, compile);
    EXPECT_EQ(std::fetestexcept(traps), 0);
  }
}

}  // namespace
}  // namespace costate::test
