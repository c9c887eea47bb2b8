// An ensemble gives what its members give one by one, and trains as a batch does.
#include <algorithm>

#include "tests/support/population.hpp"

namespace costate::test {
namespace {

class BatchData : public Population {
 protected:
  /// Compares 1001 members with single solves and gradients by the interpreter.
  void expect_as_singles(const Options& single, double tolerance) {
    const std::vector<Member> members = draw(1001);
    const Batch batch = batch_of(members);
    const Parameters at = model.parameters();
    const Solution solution = checked(solve(model, batch, options));
    const Evaluation result = evaluate(batch, loss);
    EXPECT_EQ(solution.choices().precision, options.ensemble.precision);
    EXPECT_EQ(result.choices().precision, options.ensemble.precision);

    Solver solver(model, single);
    Objective objective(model, batch, loss, single);
    double total = 0;
    std::vector<double> shared(at.size());
    for (std::size_t i = 0; i < members.size(); ++i) {
      objective.set_batch(batch_of({&members[i], 1}));
      const Evaluation alone = objective.evaluate(at);
      ASSERT_TRUE(agree(solution.states(i), solver.solve(at, objective.batch()).states(), tolerance)) << i;
      ASSERT_TRUE(agree(own_gradient(result, i), own_gradient(alone, 0), tolerance)) << i;
      total += alone.loss();
      std::ranges::transform(shared, alone.by_parameters().values(), shared.begin(), std::plus());
    }
    EXPECT_TRUE(agree(result.loss(), total, tolerance));
    EXPECT_TRUE(agree(result.by_parameters().values(), shared, tolerance));
  }
};
using AdaptiveTableaus = BatchData;
using FixedTableaus = BatchData;
using EnsembleTraining = BatchData;

INSTANTIATE_TEST_SUITE_P(Kernel, BatchData, kernels().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, AdaptiveTableaus,
                         kernels({Method::dopri5, Method::dop853}).only(Sensitivity::discrete).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, FixedTableaus, kernels(Settings().methods).only(Sensitivity::discrete).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, EnsembleTraining, kernels().only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(BatchData, EqualSingleSolvesInDouble) { expect_as_singles(interpreted(), 1e-6); }

TEST_P(BatchData, EqualSingleSolvesInFloat) {
  const Options in_double = interpreted();
  use_float();
  expect_as_singles(in_double, 2e-4);
}

TEST_P(AdaptiveTableaus, EqualSingleSolves) { expect_as_singles(interpreted(), 1e-6); }

// The steps are so long that another tableau would differ by far more than rounding.
TEST_P(FixedTableaus, EqualSingleSolvesToRounding) {
  options.fixed_step = 0.3;
  expect_as_singles(interpreted(), 1e-11);
}

TEST_P(EnsembleTraining, TakesTheStepsThatABatchTakes) {
  const auto fit = [&](const Options& chosen) {
    Objective objective(model, batch_of(draw(101)), loss, chosen);
    EXPECT_EQ(objective.evaluate(model.parameters()).choices().backend == Backend::kernel, chosen.compile);
    return train(objective, Adam{.rate = 0.02}, {.iterations = 10});
  };
  const Fit ensemble = fit(options), batch = fit(interpreted());
  EXPECT_LT(ensemble.loss, 0.99 * ensemble.history.at(0));
  EXPECT_TRUE(agree(ensemble.history, batch.history));
  EXPECT_TRUE(agree(ensemble.parameters.values(), batch.parameters.values()));
}

}  // namespace
}  // namespace costate::test
