// Stiff fields with a network, whose Newton matrix is rough unless that fails.
#include <cmath>
#include <costate/costate.hpp>
#include <numbers>

#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

/// u' = diffusion on a periodic grid + w u, where the last term is a convolution whose middle weight is w. It
/// starts as one mode, so it stays one, and decays at the rate lambda - w.
class StiffClosure : public testing::Test {
 protected:
  static constexpr int side = 20, cells = side * side, middle = 4;

  StiffClosure() {
    u = model.state("u", mode());
    const Conv layer{.channels = 1, .size = 3, .padding = 1, .border = Border::periodic};
    learned = model.network("net", Sequence{{1, side, side}, {layer}})(u);
    for (const auto& [down, right] : {std::pair(1, 0), {side - 1, 0}, {0, 1}, {0, side - 1}}) {
      std::vector<int> neighbours(cells);
      for (int i = 0; i < cells; ++i) neighbours[i] = (i / side + down) % side * side + (i + right) % side;
      diffusion += diffusivity * (gather(u, neighbours) - u);
    }
  }

  /// With a source of the mode's shape, u settles at that over lambda - w.
  Evaluation expect_closed_form(const Expr& term, double weight, const Options& options = {}) {
    Model own = model;
    own.derivative(u, diffusion + term + source * model.array(mode(), u.shape()));
    std::vector<double> weights(10);
    weights[middle] = weight;
    const Evaluation result =
        Objective(own, {1.0}, u[0], options).evaluate(own.parameters().set("net", weights));
    const double rate = diffusivity * (2 - 2 * std::cos(2 * std::numbers::pi / side)) - weight;
    const double left = std::exp(-rate),
                 by_weight = left * (1 - source / rate) + source * (1 - left) / (rate * rate);
    EXPECT_TRUE(result.ok()) << result.failure();
    EXPECT_TRUE(agree(result.loss(), left + source * (1 - left) / rate, 1e-5));
    EXPECT_TRUE(agree(result.by_parameters().values()[middle], by_weight, 1e-4));
    return result;
  }

  static std::vector<double> mode() {
    std::vector<double> values(cells);
    for (int i = 0; i < cells; ++i) values[i] = std::cos(2 * std::numbers::pi * (i % side) / side);
    return values;
  }

  const double diffusivity = 1000, source = 100;
  Model model;
  Expr u, learned, diffusion;
};

TEST_F(StiffClosure, HasItsClosedFormInEachMode) {
  for (const Sensitivity each : {Sensitivity::forward, Sensitivity::interpolating, Sensitivity::discrete})
    EXPECT_EQ(expect_closed_form(learned, 5, {.sensitivity = each}).choices().linear_solver,
              LinearSolver::sparse);
}

TEST_F(StiffClosure, FactorisesOnceForEachStepBack) {
  const Evaluation result =
      expect_closed_form(learned, 1, {.method = Method::esdirk, .sensitivity = Sensitivity::discrete});
  EXPECT_LE(result.outcome().derivative_stats.factorisations, result.stats().steps);
}

// With the rough matrix alone, the steps could be no longer than about 1e-6.
TEST_F(StiffClosure, TakesTheWholeMatrixIfTheNetworkIsStiff) {
  EXPECT_LT(expect_closed_form(learned, -1e6).stats().steps, 400);
}

TEST_F(StiffClosure, FollowsTheMarksOnTerms) {
  const Options implicit{.method = Method::esdirk, .sensitivity = Sensitivity::discrete};
  const std::size_t unmarked = expect_closed_form(learned, -1e6, implicit).stats().rhs_evals;
  EXPECT_LT(expect_closed_form(stiff(learned), -1e6, implicit).stats().rhs_evals, unmarked);
  diffusion = nonstiff(diffusion);
  EXPECT_GT(expect_closed_form(stiff(learned), 1, implicit).stats().rejected_steps, 2);
}

TEST_F(StiffClosure, GivesTheSameBitsFromCheckpoints) {
  const Options whole{.sensitivity = Sensitivity::discrete};
  Options small = whole;
  small.tape_bytes = 200000;
  EXPECT_EQ(expect_closed_form(learned, -1e4, small).by_parameters().values(),
            expect_closed_form(learned, -1e4, whole).by_parameters().values());
}

// The two states stay exactly equal, so nothing in the solve shows how fast they exchange.
TEST(Symmetry, DoesNotHideStiffnessFromTheDiscreteAdjoint) {
  Model model;
  const Expr x = model.state("x", 1.0), y = model.state("y", 1.0), k = model.parameter("k", 0.5);
  model.derivative(x, 1e3 * (y - x) - k * x);
  model.derivative(y, 1e3 * (x - y) - k * y);
  const Evaluation result =
      Objective(model, {4.0}, x, {.sensitivity = Sensitivity::discrete}).evaluate(model.parameters());
  EXPECT_TRUE(agree(result.by_parameters()["k"], -4 * std::exp(-2.0), 1e-5));
}

}  // namespace
}  // namespace costate::test
