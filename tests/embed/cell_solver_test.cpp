#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Numbers = std::vector<double>;

/// In each cell u' = -k c u^2 and v' = t, where c is the cell's own. So u = u0 / (1 + k c u0 t).
class Grid : public EachSetting {
 protected:
  /// How a host code might keep a cell.
  struct Cell {
    double c, u, unused, v, step;
  };
  static constexpr std::ptrdiff_t width = sizeof(Cell) / sizeof(double);

  CellSolver solver() {
    const Expr u = model.state("u", 0), v = model.state("v", 0), c = model.constant("c", 1);
    rate(u, -model.parameter("k", 0.5) * c * u * u);
    model.derivative(v, t);
    return CellSolver(model, {c}, options);
  }

  CellArrays arrays(std::vector<Cell>& cells) {
    status.assign(cells.size(), -1);
    return {{&cells[0].u, 2, cells.size(), 2, width},
            {&cells[0].c, 1, cells.size(), 1, width},
            {&cells[0].step, 1, cells.size(), 1, width},
            status};
  }

  std::vector<int> status;
};

INSTANTIATE_TEST_SUITE_P(Each, Grid, Settings().adaptive().all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Grid, kernels().all(), EachSetting::label);

TEST_P(Grid, TrainsThroughTheHostsLoop) {
  CellSolver chemistry = solver();
  const std::vector<Cell> first{{1, 2, 7, 0, 0}, {3, 1, 7, 1, 0}, {0.5, 4, 7, 2, 0}};
  std::vector<std::vector<Cell>> history{first};
  for (int n = 0; n < 4; ++n) {
    history.push_back(history.back());
    const CellReport report =
        chemistry.advance(model.parameters(), 0.5 * n, 0.5 * (n + 1), arrays(history.back()));
    ASSERT_TRUE(report.ok()) << report.failure;
    EXPECT_EQ(report.choices.backend == Backend::kernel, options.compile);
  }
  EXPECT_EQ(status, std::vector(3, 0));

  Numbers bars{1, 2, 1, 2, 1, 2}, by_c(3, 10);
  Parameters gradient = zeros_like(model.parameters()).set("k", 100);
  for (int n = 3; n >= 0; --n) {
    const CellReport report = chemistry.pullback(model.parameters(), 0.5 * n, 0.5 * (n + 1),
                                                 arrays(history[n]), bars, gradient, by_c);
    ASSERT_TRUE(report.ok()) << report.failure;
  }
  double by_k = 0;
  for (std::size_t i = 0; i < 3; ++i) {
    const Cell start = first[i], end = history.back()[i];
    const double u = start.u / (1 + start.c * start.u);
    EXPECT_TRUE(agree({end.c, end.u, end.unused, end.v}, {start.c, u, 7, start.v + 2}));
    EXPECT_GT(end.step, 0);
    EXPECT_TRUE(agree(bars[2 * i], u * u / (start.u * start.u)));
    EXPECT_TRUE(agree(bars[2 * i + 1], 2));
    EXPECT_TRUE(agree(by_c[i] - 10, -u * u));
    by_k -= 2 * start.c * u * u;
  }
  EXPECT_TRUE(agree({gradient["k"] - 100, gradient["c"]}, {by_k, 0}));
}

TEST_P(Grid, KeepsFailedCellsApart) {
  // The second blows up at t = 0.5.
  const std::vector<Cell> first{{1, 2, 0, 0, 0}, {-4, 1, 0, 0, 0.1}, {1, NAN, 0, 0, 0}};
  options.max_steps = sized(3000, 250);
  for (const bool skip : {false, true}) {
    model = Model(), t = model.time();
    options.skip_failed = skip;
    CellSolver chemistry = solver();
    std::vector<Cell> cells = first;
    const CellReport report = chemistry.advance(model.parameters(), 0, 1, arrays(cells));
    EXPECT_TRUE(mentions(report.failure, {"2 of 3 cells", "cell 1"}));
    EXPECT_TRUE(status[0] == 0 && status[1] > 0 && status[2] == static_cast<int>(Status::not_finite));
    EXPECT_TRUE(agree({cells[0].u, cells[1].u, cells[1].v, cells[1].step}, {1, 1, 0, 0}));

    cells = first;
    Numbers bars(6, 1), by_c(3);
    Parameters gradient = zeros_like(model.parameters());
    EXPECT_EQ(chemistry.pullback(model.parameters(), 0, 1, arrays(cells), bars, gradient, by_c).failed, 2);
    EXPECT_TRUE(agree(bars, {skip ? 0.25 : 1, 1, 1, 1, 1, 1}));
    EXPECT_TRUE(agree(by_c, {skip ? -0.5 : 0, 0, 0}));
    EXPECT_TRUE(agree(gradient["k"], skip ? -1 : 0));
  }
}

TEST(CellSolver, SumsTheGradientOverChunksOfWhichOneFailsWhole) {
  Model model;
  const Expr u = model.state("u", 0);
  model.derivative(u, -model.parameter("k", 1) * sqrt(u));
  CellSolver solver(model, {}, {.rtol = 1e-9, .skip_failed = true, .compile = false});
  // u = (2 - k t / 2)^2 from 4. From a negative start there is no solution.
  Numbers states(3000, 4), bars(3000, 1);
  std::fill_n(states.begin() + 1000, 1000, -1);
  Parameters gradient = zeros_like(model.parameters());
  EXPECT_EQ(solver.pullback(model.parameters(), 0, 1, {states}, bars, gradient).failed, 1000);
  EXPECT_TRUE(agree(gradient["k"], -1.5 * 2000));
  EXPECT_TRUE(agree({bars[0], bars[1500], bars[2999]}, {0.75, 1, 0.75}));
}

TEST(CellSolver, RefusesMisuse) {
  Model model;
  const Expr u = model.state("u", 1), c = model.constant("c", 1);
  model.derivative(u, -c * u);
  CellSolver solver(model, {c}, {.compile = false});
  Numbers two{1, 1}, three(3), negative{0, -1};
  const auto advance = [&](const CellArrays& arrays, double to = 1) {
    return [&, arrays, to] { solver.advance(model.parameters(), 0, to, arrays); };
  };
  EXPECT_TRUE(refuses(advance({two}), {"constants"}));
  EXPECT_TRUE(refuses(advance({two, three}), {"constants holds 3 cells"}));
  EXPECT_TRUE(refuses(advance({two, two, negative}), {"step size of cell 1"}));
  EXPECT_TRUE(refuses(advance({two, two}, INFINITY), {"finite"}));
  EXPECT_TRUE(
      refuses(advance({ArrayView<double>(two).on(Device::cuda()), two}), {"but the states are on cuda"}));
  EXPECT_EQ(two, (Numbers{1, 1}));
  EXPECT_TRUE(solver.advance(model.parameters(), 0, 1, {}).ok());
  EXPECT_TRUE(refuses([&] { CellSolver(model, {u}); }, {"no constant"}));
  model.at({1}, {{u, 0}});
  EXPECT_TRUE(refuses([&] { CellSolver{model}; }, {"events", "TimeStepper"}));
}

}  // namespace
}  // namespace costate::test
