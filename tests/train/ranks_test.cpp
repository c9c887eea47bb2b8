// Threads stand in for ranks here, to reach each kind of device. tests/package/mpi_test.cpp has the rest.
#include <barrier>
#include <thread>

#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

void on_ranks(int size, const std::function<void(const Ranks&)>& work) {
  std::vector<std::vector<double>> given(size);
  std::barrier<> all(size);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    const auto sum = [&, rank](std::span<double> values) {
      given[rank].assign(values.begin(), values.end());
      all.arrive_and_wait();
      for (std::size_t i = 0; i < values.size(); ++i) {
        values[i] = 0;
        for (const std::vector<double>& each : given) values[i] += each.at(i);
      }
      all.arrive_and_wait();
    };
    threads.emplace_back(work, Ranks{rank, size, sum});
  }
}

class OverRanks : public EachTarget {
 protected:
  void expect_gradient_of_one_rank(bool as_ensemble) const {
    const auto evaluate = [&](const Ranks& ranks) {
      Model model;
      const Expr x = model.state("x", 1), k = model.parameter("k", 1);
      const Network net = model.network("net", mlp({1, 4, 1}), as_ensemble ? Device::cpu() : device());
      model.derivative(x, net(x) - k * x);
      Options options{.sensitivity = Sensitivity::discrete, .compile = false};
      if (as_ensemble) options.ensemble.devices = {device()};
      Objective objective(model, Batch(5, {0.5, 1}).set(k, {1, 2, 3, 4, 5}),
                          Loss{.observed = square(x), .penalty = net.squared_weights()}, options, ranks);
      const Evaluation evaluation = objective.evaluate(model.parameters());
      EXPECT_EQ(evaluation.choices().backend, as_ensemble ? Backend::kernel : Backend::interpreter);
      EXPECT_EQ(evaluation.by_parameters().blocks(), model.parameters().blocks());
      std::vector<double> all = evaluation.by_parameters().values();
      for (const double by_own : evaluation.buffer(k).values()) all.push_back(by_own);
      all.push_back(evaluation.loss());
      return all;
    };
    const std::vector<double> expected = evaluate({});
    on_ranks(3, [&](const Ranks& ranks) {
      const std::vector<double> found = evaluate(ranks);
      ASSERT_EQ(found.size(), expected.size());
      for (std::size_t i = 0; i < found.size(); ++i) EXPECT_NEAR(found[i], expected[i], 1e-12) << i;
    });
  }
};

TEST_P(OverRanks, ANetworkHasTheGradientOfOneRank) { expect_gradient_of_one_rank(false); }
TEST_P(OverRanks, AnEnsembleHasTheGradientOfOneRank) { expect_gradient_of_one_rank(true); }

INSTANTIATE_TEST_SUITE_P(On, OverRanks, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST(OverBadRanks, NothingIsPrepared) {
  Model model;
  const Expr x = model.state("x", 1);
  model.derivative(x, -x);
  for (const Ranks& ranks : {Ranks{.rank = 1}, Ranks{.size = 0}, Ranks{.size = 2}})
    EXPECT_THROW(Objective(model, {1.0}, x, {}, ranks), Error);
}

}  // namespace
}  // namespace costate::test
