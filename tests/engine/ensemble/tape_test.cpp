// A member that outgrows its tape is recomputed from checkpoints, with the same gradient.
#include "tests/support/population.hpp"

namespace costate::test {
namespace {

using ShortTape = EachSetting;
using ShortTapes = Population;
const Settings reverse = kernels().only(Sensitivity::discrete);
INSTANTIATE_TEST_SUITE_P(Kernel, ShortTape, reverse.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ShortTapes, reverse.all(), EachSetting::label);

TEST_P(ShortTape, OfAnyLengthGivesTheClosedForm) {
  const Expr x = model.state("x", 1.0), v = model.state("v", 0.0);
  rate(x, v);
  rate(v, -square(model.parameter("w", 3)) * x);
  for (const std::vector<double>& restarts : {std::vector<double>{}, {10.0}}) {
    options.breakpoints = restarts;
    options.ensemble.tape_steps = 4096;
    const Evaluation whole = evaluate({20}, x);
    const int steps = static_cast<int>(whole.stats().steps);
    ASSERT_GT(steps, 300);
    ASSERT_LT(steps, 4096);
    EXPECT_TRUE(agree({whole.loss(), whole.by_parameters()["w"]}, {std::cos(60), -20 * std::sin(60)}));
    for (const int length : {1, 3, 7, steps - 1, steps, steps + 1}) {
      options.ensemble.tape_steps = length;
      const Evaluation result = evaluate({20}, x);
      EXPECT_EQ(result.stats().steps, steps) << length;
      EXPECT_TRUE(agree({result.loss(), result.by_parameters()["w"], result.of(x)[0]},
                        {whole.loss(), whole.by_parameters()["w"], whole.of(x)[0]}, 1e-12))
          << length;
    }
  }
}

TEST_P(ShortTapes, OfUnequalMembersWithANetworkGiveWhatLongOnesGive) {
  const Batch batch = batch_of(draw(37, 20));
  for (const bool probe : {true, false}) {
    options.probe = probe;
    options.ensemble.tape_steps = 4096;
    const Evaluation whole = evaluate(batch, loss);
    EXPECT_EQ(whole.choices().probe, probe);
    ASSERT_GT(whole.stats().steps, 200 * batch.members());
    EXPECT_TRUE(agree(numbers(whole),
                      numbers(Objective(model, batch, loss, interpreted()).evaluate(model.parameters()))));
    for (const int length : {1, 3, 7}) {
      options.ensemble.tape_steps = length;
      EXPECT_TRUE(agree(numbers(evaluate(batch, loss)), numbers(whole), 1e-12)) << length << ", " << probe;
    }
  }
}

}  // namespace
}  // namespace costate::test
