// A model as a plain function on the caller's arrays, and the adapters that rest on it.
#include <costate/costate.h>
#include <nvector/nvector_serial.h>
#include <sunlinsol/sunlinsol_dense.h>
#include <sunlinsol/sunlinsol_spgmr.h>

#include <Eigen/Core>
#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <costate/cvodes.hpp>
#include <costate/odeint.hpp>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using Numbers = std::vector<double>;

/// x' = a x - x y + t and y' = x^2 - c y, with a = 1.5 and the constant c = 3.
class PlainFunction : public EachTarget {
 protected:
  void SetUp() override {
    EachTarget::SetUp();
    if (IsSkipped()) return;
    model.derivative(
        x, transfer(transfer(a * x, device()) - transfer(x * y, device()), Device::cpu()) + model.time());
    model.derivative(y, x * x - c * y);
  }

  Model model;
  Expr x = model.state("x", 1), y = model.state("y", 1);
  Expr a = model.parameter("a", 1.5), c = model.constant("c", 3);
};

INSTANTIATE_TEST_SUITE_P(On, PlainFunction, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

TEST_P(PlainFunction, GivesTheRightHandSideAndItsDerivatives) {
  Function f(model);
  const Numbers at{2, 5};
  Numbers result(2), matrix(4);
  f(0.25, at, result);
  EXPECT_EQ(result, (Numbers{-6.75, -11}));
  f.jacobian(0, at, matrix);
  EXPECT_EQ(matrix, (Numbers{-3.5, 4, -2, -3}));
  f.jvp(0, at, Numbers{1, 10}, result);
  EXPECT_EQ(result, (Numbers{-23.5, -26}));

  Parameters gradient = zeros_like(model.parameters());
  for (const double calls : {1, 2}) {
    f.vjp(0, at, Numbers{1, 10}, result, &gradient);
    EXPECT_EQ(result, (Numbers{36.5, -32}));
    EXPECT_EQ(gradient.values(), (Numbers{2 * calls, 0}));
  }

  f.set_parameters(model.parameters().set("a", 2).set("c", 1));
  f(0, at, result);
  EXPECT_EQ(result, (Numbers{-6, -1}));
}

TEST_P(PlainFunction, WorksOnBlocksOfAMatrixAndLeavesTheRestAlone) {
  constexpr int cells = 700;
  Eigen::MatrixXd field = Eigen::MatrixXd::Random(4, cells);
  Eigen::Matrix<double, 3, Eigen::Dynamic, Eigen::RowMajor> rates = Eigen::MatrixXd::Constant(3, cells, 7);
  const Eigen::MatrixXd before = field;
  Function f(model);
  f(1, field.middleRows(1, 2), rates.topRows(2));
  Parameters gradient = zeros_like(model.parameters());
  Eigen::MatrixXd bars(2, cells);
  f.vjp(1, field.middleRows(1, 2), Eigen::MatrixXd::Ones(2, cells).eval(), bars, &gradient);

  for (int cell = 0; cell < cells; ++cell) {
    const double u = field(1, cell), v = field(2, cell);
    ASSERT_TRUE(agree({rates(0, cell), rates(1, cell), rates(2, cell)},
                      {1.5 * u - u * v + 1, u * u - 3 * v, 7}, 1e-15));
    ASSERT_TRUE(agree({bars(0, cell), bars(1, cell)}, {1.5 - v + 2 * u, -u - 3}, 1e-15));
  }
  EXPECT_TRUE(agree(gradient["a"], field.row(1).sum(), 1e-12));
  EXPECT_EQ(field, before);
}

TEST_P(PlainFunction, RunsANetworkOnArraysOfItsDevice) {
  // y = w2 tanh(w1 x + b1) + b2
  const Expr input = model.feature("input");
  const Network net = model.network("net", mlp({1, 1, 1}, Activation::tanh), device());
  const Parameters parameters = model.parameters().set("net", Numbers{0.5, 0.25, 2, -1});
  Function f(model, {input}, net(input));
  f.set_parameters(parameters);

  const Numbers at{-1, 0, 3}, seeds{1, 2, -1};
  Numbers values, slopes, by_weights(4);
  for (int i = 0; i < 3; ++i) {
    const double h = std::tanh(0.5 * at[i] + 0.25), inner = seeds[i] * 2 * (1 - h * h);
    values.push_back(2 * h - 1);
    slopes.push_back(0.5 * inner);
    const Numbers term{inner * at[i], inner, seeds[i] * h, seeds[i]};
    for (int j = 0; j < 4; ++j) by_weights[j] += term[j];
  }
  for (const Device place : {Device::cpu(), device()}) {
    Buffer in(at, Precision::f64, place), seed(seeds, Precision::f64, place), out(3, Precision::f64, place);
    const auto view = [&](Buffer& buffer) {
      return ArrayView<double>(static_cast<double*>(buffer.data()), 3).on(place);
    };
    f(0, view(in), view(out));
    EXPECT_TRUE(agree(out.values(), values));
    f.jvp(0, view(in), view(seed), view(out));
    EXPECT_TRUE(agree(out.values(), slopes));
    Parameters gradient = zeros_like(parameters);
    f.vjp(0, view(in), view(seed), view(out), &gradient);
    EXPECT_TRUE(agree(out.values(), slopes));
    EXPECT_TRUE(agree(gradient.values("net"), by_weights));
  }
}

TEST_P(PlainFunction, RunsAModelOnArraysOfAnyDevice) {
  Function f(model);
  Buffer in(Numbers{2, 5, 1, 1}, Precision::f64, device()), out(4, Precision::f64, device());
  const auto view = [&](Buffer& buffer) {
    return ArrayView<double>(static_cast<double*>(buffer.data()), 4).on(device());
  };
  f(0.25, view(in), view(out));
  EXPECT_EQ(out.values(), (Numbers{-6.75, -11, 0.75, -2}));
  f.set_parameters(model.parameters().set("c", 1));
  f(0, view(in), view(out));
  EXPECT_EQ(out.values(), (Numbers{-7, -1, 0.5, 0}));
}

TEST_P(PlainFunction, RunsFromCOnArraysOfAnyDevice) {
  const std::string place = device().name();
  costate_options options = COSTATE_OPTIONS_INIT;
  options.arrays_on = place.c_str();
  costate_model* from_c = nullptr;
  costate_function* f = nullptr;
  ASSERT_EQ(costate_model_parse("state u = 1\nu' = t - u^2", &from_c), COSTATE_OK);
  ASSERT_EQ(costate_function_create(from_c, nullptr, &options, &f), COSTATE_OK);
  Buffer in(Numbers{2, 5}, Precision::f64, device()), out(2, Precision::f64, device());
  EXPECT_EQ(costate_function_evaluate(f, 1, static_cast<double*>(in.data()), 2,
                                      static_cast<double*>(out.data()), 2),
            COSTATE_OK);
  EXPECT_EQ(out.values(), (Numbers{-3, -24}));
  costate_function_destroy(f);
  costate_model_destroy(from_c);
}

TEST_P(PlainFunction, RefusesMisuse) {
  Function f(model);
  Numbers two(2), three(3), four(4);
  EXPECT_TRUE(refuses([&] { f(0, three, two); }, {"x has 3 entries", "takes 2"}));
  EXPECT_TRUE(refuses([&] { f(0, four, two); }, {"y holds 1 cells", "2 cells"}));
  EXPECT_TRUE(refuses([&] { f(0, {nullptr, 2}, two); }, {"null"}));
  EXPECT_TRUE(refuses([&] { f(0, four, {four.data(), 2, 2, 1, 1}); }, {"run into each other"}));
  EXPECT_TRUE(refuses([&] { f(0, Function::In(two).on(Device::cuda()), two); }, {"one array is on cuda"}));
  EXPECT_TRUE(refuses([&] { Function(model, {x}, x * y); }, {"'y'", "not among"}));
  EXPECT_TRUE(refuses([&] { Function(model, {x, x}, x); }, {"'x'", "twice"}));
  EXPECT_TRUE(refuses([&] { Function(model, {2 * x}, x); }, {"input 0"}));
  Model other;
  other.parameter("b", 1);
  Parameters foreign = other.parameters();
  EXPECT_TRUE(refuses([&] { f.vjp(0, two, two, two, &foreign); }, {"vjp"}));
}

/// u' = -u^2 from 1, through a routine that fails on request. So u = 1 / (1 + t).
class Adapter : public testing::Test {
 protected:
  struct Trouble {};

  Adapter() {
    const External squared{.name = "squared", .value = [this](External::In x, External::Out y) {
                             if (troubled) throw Trouble();
                             y[0] = x[0] * x[0];
                             return true;
                           }};
    const Expr u = model.state("u", 1);
    model.derivative(u, -squared(u));
  }

  /// u(3) by CVODES, or NaN.
  static double by_cvodes(CvodesSystem& system, bool dense) {
    SUNContext context = nullptr;
    SUNContext_Create({}, &context);
    N_Vector u = N_VNew_Serial(1, context);
    N_VConst(1, u);
    SUNMatrix matrix = dense ? SUNDenseMatrix(1, 1, context) : nullptr;
    SUNLinearSolver linear =
        dense ? SUNLinSol_Dense(u, matrix, context) : SUNLinSol_SPGMR(u, SUN_PREC_NONE, 0, context);
    void* memory = CVodeCreate(CV_BDF, context);
    CVodeInit(memory, CvodesSystem::rhs, 0, u);
    CVodeSetUserData(memory, &system);
    CVodeSStolerances(memory, 1e-10, 1e-12);
    CVodeSetLinearSolver(memory, linear, matrix);
    dense ? CVodeSetJacFn(memory, CvodesSystem::jacobian)
          : CVodeSetJacTimes(memory, nullptr, CvodesSystem::jacobian_times);
    double reached = 0;
    const double result = CVode(memory, 3, u, &reached, CV_NORMAL) == CV_SUCCESS ? array_view(u)(0) : NAN;
    CVodeFree(&memory);
    SUNLinSolFree(linear);
    SUNMatDestroy(matrix);
    N_VDestroy(u);
    SUNContext_Free(&context);
    return result;
  }

  Model model;
  bool troubled = false;
};

TEST_F(Adapter, MakesAnOdeintSystem) {
  namespace odeint = boost::numeric::odeint;
  Function f(model);
  Numbers u{1};
  odeint::integrate_adaptive(odeint::make_controlled(1e-12, 1e-10, odeint::runge_kutta_dopri5<Numbers>()),
                             OdeintSystem(f), u, 0.0, 3.0, 0.1);
  EXPECT_TRUE(agree(u, 0.25, 1e-8));
}

TEST_F(Adapter, MakesACvodesSystemThatKeepsExceptions) {
  Function f(model);
  CvodesSystem system(f);
  for (const bool dense : {true, false}) EXPECT_TRUE(agree(by_cvodes(system, dense), 0.25, 1e-7));
  EXPECT_NO_THROW(system.rethrow());
  troubled = true;
  EXPECT_TRUE(std::isnan(by_cvodes(system, true)));
  EXPECT_THROW(system.rethrow(), Trouble);
  EXPECT_NO_THROW(system.rethrow());
}

}  // namespace
}  // namespace costate::test
