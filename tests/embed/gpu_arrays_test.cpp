// The solvers on a caller's arrays that lie on a GPU.
#include <costate/costate.h>

#include <cmath>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Numbers = std::vector<double>;

/// In each cell u' = -k c u and v' = 1, where k = 0.5 and c is the cell's own.
class GpuArrays : public EachTarget {
 protected:
  GpuArrays() {
    model.derivative(u, -model.parameter("k", 0.5) * c * u);
    model.derivative(v, 1);
  }

  Buffer there(const Numbers& values) const { return Buffer(values, Precision::f64, device()); }
  static double* address(Buffer& buffer) { return static_cast<double*>(buffer.data()); }
  ArrayView<double> view(Buffer& buffer) const {
    return ArrayView(address(buffer), buffer.size()).on(device());
  }
  /// Of three cells, one entry after the other.
  ArrayView<double> by_entries(Buffer& buffer) const {
    return ArrayView(address(buffer), 2, 3, 3, 1).on(device());
  }

  Model model;
  Expr u = model.state("u", 1), v = model.state("v", 0), c = model.constant("c", 1);
  const double a = std::exp(-0.5);
};

TEST_P(GpuArrays, CellsAdvanceThereWithoutCrossing) {
  constexpr std::size_t cells = 5000;
  Buffer states = there(Numbers(2 * cells, 2)), constants = there(Numbers(cells, 1)),
         steps = there(Numbers(cells));
  CellSolver solver(model, {c}, {.rtol = 1e-8});
  const TransferCounts before = transfer_counts();
  const CellReport report =
      solver.advance(model.parameters(), 0, 1, {view(states), view(constants), view(steps)});
  const TransferCounts moved = transfer_counts() - before;
  EXPECT_LT(moved.to_gpu.bytes + moved.to_host.bytes, cells);
  EXPECT_EQ(report.choices.states, device());
  EXPECT_TRUE(agree(std::span(static_cast<const Numbers&>(states.values())).last(2), {2 * a, 3}));
  EXPECT_GT(steps.values().back(), 0.01);
}

TEST_P(GpuArrays, ACellThatFailsKeepsItsState) {
  // The host solves them in the second round, since CVODES has no kernel.
  for (const Method method : {Method::automatic, Method::bdf}) {
    Buffer states = there({1, 2, 3, 0, 0, 0}), constants = there({1, NAN, 2}), steps = there({0, 1, 0});
    Buffer status(3, Precision::f32, device());
    const CellArrays arrays{by_entries(states), view(constants), view(steps),
                            ArrayView(static_cast<int*>(status.data()), 3).on(device())};
    const CellReport report =
        CellSolver(model, {c}, {.method = method, .rtol = 1e-9}).advance(model.parameters(), 0, 1, arrays);
    EXPECT_TRUE(mentions(report.failure, {"1 of 3", "in cell 1"}));
    EXPECT_TRUE(agree(states.values(), {a, 2, 3 * a * a, 1, 0, 1}));
    EXPECT_EQ(steps.values()[1], 0);
    const Buffer codes = transfer(status, Device::cpu());
    const auto* code = static_cast<const int*>(codes.data());
    EXPECT_EQ((std::vector(code, code + 3)), (std::vector{0, static_cast<int>(Status::not_finite), 0}));
  }
}

TEST_P(GpuArrays, CellsPullBackThere) {
  Buffer states = there({1, 2, 3, 0, 0, 0}), constants = there({1, 1, 2}), bar = there({1, 1, 1, 4, 5, 6}),
         by_constants = there({10, 10, 10});
  Parameters gradient = zeros_like(model.parameters());
  CellSolver solver(model, {c}, {.rtol = 1e-8});
  ASSERT_TRUE(solver
                  .pullback(model.parameters(), 0, 1, {by_entries(states), view(constants)}, by_entries(bar),
                            gradient, view(by_constants))
                  .ok());
  EXPECT_TRUE(agree(bar.values(), {a, a, a * a, 4, 5, 6}));
  EXPECT_TRUE(agree(by_constants.values(), {10 - a / 2, 10 - a, 10 - 1.5 * a * a}));
  EXPECT_TRUE(agree(gradient["k"], -3 * a - 6 * a * a));
}

TEST_P(GpuArrays, ASolverTakesAndLeavesThem) {
  Buffer starts = there({1, 0, 2, 0}), ends = there(Numbers(4));
  const Batch batch = Batch(2, {1.0}).set(u, read_array(ArrayView(address(starts), 1, 2, 1, 2).on(device())));
  Solver solver(model, {.rtol = 1e-8, .states = device()});
  const Solution recorded = solver.record(model.parameters(), batch);
  write_array(recorded.buffer(), view(ends));
  EXPECT_TRUE(agree(ends.values(), {a, 1, 2 * a, 1}));
  EXPECT_TRUE(agree(solver.pullback(recorded, there({1, 0, 1, 0})).by_parameters()["k"], -3 * a));
  EXPECT_TRUE(refuses([&] { solver.pullback(recorded, there({1, 0, NAN, 0})); }, {"cotangent 2", "finite"}));
  EXPECT_TRUE(refuses([&] { write_array(there({1}), view(ends)); }, {"room for 4"}));
}

TEST_P(GpuArrays, AreTakenFromC) {
  const std::string place = device().name();
  costate_options options = COSTATE_OPTIONS_INIT;
  options.arrays_on = place.c_str();
  options.rtol = 1e-8;
  costate_model* from_c = nullptr;
  costate_parameters *parameters = nullptr, *gradient = nullptr;
  costate_solver* solver = nullptr;
  costate_cells* cells = nullptr;
  ASSERT_EQ(costate_model_parse("state u = 1\nparam k = 0.5\nu' = -k * u", &from_c), COSTATE_OK);
  ASSERT_EQ(costate_parameters_create(from_c, &parameters), COSTATE_OK);
  ASSERT_EQ(costate_parameters_create(from_c, &gradient), COSTATE_OK);
  ASSERT_EQ(costate_solver_create(from_c, &options, &solver), COSTATE_OK);
  ASSERT_EQ(costate_cells_create(from_c, nullptr, &options, &cells), COSTATE_OK);

  Buffer states = there({2, 4}), end = there({0});
  const double time = 1;
  const costate_span span{sizeof span, 0, address(states), 1, &time, 1};
  EXPECT_EQ(costate_solver_solve(solver, parameters, &span, address(end), 1), COSTATE_OK)
      << costate_last_error();
  EXPECT_TRUE(agree(end.values(), 2 * a));
  EXPECT_EQ(
      costate_solver_pullback(solver, parameters, &span, address(states) + 1, 1, gradient, address(end)),
      COSTATE_OK);
  EXPECT_TRUE(agree(end.values(), 4 * a));
  costate_cell_arrays arrays = COSTATE_CELL_ARRAYS_INIT;
  arrays.states = {address(states), 1, 2, 0, 0};
  EXPECT_EQ(costate_cells_advance(cells, parameters, 0, 1, &arrays), COSTATE_OK) << costate_last_error();
  EXPECT_TRUE(agree(states.values(), {2 * a, 4 * a}));

  costate_cells_destroy(cells);
  costate_solver_destroy(solver);
  costate_parameters_destroy(gradient);
  costate_parameters_destroy(parameters);
  costate_model_destroy(from_c);
}

INSTANTIATE_TEST_SUITE_P(On, GpuArrays, testing::Values(Target::simulated, Target::cuda), EachTarget::label);

}  // namespace
}  // namespace costate::test
