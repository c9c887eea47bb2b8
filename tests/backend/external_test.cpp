#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "src/base/random.hpp"
#include "src/graph/analysis/sparsity.hpp"
#include "src/graph/derivatives.hpp"
#include "tests/support/settings.hpp"
#include "tests/support/simulated_gpus.hpp"

namespace costate::test {
namespace {

using In = External::In;
using Out = External::Out;
using Numbers = std::vector<double>;

enum class Given { jacobian, vjp, nothing };
constexpr Given all_kinds[] = {Given::jacobian, Given::vjp, Given::nothing};

/// Takes a routine with a Jacobian, and leaves it one kind of derivative.
External with_only(Given given, External routine) {
  if (given == Given::vjp) {
    routine.vjp = [jacobian = routine.jacobian, pattern = routine.pattern](In x, In y_bar, Out x_bar) {
      Numbers entries(pattern.empty() ? x.size() * y_bar.size() : pattern.size());
      const bool ok = jacobian(x, entries);
      for (int i = 0, n = static_cast<int>(x.size()); i < std::ssize(entries); ++i) {
        const auto [output, input] = pattern.empty() ? External::Entry{i / n, i % n} : pattern[i];
        x_bar[input] += y_bar[output] * entries[i];
      }
      return ok;
    };
  }
  if (given != Given::jacobian) routine.jacobian = nullptr;
  return routine;
}

External scalar(const std::function<double(double)>& f, const std::function<double(double)>& slope = {}) {
  const auto writing = [](const std::function<double(double)>& function) {
    return [function](In x, Out y) {
      EXPECT_TRUE(std::isfinite(x[0]));
      return !std::isnan(y[0] = function(x[0]));
    };
  };
  External routine{.name = "f", .value = writing(f)};
  if (slope) routine.jacobian = writing(slope);
  return routine;
}

External squaring() {
  return scalar([](double x) { return x * x; }, [](double x) { return 2 * x; });
}

/// (x, v, w, t) -> (v, t - w^2 x). From x = 1 at rest, x = cos wt + (t - sin(wt) / w) / w^2.
External oscillator() {
  return {.name = "oscillator",
          .inputs = 4,
          .outputs = 2,
          .value =
              [](In x, Out y) {
                y[0] = x[1];
                y[1] = x[3] - x[2] * x[2] * x[0];
                return true;
              },
          .jacobian =
              [](In x, Out dydx) {
                std::ranges::copy(Numbers{0, 1, 0, 0, -x[2] * x[2], 0, -2 * x[2] * x[0], 1}, dydx.begin());
                return true;
              }};
}

/// y[i] = x[i - 1] - x[i]^2 + x[i + 1] on a ring. The pattern is in no order.
External ring(int n, int& calls) {
  External routine{.name = "ring", .inputs = n, .outputs = n};
  for (const int shift : {1, 0, n - 1}) {
    for (int i = 0; i < n; ++i) routine.pattern.push_back({i, (i + shift) % n});
  }
  routine.value = [n, &calls](In x, Out y) {
    ++calls;
    for (int i = 0; i < n; ++i) y[i] = x[(i + n - 1) % n] - x[i] * x[i] + x[(i + 1) % n];
    return true;
  };
  routine.jacobian = [n, &calls](In x, Out dydx) {
    ++calls;
    std::ranges::fill(dydx, 1);
    for (int i = 0; i < n; ++i) dydx[n + i] = -2 * x[i];
    return true;
  };
  return routine;
}

/// The derivatives of a routine at one point, as those of an initial state by a parameter.
class At {
 public:
  At(const External& routine, const Numbers& x) {
    model_.derivative(model_.state("y", routine(model_.parameter("x", x, {routine.inputs, 1}))), 0);
  }

  Numbers jvp(const Numbers& v) const {
    return solver().jvp(model_.parameters(), {0.0}, {model_.parameters().set(v)}).values;
  }
  Numbers jacobian() const { return solver().jacobian(model_.parameters(), {0.0}).values; }
  Numbers vjp(const Numbers& w) const {
    Solver own = solver();
    return own.pullback(own.record(model_.parameters(), {0.0}), w).by_parameters().values();
  }

 private:
  Solver solver() const {
    return Solver(model_, {.sensitivity = Sensitivity::discrete, .probe = false, .compile = false});
  }
  Model model_;
};

class ExternalCall : public EachSetting {
 protected:
  void start_again() { model = Model(); }
};

TEST_P(ExternalCall, IsOneTerm) {
  for (const Given given : all_kinds) {
    start_again();
    const Expr u = model.state("u", 2.0), c = model.parameter("c", 0.5);
    rate(u, -c * with_only(given, squaring())(u));
    const Evaluation result = evaluate({1.0}, u);  // u = u0 / (1 + c u0 t)
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["c"], result.of(u)[0], result.by_end()},
                      {1, -1, 0.25, -0.5}));
  }
}

TEST_P(ExternalCall, IsTheWholeRightHandSide) {
  for (const Given given : all_kinds) {
    start_again();
    const Expr y = model.state("y", Numbers{1, 0});
    rate(y, with_only(given, oscillator())({y, model.parameter("w", 2), model.time()}));
    const Evaluation result = evaluate({1.0}, y[0]);
    const double s = std::sin(2), c = std::cos(2);
    EXPECT_TRUE(agree(result.loss(), c + 0.25 - s / 8));
    EXPECT_TRUE(agree(result.by_parameters()["w"], -s - 0.25 - c / 8 + 3 * s / 16));
    EXPECT_TRUE(agree(result.of(y), {c, s / 2}));
  }
}

TEST_P(ExternalCall, ServesInALossAndAnInitialValue) {
  for (const Given given : all_kinds) {
    start_again();
    const External f = with_only(given, squaring());
    const Expr p = model.parameter("p", 1.5), u = model.state("u", f(p));
    rate(u, -0.5 * u);
    const Evaluation result = evaluate({1.0}, Loss{.observed = f(u), .integral = f(u), .penalty = f(p)});
    EXPECT_TRUE(agree(result.loss(), std::pow(1.5, 4) + 2.25));
    EXPECT_TRUE(agree(result.by_parameters()["p"], 4 * std::pow(1.5, 3) + 3));
  }
}

TEST_P(ExternalCall, IsFedByANetworkForEachMember) {
  for (const Given given : all_kinds) {
    start_again();
    const Expr u = model.state("u", 1.0);
    model.derivative(u, -with_only(given, squaring())(model.network("net", mlp({1, 1}), device())(u)));
    const Batch batch = Batch(2, {1.0}).set(u, {1, 3});
    const Evaluation result =
        checked(Objective(model, batch, u, options).evaluate(model.parameters().set(Numbers{1, 0})));
    // With z = w u + b, z = z0 / (1 + w z0 t). Here u(1) is 1/2 and 3/4.
    EXPECT_TRUE(agree(result.loss(), 1.25));
    EXPECT_TRUE(agree(result.by_parameters().values(), {-2 * (0.25 + 0.5625), 0.25 + 0.0625 - 2}));
  }
}

TEST_P(ExternalCall, MapsEachRowOfAMatrixOnAnyDevice) {
  const Expr y = model.state("y", model.array({1, 0, 0, 2}, {2, 2})), w = model.parameter("w", 2);
  const Expr rows = reshape(concat({slice(y, 0, 2), w, 0, slice(y, 2, 2), w, 0}), {2, 4});
  model.derivative(y, 0.5 * oscillator()(transfer(rows, device())) * transfer(w, device()));
  const Evaluation result = evaluate({1.0}, y[0] + y[2]);  // cos q + 2 sin(q) / w, where q = w^2 / 2.
  EXPECT_TRUE(agree(result.loss(), std::cos(2) + std::sin(2)));
  EXPECT_TRUE(agree(result.by_parameters()["w"], 2 * std::cos(2) - 2.5 * std::sin(2)));
}

TEST_P(ExternalCall, IsNotAskedAboutTheSideNotTaken) {
  External broken = scalar([](double) { return NAN; });
  broken.vjp = [](In, In, Out) -> bool { throw std::logic_error("a zero needs no call"); };
  const Expr u = model.state("u", 2.0), off = model.constant("off", 0);
  rate(u, select(off, broken(off * u), -model.parameter("k", 0.5) * u));
  EXPECT_TRUE(agree(evaluate({1.0}, u).by_parameters()["k"], -2 * a));
}

TEST_P(ExternalCall, PassesOnItsExceptionsAndStaysUsable) {
  struct Trouble {};
  int countdown = -1, calls = 0;
  const Expr u = model.state("u", 2.0), c = model.parameter("c", 0.5);
  rate(u, -c * scalar([&](double x) {
         ++calls;
         if (countdown-- == 0) throw Trouble();
         return x * x;
       })(u));
  const std::size_t live = memory_use(Device::cpu()).live + memory_use(device()).live;
  {
    Objective objective(model, {1.0}, u, options);
    const double gradient = objective.evaluate(model.parameters()).by_parameters()["c"];
    EXPECT_TRUE(agree(gradient, -1));
    for (const int when : {0, calls / 3, calls - 1}) {
      countdown = when;
      EXPECT_THROW(objective.evaluate(model.parameters()), Trouble);
      EXPECT_EQ(objective.evaluate(model.parameters()).by_parameters()["c"], gradient);
    }
  }
  EXPECT_EQ(memory_use(Device::cpu()).live + memory_use(device()).live, live);
}

TEST_P(ExternalCall, GivesNoGradientWhereItsDerivativeFails) {
  External routine = squaring();
  routine.jacobian = [](In x, Out dydx) {
    dydx[0] = 2 * x[0];
    return x[0] > 1.5;
  };
  const Expr u = model.state("u", 2.0);
  rate(u, -model.parameter("c", 0.5) * routine(u));
  EXPECT_FALSE(evaluate({1.0}, u).ok());
}

INSTANTIATE_TEST_SUITE_P(Each, ExternalCall, Settings{}.all(), EachSetting::label);

class AdaptiveExternalCall : public ExternalCall {};

TEST_P(AdaptiveExternalCall, FailureRejectsTheStep) {
  options.first_step = 3;
  for (const Given given : all_kinds) {
    start_again();
    int failures = 0;
    const auto amount = [&](double x) {
      failures += x < 0 ? 1 : 0;
      return x < 0 ? NAN : x;
    };
    const Expr u = model.state("u", 4.0);
    rate(u, -model.parameter("c", 2) * with_only(given, scalar(amount, [](double) { return 1; }))(u));
    const Evaluation result = evaluate({3.0}, u);
    EXPECT_GT(failures, 0);
    EXPECT_GT(result.stats().rejected_steps, 0);
    EXPECT_TRUE(agree({result.loss(), result.by_parameters()["c"]}, {4 * std::exp(-6), -12 * std::exp(-6)}));
  }
}

TEST_P(AdaptiveExternalCall, LastingFailureIsAStatusOfOneMember) {
  options.skip_failed = true;
  const Expr u = model.state("u", 2.0);
  rate(u, -model.parameter("c", 0.5) * scalar([](double x) { return x > 0.8 ? x * x : NAN; })(u));
  const Evaluation result = evaluate(Batch(2, {1.0}).set(u, {1, 2}), u);
  EXPECT_FALSE(result.outcome(0).ok());
  EXPECT_NEAR(result.outcome(0).time, 0.5, 1e-6);
  EXPECT_TRUE(agree(result.by_parameters()["c"], -1));
}

TEST_P(AdaptiveExternalCall, DifferencesCostFewStepsAtTightTolerances) {
  options.rtol = 1e-12;
  options.atol = 1e-12;
  const auto steps = [&](Given given) {
    start_again();
    const Expr x = model.state("x", 2.0), v = model.state("v", 0.0);
    const External sine = scalar([](double q) { return std::sin(q); }, [](double q) { return std::cos(q); });
    rate(x, v);
    rate(v, -model.parameter("g", 1) * with_only(given, sine)(x) - 0.5 * v);
    const Evaluation result = evaluate({sized(10.0, 2.0)}, x);
    const Stats more = result.outcome().derivative_stats;
    return std::pair(result.stats().rhs_evals + more.rhs_evals, result.by_parameters()["g"]);
  };
  const auto [exact_work, exact] = steps(Given::jacobian);
  const auto [work, gradient] = steps(Given::nothing);
  EXPECT_LT(work, 2 * exact_work);
  EXPECT_TRUE(agree(gradient, exact, 1e-8));
}

INSTANTIATE_TEST_SUITE_P(Each, AdaptiveExternalCall, Settings{}.adaptive().all(), EachSetting::label);

TEST(Differences, SuitInputsOfAnySize) {
  for (const double size : {1e-15, 1e-9, 1e-4, 0.03, 1.0, 1e3, 1e8}) {
    for (const double q : {0.0, 1e-12, 1e-6, 0.01, 0.7, -0.4, 3.0}) {
      SCOPED_TRACE(testing::Message() << q << " times " << size);
      const auto slope = [&](double (*f)(double)) {
        return size * At(scalar([&](double x) { return f(x / size); }), {q * size}).jvp({1})[0];
      };
      EXPECT_TRUE(agree(slope([](double x) { return x / (1 + x); }), 1 / ((1 + q) * (1 + q))));
      EXPECT_TRUE(agree(slope([](double x) { return std::tanh(x); }), std::pow(std::cosh(q), -2)));
      EXPECT_TRUE(agree(slope([](double x) { return std::exp(x); }), std::exp(q)));
      EXPECT_NEAR(slope([](double x) { return x * x * x; }), 3 * q * q, 1e-6 * (1 + q * q));
    }
  }
}

TEST(Differences, AreNotMisledNearZero) {
  const auto slope = [](double (*f)(double), double x) { return At(scalar(f), {x}).jvp({1})[0]; };
  EXPECT_TRUE(agree(slope([](double x) { return std::exp(x) - 1 + x; }, 1e-14), 2));
  EXPECT_TRUE(agree(slope([](double x) { return std::max(x, 0.0); }, 1e-12), 1));
  EXPECT_TRUE(agree(slope([](double x) { return std::abs(x); }, -1e-12), -1));
  EXPECT_TRUE(agree(slope([](double x) { return std::log(x); }, 1e-12), 1e12));
  EXPECT_TRUE(agree(slope([](double x) { return x + 1e-9 * x / (1e-9 + x); }, 1e-9), 1.25));
  EXPECT_TRUE(agree(slope([](double x) { return std::max(x - 1e-9, 0.0); }, 5e-10), 0));
  EXPECT_TRUE(agree(slope([](double x) { return std::sin(x); }, 1e5), std::cos(1e5)));
}

TEST(Differences, SeeThroughARoutineWithFewDigits) {
  const auto in_float = [](double x) -> double { return 300.F + std::sin(static_cast<float>(x)); };
  const auto printed = [](double x) { return std::round(1e6 * std::sin(x)) * 1e-6; };
  const auto noisy = [](double x) {
    return std::sin(x) + 1e-5 * detail::Random(std::bit_cast<std::uint64_t>(x)).uniform();
  };
  for (const External& routine : {scalar(in_float), scalar(printed), scalar(noisy)}) {
    for (int i = -200; i <= 200; ++i) {
      const double x = i == 0 ? 1e-5 : 0.02 * i;
      EXPECT_NEAR(At(routine, {x}).jvp({1})[0], std::cos(x), 2e-3) << x;
    }
  }
}

TEST(Differences, GiveNoSlopeAtAJumpAndTheRightOneBesideAKink) {
  const External step = scalar([](double x) { return std::sin(x) + (x > 2 ? 0.5 : 0); });
  EXPECT_TRUE(std::isnan(At(step, {2 - 1e-6}).jvp({1})[0]));
  EXPECT_TRUE(agree(At(step, {1.99}).jvp({1}), std::cos(1.99)));
  const External ramp = scalar([](double x) { return std::max(x - 2, 0.0); });
  for (const double distance : {1e-6, 1e-4, 0.01}) {
    EXPECT_TRUE(agree(At(ramp, {2 - distance}).jvp({1}), 0));
    EXPECT_TRUE(agree(At(ramp, {2 + distance}).jvp({1}), 1));
  }
}

TEST(Differences, FailAGradientThatWouldLackTheTermOfAJump) {
  Model model;
  const Expr u = model.state("u", 0.0);
  model.derivative(u, model.parameter("p", 1) * scalar([](double x) { return x < 1 ? 2 : 1; })(u));
  for (const Sensitivity mode : Settings().sensitivities) {
    const Evaluation result =
        Objective(model, {2}, u, {.sensitivity = mode, .rtol = 1e-9}).evaluate(model.parameters());
    EXPECT_TRUE(mentions(result.failure(), {"jump in an external call"})) << name(mode);
  }
}

TEST(Differences, TakeTheirStepFromAGivenScale) {
  Numbers points;
  External routine = scalar([&](double x) { return std::sin(points.emplace_back(x)); });
  routine.scale = {64};
  EXPECT_TRUE(agree(At(routine, {1}).jvp({1}), std::cos(1)));
  std::erase(points, 1);
  EXPECT_EQ(points, (Numbers{1 + 0x1p-10, 1 - 0.7071 * 0x1p-10}));
}

TEST(Differences, StayInsideTheDomain) {
  const External routine{.name = "boxed",
                         .inputs = 4,
                         .outputs = 4,
                         .value =
                             [](In x, Out y) {
                               std::ranges::transform(x, y.begin(), [](double q) { return std::exp(q); });
                               return x[0] >= 0 && x[1] <= 1 && x[2] >= 2 && x[3] <= 0;
                             },
                         .pattern = {{0, 0}, {1, 1}, {2, 2}, {3, 3}}};
  EXPECT_TRUE(agree(At(routine, {0, 1, 2, 0}).jvp({1, 1, 1, 1}), {1, std::exp(1), std::exp(2), 1}, 1e-8));
}

TEST(Differences, AnInputThatCannotMoveSpoilsOnlyItself) {
  const External routine{.name = "flagged", .inputs = 2, .value = [](In x, Out y) {
                           y[0] = x[0] * x[1];
                           return x[1] == 3;
                         }};
  EXPECT_TRUE(agree(At(routine, {1, 3}).jvp({1, 0}), 3));
  EXPECT_TRUE(std::isnan(At(routine, {1, 3}).jvp({1, 1})[0]));
}

/// A point, a direction and the product of the ring's Jacobian, which is symmetric, with it.
struct RingCase {
  explicit RingCase(int n, double size = 1) : x(n), d(n), product(n) {
    for (int i = 0; i < n; ++i) {
      x[i] = size * (2 + std::sin(i));
      d[i] = std::cos(3 * i);
    }
    for (int i = 0; i < n; ++i) product[i] = d[(i + n - 1) % n] - 2 * x[i] * d[i] + d[(i + 1) % n];
  }
  Numbers x, d, product;
};

TEST(ExternalPattern, MakesTheCostThatOfItsColours) {
  constexpr int n = 12000, colours = 3, values = 2;
  const RingCase expected(n);
  for (const auto& [given, most] :
       {std::pair(Given::jacobian, 1), {Given::vjp, colours}, {Given::nothing, 2 * colours}}) {
    int calls = 0;
    const At point(with_only(given, ring(n, calls)), expected.x);
    const double tolerance = given == Given::nothing ? 1e-9 : 1e-15;
    EXPECT_TRUE(agree(point.jvp(expected.d), expected.product, tolerance));
    EXPECT_LE(std::exchange(calls, 0), most + values);
    EXPECT_TRUE(agree(point.vjp(expected.d), expected.product, tolerance));
    EXPECT_LE(calls, most + values);
  }
}

TEST(ExternalPattern, AMissingEntryIsReported) {
  int calls = 0;
  const RingCase at(9);
  for (const Given given : {Given::vjp, Given::nothing}) {
    External routine = with_only(given, ring(9, calls));
    routine.pattern.pop_back();
    EXPECT_TRUE(refuses([&] { At(routine, at.x).jvp(at.d); }, {"'ring'", "pattern does not list"}));
  }
}

TEST(ExternalJvp, OfALargeRoutineTakesFewCallsOfItsVjp) {
  int calls = 0;
  External routine = with_only(Given::vjp, ring(500, calls));
  routine.pattern = {};
  const RingCase expected(500);
  EXPECT_TRUE(agree(At(routine, expected.x).jvp(expected.d), expected.product, 1e-9));
  EXPECT_LE(calls, 5);
}

TEST(ExternalJvp, IsExactWhereADifferenceWouldBeWrong) {
  const External routine{.name = "steep",
                         .inputs = 40,
                         .outputs = 40,
                         .value =
                             [](In x, Out y) {
                               std::ranges::transform(x, y.begin(),
                                                      [](double q) { return std::tanh(1e6 * q); });
                               return true;
                             },
                         .vjp =
                             [](In x, In y_bar, Out x_bar) {
                               for (int i = 0; i < 40; ++i)
                                 x_bar[i] = y_bar[i] * 1e6 / std::pow(std::cosh(1e6 * x[i]), 2);
                               return true;
                             }};
  EXPECT_TRUE(agree(At(routine, Numbers(40)).jvp(Numbers(40, 1)), Numbers(40, 1e6), 1e-15));
}

TEST(ExternalJvp, LanesAtOnePointShareAJacobian) {
  int calls = 0;
  const Numbers matrix = At(ring(20, calls), Numbers(20, 3)).jacobian();
  EXPECT_TRUE(agree(std::span(matrix).first(3), {-6, 1, 0}));
  EXPECT_LE(calls, 3);
}

class ExternalModel : public testing::Test {
 protected:
  Model model;
  Expr u = model.state("u", 2.0), c = model.parameter("c", 0.5);
  Options options{.rtol = 1e-9, .atol = 1e-11};
};

TEST_F(ExternalModel, NothingIsRememberedFromAnEarlierSolve) {
  double gain = 1;
  model.derivative(u, scalar([&](double x) { return gain * x; })(c));
  Objective objective(model, {1.0}, u, options);
  EXPECT_TRUE(agree(objective.evaluate(model.parameters()).by_parameters()["c"], 1));
  gain = 4;
  const Evaluation result = objective.evaluate(model.parameters());
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["c"]}, {4, 4}));
}

TEST_F(ExternalModel, FloatIsConverted) {
  model.derivative(u,
                   -cast(c, Precision::f32) * with_only(Given::nothing, squaring())(cast(u, Precision::f32)));
  const Evaluation result =
      Objective(model, {1.0}, u, {.rtol = 1e-5, .atol = 1e-5}).evaluate(model.parameters());
  EXPECT_TRUE(agree(result.by_parameters()["c"], -1, 1e-4));
}

TEST_F(ExternalModel, AnEnsembleIsSolvedOnTheHostsOneThread) {
  model.derivative(u, -c * squaring()(u));
  const SimulatedGpus gpus(1);
  options.ensemble = {.devices = {Device::cuda(0)}, .threads = 2};
  const Evaluation result = Objective(model, Batch(3, {1.0}), u, options).evaluate(model.parameters());
  EXPECT_EQ(result.choices().backend, Backend::interpreter);
  EXPECT_TRUE(mentions(result.choices().note, {"on the host", "external call 'f'"}));
  EXPECT_EQ(result.choices().threads, 1);
  EXPECT_TRUE(agree(result.by_parameters()["c"], -3));
}

TEST_F(ExternalModel, CheckGradientExposesAWrongDerivative) {
  for (const Given given : {Given::jacobian, Given::vjp}) {
    for (const Sensitivity sensitivity : Settings{}.sensitivities) {
      for (const double factor : {2.0, 2.1}) {
        Model own = model;
        own.derivative(u, -c * with_only(given, scalar([](double x) { return x * x; },
                                                       [=](double x) { return factor * x; }))(u));
        options.sensitivity = sensitivity;
        Objective objective(own, {1.0}, u, options);
        const GradientCheck check = check_gradient(objective, own.parameters());
        EXPECT_EQ(check.ok(), factor == 2);
        EXPECT_EQ(check.suspects.size(), factor == 2 ? 0 : 1);
        if (factor == 2) continue;
        EXPECT_TRUE(mentions(check.report(), {given == Given::vjp ? "the vjp" : "the jacobian",
                                              "external call 'f'", "by input 0"}));
      }
    }
  }
}

TEST_F(ExternalModel, CheckGradientNamesTheWrongRoutineAndInput) {
  External wrong = with_only(Given::vjp, oscillator());
  wrong.vjp = [right = wrong.vjp](In x, In y_bar, Out x_bar) {
    right(x, y_bar, x_bar);
    x_bar[2] /= 2;
    return true;
  };
  model.derivative(u, wrong({u, u, c, model.time()})[1] - with_only(Given::vjp, squaring())(u));
  Objective objective(model, {1.0}, u, options);
  const GradientCheck check = check_gradient(objective, model.parameters());
  ASSERT_EQ(check.suspects.size(), 1);
  EXPECT_TRUE(mentions(check.suspects[0], {"the vjp", "'oscillator'", "by input 2"}));
  EXPECT_FALSE(mentions(check.suspects[0], {"by input 0"}));
}

TEST_F(ExternalModel, AnUnwrittenOutputIsAFailure) {
  model.derivative(u, External{.name = "idle", .value = [](In, Out) { return true; }}(u));
  EXPECT_EQ(solve(model, {1.0}).outcome().status, Status::not_finite);
}

TEST_F(ExternalModel, MisuseIsRefused) {
  const auto changed = [&](const std::function<void(External&)>& change) {
    return [this, change] {
      External routine = oscillator();
      change(routine);
      routine({u, u, c, c});
    };
  };
  EXPECT_TRUE(refuses([&] { oscillator()({u, c}); }, {"'oscillator' takes 4 inputs", "2 x 1"}));
  EXPECT_TRUE(refuses([&] { squaring()(Expr(1)); }, {"plain number"}));
  EXPECT_TRUE(refuses(changed([](External& f) { f.name = ""; }), {"needs a name"}));
  EXPECT_TRUE(refuses(changed([](External& f) { f.outputs = 0; }), {"0 outputs"}));
  EXPECT_TRUE(refuses(changed([](External& f) { f.value = nullptr; }), {"no value function"}));
  EXPECT_TRUE(refuses(changed([](External& f) {
                        f.pattern = {{2, 0}};
                      }),
                      {"(output 2, input 0)", "2 outputs"}));
  EXPECT_TRUE(refuses(changed([](External& f) { f.pattern = {{1, -1}}; }), {"input -1"}));
  EXPECT_TRUE(refuses(changed([](External& f) { f.pattern = {{1, 3}, {0, 0}, {1, 3}}; }), {"twice"}));
  EXPECT_TRUE(refuses(changed([](External& f) { f.scale = {1, 1}; }), {"2 entries", "4 inputs"}));
  EXPECT_TRUE(refuses(changed([](External& f) { f.scale = {0}; }), {"positive"}));

  int calls = 0;
  External large = with_only(Given::nothing, ring(5000, calls));
  large.pattern = {};
  EXPECT_TRUE(
      refuses([&] { At(large, Numbers(5000)).vjp(Numbers(5000)); }, {"5000 x 5000", "give a pattern"}));
}

TEST_F(ExternalModel, DerivativesNestInTheirDirectionOnly) {
  const std::vector<Expr> x{u}, d{model.state("d", 1.0)}, y{squaring()(u)};
  for (const auto derive : {detail::jvp, detail::vjp}) {
    const std::vector<Expr> once = derive(y, x, d);
    EXPECT_TRUE(refuses([&] { detail::jvp(once, x, d); }, {"'f' has no second derivatives"}));
    EXPECT_TRUE(refuses([&] { detail::vjp(once, x, d); }, {"'f' has no second derivatives"}));
    EXPECT_TRUE(detail::same(detail::jvp(once, d, d)[0], once[0]));
  }
  EXPECT_TRUE(detail::same(detail::vjp(detail::jvp(y, x, d), d, d)[0], detail::vjp(y, x, d)[0]));
  EXPECT_TRUE(detail::same(detail::vjp(detail::vjp(y, x, d), d, d)[0], detail::jvp(y, x, d)[0]));
}

TEST_F(ExternalModel, ItsPatternReachesTheJacobians) {
  const auto rows_of = [](const std::vector<Expr>& outputs, const std::vector<Expr>& inputs) {
    const detail::Pattern by_rows = detail::jacobian_pattern(outputs, inputs).value().transposed();
    std::vector<std::vector<int>> rows(by_rows.columns());
    for (int i = 0; i < by_rows.columns(); ++i)
      rows[i].assign(by_rows.column(i).begin(), by_rows.column(i).end());
    return rows;
  };
  using Rows = std::vector<std::vector<int>>;
  const std::vector<Expr> x{model.state("x", model.array(Numbers(8), {2, 4}))}, v{model.data("v", {2, 4})},
      w{model.data("w", {2, 2})};
  External routine = oscillator();
  EXPECT_EQ(rows_of({routine(x[0])}, x), (Rows{{0, 1, 2, 3}, {0, 1, 2, 3}, {4, 5, 6, 7}, {4, 5, 6, 7}}));
  routine.pattern = {{1, 3}, {0, 1}, {1, 0}, {1, 2}};
  const std::vector<Expr> y{routine(x[0])};
  const Rows expected{{1}, {0, 2, 3}, {5}, {4, 6, 7}};
  EXPECT_EQ(rows_of(y, x), expected);
  EXPECT_EQ(rows_of(detail::jvp(y, x, v), v), expected);
  EXPECT_EQ(rows_of(detail::vjp(y, x, w), w), (Rows{{1}, {0}, {1}, {1}, {3}, {2}, {3}, {3}}));
}

}  // namespace
}  // namespace costate::test
