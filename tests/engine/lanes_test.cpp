// A CPU steps many members side by side, in the lanes of its vectors. Each must get what it would get alone.
#include <algorithm>

#include "tests/support/population.hpp"

namespace costate::test {
namespace {

using Lanes = EachSetting;
using PopulationInLanes = Population;
const Settings on_cpu = kernels().only(Sensitivity::discrete).only(Target::cpu);
INSTANTIATE_TEST_SUITE_P(Kernel, Lanes, on_cpu.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, PopulationInLanes, on_cpu.all(), EachSetting::label);

/// Leaves the last vector partly empty.
constexpr std::size_t members = 37;

TEST_P(PopulationInLanes, NeighboursDoNotChangeABit) {
  std::vector<Member> drawn = draw(members);
  drawn[2] = draw(1, 300)[0];
  drawn[5].times.assign(drawn[5].times.size(), drawn[5].start);  // Takes no step.
  const Batch batch = batch_of(drawn);
  const Evaluation before = evaluate(batch, loss);
  ASSERT_GT(before.stats().steps, 2 * evaluate(batch_of(draw(members)), loss).stats().steps);
  EXPECT_TRUE(agree(numbers(before),
                    numbers(Objective(model, batch, loss, interpreted()).evaluate(model.parameters()))));

  std::ranges::reverse(drawn);
  drawn.insert(drawn.begin(), drawn[0]);
  drawn[0].stiffness = -1e300;
  options.skip_failed = true;
  const Evaluation after = evaluate(batch_of(drawn), loss);
  EXPECT_EQ(after.failed_members(), 1);
  EXPECT_TRUE(agree(after.by_parameters().values(), before.by_parameters().values(), 1e-13));
  for (std::size_t i = 0; i < members; ++i)
    EXPECT_EQ(own_gradient(after, members - i), own_gradient(before, i)) << i;
}

// u falls from 2 to 1 in the time ln(2) / k, and is then set back. So lanes jump while others step.
TEST_P(Lanes, EventsGiveTheClosedForm) {
  const Expr u = decay();
  model.when(falls(u, 1), {{u, 2}});
  const std::vector<double> rates = linspace(0.1, 9.1, members);
  for (const std::size_t tape_bytes : {1 << 30, 1 << 16}) {
    options.tape_bytes = tape_bytes;
    const Evaluation result = evaluate(Batch(members, {1}).set(k, rates), u);
    double total = 0;
    for (std::size_t i = 0; i < members; ++i) {
      const double expected = 2 * std::exp(-std::fmod(rates[i], std::log(2)));
      total += expected;
      EXPECT_TRUE(agree({result.of(k, i)[0], result.of(u, i)[0]}, {-expected, expected / 2})) << i;
    }
    EXPECT_TRUE(agree(result.loss(), total));
  }
}

/// Lanes take different numbers of fixed steps.
class FixedLanes : public EachSetting {
 protected:
  /// Two of the members blow up, unless `growth` is zero.
  void expect_as_interpreted(const std::vector<Expr>& terms, double growth) {
    const Expr w = model.state("w", 0.01);
    rate(u, sum(concat(terms)) / 10 - u);
    rate(w, growth * square(w));
    std::vector<std::vector<double>> times;
    for (const double end : linspace(-2, 7, members)) times.push_back({end / 3, end});
    std::vector<double> starts(members, 0.01);
    starts[20] = 1, starts[33] = 0.4;
    const Batch batch = Batch::ragged(times).set(w, starts);
    options.fixed_step = 0.0625;
    const Solution packed = checked(solve(model, batch, options));
    options.ensemble = {};
    const Solution expected = solve(model, batch, options);
    ASSERT_EQ(expected.choices().backend, Backend::interpreter);
    EXPECT_EQ(packed.failed_members(), growth > 0 ? 2 : 0);
    EXPECT_EQ(packed.stats().steps, expected.stats().steps);
    for (std::size_t i = 0; i < members; ++i) {
      EXPECT_EQ(packed.outcome(i).time, expected.outcome(i).time) << i;
      EXPECT_TRUE(!expected.outcome(i).ok() || agree(packed.states(i), expected.states(i), 1e-12)) << i;
    }
  }

  const Expr u = model.state("u", 0.5), s = sin(u + t), c = cos(3 * u);
};
INSTANTIATE_TEST_SUITE_P(Kernel, FixedLanes, on_cpu.all(), EachSetting::label);

TEST_P(FixedLanes, AreTheInterpretersThroughEverySmoothOperation) {
  const Expr p = model.parameter("p", 0.3);
  expect_as_interpreted({s / (c + 2), pow(s + 2, c), sqrt(s + 2), exp(s), log(s + 2), log1p(s / 2), tan(s),
                         atan(s), sinh(s), cosh(s), tanh(3 * s), erf(s), expm1(s), asinh(s), hypot(s, c),
                         lgamma(s + 2), sigmoid(s), softplus(s), -p * s},
                        1);
}

// Steps begin anew at a kink, whose time has a rounding error. So would the time of a failure.
TEST_P(FixedLanes, AreTheInterpretersThroughEveryKink) {
  expect_as_interpreted({abs(s), relu(s), min(s, c), max(s, c), piecewise(s <= c, s, c)}, 0);
}

}  // namespace
}  // namespace costate::test
