// Small versions of what costate-scale measures.
#include "tests/support/scale.hpp"

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using LongAdjoint = EachSetting;
using Cells = EachSetting;
using ManyStiffMembers = EachSetting;

const Settings adjoints{
    {Method::tsit5, Method::bdf}, {Sensitivity::interpolating, Sensitivity::discrete}, {Target::cpu}};
const Settings grids{{Method::tsit5, Method::esdirk, Method::bdf}, {Sensitivity::automatic}};
INSTANTIATE_TEST_SUITE_P(Each, LongAdjoint, adjoints.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, Cells, grids.without(Target::simulated).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Device, Cells, grids.only(Method::tsit5).only(Target::simulated).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ManyStiffMembers,
                         kernels({Method::automatic, Method::esdirk})
                             .only(Sensitivity::automatic)
                             .without(Target::simulated)
                             .all(),
                         EachSetting::label);

/// The most that the host's pool has held for a call: it keeps whatever is freed.
std::size_t pooled_bytes(const std::function<void()>& call) {
  release_cached_memory();
  const MemoryUse before = memory_use(Device::cpu());
  call();
  const MemoryUse after = memory_use(Device::cpu());
  return after.live + after.cached - before.live - before.cached;
}

TEST_P(LongAdjoint, StaysWithinItsBudget) {
  constexpr std::size_t budget = 2 << 20;
  options.rtol = 1e-11;
  const LongRun problem(50000, options);
  Evaluation result, whole;
  EXPECT_LE(pooled_bytes([&] { result = problem.evaluate(budget); }), budget);
  options.dense_output = true;  // It keeps the whole record.
  const LongRun unbroken(50000, options);
  EXPECT_GT(pooled_bytes([&] { whole = unbroken.evaluate(options.tape_bytes); }), 2 * budget);
  const std::vector<double> gradient = result.by_parameters().values();
  EXPECT_TRUE(agree(gradient, whole.by_parameters().values(), options.method == Method::bdf ? 1e-5 : 1e-13));
  EXPECT_TRUE(agree(gradient, problem.exact_gradient(), 1e-5));
}

TEST_P(Cells, GradientIsRightAndItsMemoryIsLinear) {
  const bool is_stiff = options.method != Method::tsit5;
  options.rtol = 1e-8;
  options.atol = 1e-8;
  options.fixed_step = options.method == Method::bdf ? 0 : 0.05;
  const auto bytes_for = [&](int cells) {
    return pooled_bytes([&] {
      ReactionDiffusion problem(cells, is_stiff ? 300 : 1, device(), options);
      const Evaluation result = checked(problem.evaluate());
      EXPECT_LT(problem.error_of(result), 1e-4);
      const LinearSolver linear =
          result.choices().states.is_cpu() ? LinearSolver::sparse : LinearSolver::bicgstab;
      EXPECT_EQ(result.choices().linear_solver == linear, is_stiff);
    });
  };
  EXPECT_LT(bytes_for(2000), 6 * bytes_for(500));
}

TEST_P(ManyStiffMembers, HaveTheGradientsOfCvodes) {
  const RobertsonMembers problem("tests/reference/robertson.json", device().is_cpu() ? 70 : 1 << 16);
  Objective objective = problem.objective(options.method, device());
  const Evaluation result = checked(objective.evaluate(objective.model().parameters()));
  ASSERT_TRUE(result.ok()) << result.report();
  EXPECT_LT(problem.worst_error(result, problem.sample(device().is_cpu() ? 12 : 256)), 1e-5);
}

}  // namespace
}  // namespace costate::test
