// Memory that must grow no faster than the job, or not at all. costate-scale times the same problems.
#include <gmock/gmock.h>

#include <cmath>

#include "src/device/pool.hpp"
#include "src/graph/declarations.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/dosing.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class ManyJumps : public testing::TestWithParam<Dosing::Kind> {};
INSTANTIATE_TEST_SUITE_P(Each, ManyJumps, testing::ValuesIn(Dosing::kinds),
                         [](const auto& info) { return std::string(Dosing::name(info.param)); });

TEST_P(ManyJumps, HaveTheGradientOfTheClosedFormInEachMode) {
  // The first is short enough to be searched, and the second is looked up.
  for (const int count : {40, 200}) {
    const Dosing dosing(GetParam(), count);
    for (const Sensitivity mode : {Sensitivity::forward, Sensitivity::discrete, Sensitivity::interpolating}) {
      const Evaluation result = dosing.objective({.sensitivity = mode, .rtol = 1e-9, .compile = false})
                                    .evaluate(dosing.parameters());
      EXPECT_LT(dosing.error_of(result), 1e-6) << count << ' ' << name(mode);
    }
  }
}

TEST_P(ManyJumps, TakeUnderTwoKilobytesEach) {
  const auto bytes_for = [&](int count) {
    const Dosing dosing(GetParam(), count);
    const std::ptrdiff_t before = detail::heap_outside_pool();
    const detail::PoolWatch watch;
    Objective objective = dosing.objective({.compile = false});
    EXPECT_LT(dosing.error_of(objective.evaluate(dosing.parameters())), 1e-4);
    return static_cast<std::ptrdiff_t>(watch.host_peak()) + detail::heap_outside_pool() - before;
  };
  EXPECT_LT(bytes_for(15000) - bytes_for(5000), 10000 * 2000);
}

TEST(Growth, AModelDoesNotKeepTheExpressionsOfEarlierCalls) {
  Model model;
  const Expr u = model.state("u", 1);
  const Network net = model.network("f", mlp({1, 2, 1}));
  model.derivative(u, -u);
  const auto nodes = [&] { return detail::Declarations::of(model).graph->size(); };
  const auto at_start = [&](const Expr& expr) {
    return predict(model, model.parameters(), {0}, expr).values()[0];
  };
  at_start(u);
  const Expr kept = 7 * u;
  at_start(kept);
  int most = 0;
  for (int i = 2; i < 50; ++i) {
    EXPECT_EQ(at_start(i * u + 1e-300 * net(u - i)), i);
    if (i < 10) most = std::max(most, nodes());
  }
  EXPECT_LE(nodes(), most);
  // What the program or the model still holds is left alone.
  model.parameter("unnamed", 3);
  EXPECT_EQ(at_start(kept), 7);
  EXPECT_EQ(at_start(kept + 1), 8);
  EXPECT_EQ(at_start(2 * kept), 14);
}

}  // namespace
}  // namespace costate::test
