// Options::threads.
#include <cmath>
#include <mutex>
#include <set>
#include <thread>

#include "src/device/pool.hpp"
#include "src/device/thread_pool.hpp"
#include "src/train/distributed/share.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

class SeveralThreads : public EachTarget {
 protected:
  void SetUp() override {
    EachTarget::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    model.derivative(u, c - transfer(transfer(k, device()) * transfer(u, device()), Device::cpu()));
  }

  /// The solution of u' = c - k u from u(0) = 1 with c = 2, and its derivatives.
  struct Exact {
    Exact(double k, double t)
        : by_start(std::exp(-k * t)),
          by_c((1 - by_start) / k),
          u(by_start + 2 * by_c),
          by_k(-t * by_start + 2 * (t * by_start - by_c) / k),
          by_end(2 - k * u) {}
    double by_start, by_c, u, by_k, by_end;
  };

  /// Member i ends at t = 1 + i / 8.
  Batch batch_of(const std::vector<double>& rates) const {
    std::vector<std::vector<double>> times(rates.size());
    for (std::size_t i = 0; i < rates.size(); ++i) times[i] = {end_of(i)};
    return Batch::ragged(times).set(k, rates);
  }
  static double end_of(std::size_t member) { return 1 + static_cast<double>(member) / 8; }

  void expect_exact(Objective& objective, const std::vector<double>& rates) const {
    const Evaluation result = objective.evaluate(model.parameters());
    ASSERT_TRUE(result.ok()) << result.failure();
    double loss = 12, by_c = 12;
    for (std::size_t i = 0; i < rates.size(); ++i) {
      const Exact exact(rates[i], end_of(i));
      loss += exact.u, by_c += exact.by_c;
      EXPECT_TRUE(agree({result.of(k, i)[0], result.of(u, i)[0], result.by_end(i)},
                        {exact.by_k, exact.by_start, exact.by_end}, 1e-5))
          << "member " << i;
    }
    EXPECT_TRUE(
        agree({result.loss(), objective.value(model.parameters()).loss(), result.by_parameters()["c"]},
              {loss, loss, by_c}));
    EXPECT_EQ(result.choices().threads, std::min<int>(options.threads, static_cast<int>(rates.size())));
  }

  Model model;
  Expr u = model.state("u", 1), k = model.parameter("k", 1), c = model.parameter("c", 2);
  Loss penalised{.observed = u, .penalty = 3 * square(c)};
  Options options{.rtol = 1e-7, .by_initial = true, .compile = false, .threads = 3};
};

TEST_P(SeveralThreads, GiveEachMemberItsOwnDerivativesAndCountThePenaltyOnce) {
  const std::vector<double> rates{0.5, 1, 1.5, 0.7, 0.2, 1.1, 0.9};
  for (const Sensitivity mode : {Sensitivity::forward, Sensitivity::interpolating, Sensitivity::discrete}) {
    SCOPED_TRACE(name(mode));
    options.sensitivity = mode;
    Objective objective(model, batch_of(rates), penalised, options);
    expect_exact(objective, rates);
    EXPECT_EQ(objective.evaluate(model.parameters()).choices().sensitivity, mode);
  }
}

// At c = 0 the solution is exp(-t), and the penalty and its gradient are zero.
TEST_P(SeveralThreads, TakeThePenaltyAtEachCallsParameters) {
  Objective objective(model, batch_of({1, 1}), penalised, options);
  const Evaluation at_zero = objective.evaluate(model.parameters().set("c", 0));
  EXPECT_TRUE(agree(at_zero.loss(), std::exp(-end_of(0)) + std::exp(-end_of(1))));
  expect_exact(objective, {1, 1});
}

TEST_P(SeveralThreads, FollowABatchOfAnySize) {
  Objective objective(model, batch_of({1, 1, 1}), penalised, options);
  for (const std::vector<double>& rates :
       {std::vector{0.3, 0.6, 0.9}, {0.5, 1, 1.5}, {0.4, 0.8}, {0.6}, {0.1, 0.2, 0.3, 0.4}}) {
    objective.set_batch(batch_of(rates));
    expect_exact(objective, rates);
  }
  objective.set_batch(Batch(4, {1}));
  EXPECT_TRUE(agree(objective.evaluate(model.parameters()).by_parameters()["k"], 4 * Exact(1, 1).by_k, 1e-5));
}

// The middle thread has only members that fail, and the last has one.
TEST_P(SeveralThreads, NameAFailedMemberByItsPlaceInTheWholeBatch) {
  const Expr floor = model.constant("floor", 0);
  const Loss loss{.observed = u + 0.5 * log(1 - floor), .penalty = penalised.penalty};
  const Batch in_the_loss = Batch(6, {1}).set(floor, {0, 0, 2, 2, 0, 2}),
              in_the_solve = Batch(6, {1}).set(k, {1, 1, -1e4, -1e4, 1, -1e4});
  options.max_steps = 30;
  for (const Batch& batch : {in_the_loss, in_the_solve}) {
    options.skip_failed = false;
    const Evaluation failed = Objective(model, batch, loss, options).evaluate(model.parameters());
    EXPECT_TRUE(refuses([&] { failed.by_parameters(); }, {"3 of 6 members failed; for member 2"}));
    EXPECT_EQ(failed.loss(), HUGE_VAL);

    options.skip_failed = true;
    Objective objective(model, batch, loss, options);
    const Evaluation rest = objective.evaluate(model.parameters());
    const Exact exact(1, 1);
    EXPECT_TRUE(agree({rest.loss(), objective.value(model.parameters()).loss(), rest.by_parameters()["c"]},
                      {12 + 3 * exact.u, 12 + 3 * exact.u, 12 + 3 * exact.by_c}));
    EXPECT_TRUE(agree({rest.of(u, 4)[0], rest.by_end(4)}, {exact.by_start, exact.by_end}, 1e-5));
    EXPECT_TRUE(refuses([&] { rest.of(u, 3); }, {"member 3"}));
  }
}

TEST_P(SeveralThreads, RefuseAGradientThatIsNotFiniteInOnePart) {
  const Expr shift = model.constant("shift", 0);
  Objective objective(model, Batch(3, {1}).set(shift, {0, 2, 0}), u + sqrt(c - shift), options);
  EXPECT_TRUE(refuses([&] { objective.evaluate(model.parameters()).by_parameters(); }, {"in the gradient"}));
}

TEST_P(SeveralThreads, CountTheirTransfersAsTheCallers) {
  const auto calls = [&](int threads) {
    Objective objective(model, Batch(3, {1}), u, {.fixed_step = 0.5, .compile = false, .threads = threads});
    objective.value(model.parameters());
    const TransferCounts before = transfer_counts();
    objective.value(model.parameters());
    return (transfer_counts() - before).to_host.calls;
  };
  EXPECT_EQ(calls(1) > 0, !device().is_cpu());
  EXPECT_EQ(calls(3), 3 * calls(1));
}

INSTANTIATE_TEST_SUITE_P(On, SeveralThreads, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

class ThreadsOnTheCpu : public testing::Test {
 protected:
  Model model;
  Expr u = model.state("u", 1), k = model.parameter("k", 1);
};

TEST_F(ThreadsOnTheCpu, EachCallRoutinesAndPassOnWhatTheyThrow) {
  std::mutex mutex;
  std::set<std::thread::id> callers;
  bool throws = true;
  const External same{.name = "same", .value = [&](External::In x, External::Out y) {
                        const std::scoped_lock lock(mutex);
                        callers.insert(std::this_thread::get_id());
                        if (throws && x[0] > 2) throw std::domain_error("too large");
                        return y[0] = x[0], true;
                      }};
  model.derivative(u, -k * same(u));
  Objective objective(model, Batch(3, {1}).set(u, {1, 1, 3}), u, {.threads = 3});
  EXPECT_THROW(objective.evaluate(model.parameters()), std::domain_error);
  throws = false;
  EXPECT_TRUE(agree(objective.evaluate(model.parameters()).by_parameters()["k"], -5 * std::exp(-1), 1e-5));
  EXPECT_EQ(callers.size(), 3);
}

// Only the last member meets the negative inputs at which the Jacobian is wrong.
TEST_F(ThreadsOnTheCpu, HideNoWrongRoutineFromCheckGradient) {
  const External squared{
      .name = "squared",
      .value = [](External::In x, External::Out y) { return y[0] = x[0] * x[0], true; },
      .jacobian = [](External::In x, External::Out dy) { return dy[0] = 2 * std::abs(x[0]), true; }};
  model.derivative(u, -0.1 * k * squared(u));
  Objective objective(model, Batch(3, {2}).set(u, {1, 1, -1}), u, {.threads = 3});
  EXPECT_TRUE(
      mentions(check_gradient(objective, model.parameters()).report(), {"the jacobian", "'squared'"}));
}

TEST_F(ThreadsOnTheCpu, RefuseEventDataThatOneThreadRefuses) {
  const Expr dose = model.data("dose");
  const Event given = model.at({5}, {{u, u + dose}});
  model.derivative(u, -k * u);
  const Batch unset(3, {1}), too_few = Batch(3, {1}).schedule(given, {{0.1}, {0.2}, {0.3}}).set(dose, {1});
  for (const int threads : {1, 2}) {
    const auto value = [&](const Batch& batch) {
      Objective(model, batch, u, {.compile = false, .threads = threads}).value(model.parameters());
    };
    EXPECT_TRUE(refuses([&] { value(unset); }, {"'dose', which the batch does not set"}));
    EXPECT_TRUE(refuses([&] { value(too_few); }, {"'dose' was given 1 values", "3 times"}));
  }
  // Mini-batches and ranks' shares are cut in the same way.
  EXPECT_TRUE(
      refuses([&] { detail::Share({.size = 2}, 3).of(model, too_few); }, {"'dose' was given 1 values"}));
}

// The loss fails at t = 0.1, and the stop is at t = ln 2.
TEST_F(ThreadsOnTheCpu, DoNotTakeAFailuresTimeForThatOfAStop) {
  model.derivative(u, -k * u);
  model.stop_when(falls(u - 0.5));
  for (const int members : {1, 2}) {
    const Options options{.skip_beyond_stop = true, .compile = false, .threads = members};
    const Evaluation result =
        Objective(model, Batch(members, {0.1, 0.2, 1}), log(-u), options).value(model.parameters());
    EXPECT_EQ(result.outputs_beyond_stop(), 0);
    EXPECT_FALSE(mentions(result.report(), {"stopped it at t = 0.1"}));
  }
}

TEST_F(ThreadsOnTheCpu, CountTheirMemoryAsTheCallers) {
  detail::ThreadPool crew(3);
  std::vector<Buffer> held(3);
  const detail::PoolWatch watch;
  crew.run([&](int part) { held[part] = Buffer(1024, Precision::f64, Device::cpu()); });
  EXPECT_EQ(watch.host_peak(), 3 * sizeof(double) * 1024);
}

TEST_F(ThreadsOnTheCpu, ReportAStiffMemberOfAnyPart) {
  model.derivative(u, k * (1 - u) + 1);
  const Evaluation result =
      Objective(model, Batch(2, {1}).set(k, {1, 1e7}), u, {.compile = false, .threads = 2})
          .evaluate(model.parameters());
  EXPECT_TRUE(agree(result.loss(), 3 - std::exp(-1) + 1e-7));
  EXPECT_TRUE(mentions(result.report(), {"esdirk (dense)", "2 threads", "1 of the members proved stiff"}));
}

TEST_F(ThreadsOnTheCpu, ShareAKernel) {
  model.derivative(u, -k * u);
  const Evaluation result = Objective(model, Batch(100, {1}), u, {.threads = 2}).evaluate(model.parameters());
  EXPECT_TRUE(agree(result.by_parameters()["k"], -100 * std::exp(-1), 1e-5));
  EXPECT_EQ(result.choices().backend, Backend::kernel);
  EXPECT_EQ(result.choices().threads, 2);
}

TEST_F(ThreadsOnTheCpu, TakeNoPreconditioner) {
  model.derivative(u, -k * u);
  const Options options{.method = Method::bdf, .preconditioner = [](const Preconditioning&) {}, .threads = 2};
  EXPECT_TRUE(
      refuses([&] { Objective(model, Batch(2, {1}), u, options); }, {"preconditioner", "Options::threads"}));
}

TEST_F(ThreadsOnTheCpu, MustBeOneOrMore) {
  model.derivative(u, -k * u);
  for (const int threads : {0, -1}) {
    EXPECT_TRUE(refuses([&] { Objective(model, {1.0}, u, {.threads = threads}); }, {"Options::threads"}));
    EXPECT_TRUE(refuses([&] { solve(model, {1.0}, {.threads = threads}); }, {"Options::threads"}));
  }
}

}  // namespace
}  // namespace costate::test
