// Memory that must grow no faster than the job, or not at all. costate-scale times the same problems.
#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "solvers/drivers/prepared_model.hpp"
#include "src/device/pool.hpp"
#include "src/io/study/study.hpp"
#include "src/model/declarations.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/dosing.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

/// The pool's peak since it was made, and what the rest of the heap has grown by.
class MemoryWatch {
 public:
  std::ptrdiff_t bytes() const {
    return static_cast<std::ptrdiff_t>(pool_.host_peak()) + detail::heap_outside_pool() - heap_before_;
  }

 private:
  std::ptrdiff_t heap_before_ = detail::heap_outside_pool();
  detail::PoolWatch pool_;
};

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
    const MemoryWatch watch;
    Objective objective = dosing.objective({.compile = false});
    EXPECT_LT(dosing.error_of(objective.evaluate(dosing.parameters())), 1e-4);
    return watch.bytes();
  };
  EXPECT_LT(bytes_for(15000) - bytes_for(5000), 10000 * 2000);
}

TEST_P(ManyJumps, EachTakesTheSameWorkHoweverManyThereAre) {
  // What depends on the parameters alone, such as a spline's slopes, is computed once and not for each jump.
  const auto entries_for = [&](int count) {
    const Objective objective = Dosing(GetParam(), count).objective({.compile = false});
    const detail::PreparedModel setup(objective.model(), *detail::BatchData::of(objective.batch()),
                                      objective.loss(), objective.options());
    const detail::Graph& graph = *setup.system.graph;
    int entries = 0;
    for (const detail::Id id : graph.reachable(detail::ids_of(setup.system.events.jump)))
      entries += graph[id].per_lane ? graph[id].size() : 0;
    return entries;
  };
  EXPECT_EQ(entries_for(4000), entries_for(1000));
}

TEST(Growth, ADoseRowTakesUnderTwoKilobytes) {
  const ModelFile file = ModelFile::parse(
      "param k = 1\nstate y = 0\ny' = -k*y\ncolumn AMT, DV\nat rows where AMT > 0: y = y + AMT\n"
      "match DV ~ normal(y, 1) where AMT == 0");
  const auto bytes_for = [&](int rows) {
    std::string text = "time,AMT,DV\n";
    for (int row = 0; row < rows; ++row) text += std::to_string(row) + ",1,\n";
    const Table table = Table::parse(text + std::to_string(rows) + ",0,0");
    const MemoryWatch watch;
    const detail::Study study(file, {table});
    Objective objective(study.model(), study.batch(), study.loss(),
                        {.sensitivity = Sensitivity::discrete, .rtol = 1e-8, .compile = false});
    // The doses sum to 1/(e - 1), and the loss is a negative log-likelihood.
    EXPECT_NEAR(objective.evaluate(study.model().parameters()).loss(),
                (std::pow(std::numbers::e - 1, -2) + std::log(2 * std::numbers::pi)) / 2, 1e-5);
    return watch.bytes();
  };
  EXPECT_LT(bytes_for(3000) - bytes_for(1000), 2000 * 2000);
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
