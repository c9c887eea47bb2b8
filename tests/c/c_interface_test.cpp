#include <costate/costate.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <memory>
#include <thread>

#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using Numbers = std::vector<double>;

testing::AssertionResult succeeds(int status) {
  return status == COSTATE_OK ? testing::AssertionSuccess()
                              : testing::AssertionFailure() << costate_last_error();
}

testing::AssertionResult gives(int status, int expected, std::initializer_list<std::string_view> words) {
  if (status != expected) return testing::AssertionFailure() << "the status is " << status;
  return mentions(costate_last_error(), words);
}

/// Calls a `create`, whose last argument is the place for the handle.
template <class Handle, class Create, class... Arguments>
std::shared_ptr<Handle> made(void (*destroy)(Handle*), Create create, Arguments... arguments) {
  Handle* handle = nullptr;
  EXPECT_TRUE(succeeds(create(arguments..., &handle)));
  return {handle, destroy};
}

/// u = u0 / (1 + k c u0 t), with the square as an external call.
class FromC : public testing::Test {
 protected:
  FromC() {
    const costate_external squared{.struct_size = sizeof(costate_external),
                                   .name = "squared",
                                   .inputs = 1,
                                   .outputs = 1,
                                   .value = [](const double* x, double* y, void*) { return *y = *x * *x, 0; },
                                   .jacobian = nullptr,
                                   .vjp = [](const double* x, const double* y_cotangent, double* x_cotangent,
                                             void*) { return *x_cotangent = 2 * *x * *y_cotangent, 0; },
                                   .user = nullptr};
    EXPECT_TRUE(succeeds(costate_model_bind(model.get(), &squared)));
    parameters = made(costate_parameters_destroy, costate_parameters_create, model.get());
    gradient = made(costate_parameters_destroy, costate_gradient_create, model.get());
    options.rtol = 1e-9;
    options.atol = 1e-11;
  }

  static double value(const std::shared_ptr<costate_parameters>& of, const char* name) {
    double result = NAN;
    EXPECT_TRUE(succeeds(costate_parameters_get(of.get(), name, &result, 1)));
    return result;
  }

  std::shared_ptr<costate_model> model = made(costate_model_destroy, costate_model_parse, R"(
param k = 0.5
const c = 1
state u = 2
extern squared(1) -> 1
net f = mlp(1, 1; tanh)
observe twice = 2*u
u' = -k*c*squared(u))");
  std::shared_ptr<costate_parameters> parameters, gradient;
  costate_options options = COSTATE_OPTIONS_INIT;
};

TEST_F(FromC, EvaluatesAndDifferentiates) {
  const auto function = [&](const char* name) {
    return made(costate_function_destroy, costate_function_create, model.get(), name, nullptr);
  };
  const Numbers x{2, 3};
  Numbers y(2);
  const auto rhs = function(nullptr), net = function("f");
  EXPECT_TRUE(succeeds(costate_function_evaluate(rhs.get(), 0, x.data(), 2, y.data(), 2)));
  EXPECT_EQ(y, (Numbers{-2, -4.5}));
  EXPECT_TRUE(
      succeeds(costate_function_vjp(rhs.get(), 0, x.data(), 2, x.data(), 2, y.data(), gradient.get())));
  EXPECT_EQ(y, (Numbers{-4, -9}));
  EXPECT_EQ(value(gradient, "k"), -35);
  EXPECT_TRUE(succeeds(costate_function_jacobian_columns(rhs.get(), 0, x.data(), 1, y.data(), 1)));
  EXPECT_EQ(y[0], -2);
  EXPECT_TRUE(succeeds(costate_function_evaluate(function("twice").get(), 0, x.data(), 2, y.data(), 2)));
  EXPECT_EQ(y, (Numbers{4, 6}));

  const std::string file = testing::TempDir() + "costate_from_c.safetensors";
  EXPECT_TRUE(succeeds(costate_parameters_set(gradient.get(), "f", x.data(), 2)));
  EXPECT_TRUE(succeeds(costate_parameters_save(gradient.get(), "f", file.c_str())));
  EXPECT_TRUE(succeeds(costate_parameters_load(parameters.get(), "f", file.c_str())));
  std::filesystem::remove(file);
  EXPECT_TRUE(succeeds(costate_function_set_parameters(net.get(), parameters.get())));
  EXPECT_TRUE(succeeds(costate_function_evaluate(net.get(), 0, x.data(), 2, y.data(), 2)));
  EXPECT_EQ(y, (Numbers{7, 9}));
}

TEST_F(FromC, SolvesAndPullsBack) {
  for (const char* method : {"auto", "bdf"}) {
    options.method = method;
    const auto solver = made(costate_solver_destroy, costate_solver_create, model.get(), &options);
    const Numbers times{1, 3}, seeds{1, 4};
    const double initial = 2;
    const costate_span span{sizeof span, 0, &initial, 1, times.data(), 2};
    Numbers states(2);
    double by_initial = 0;
    EXPECT_TRUE(succeeds(costate_solver_solve(solver.get(), parameters.get(), &span, states.data(), 2)));
    EXPECT_TRUE(agree(states, {1, 0.5}));
    EXPECT_TRUE(succeeds(costate_parameters_zero(gradient.get())));
    EXPECT_TRUE(succeeds(costate_solver_pullback(solver.get(), parameters.get(), &span, seeds.data(), 2,
                                                 gradient.get(), &by_initial)));
    EXPECT_TRUE(agree({value(gradient, "k"), by_initial}, {-4, 0.5}));
  }
}

// 3 z^2 / 2 + log z falls at the rate p, from where z + z^3 = 1.
TEST_F(FromC, SolvesAConstraint) {
  model = made(costate_model_destroy, costate_model_parse,
               "param p = 2\nstate x = 1\nalgebraic z = 0.1\nx' = -p*z\n0 = z + z^3 - x");
  parameters = made(costate_parameters_destroy, costate_parameters_create, model.get());
  gradient = made(costate_parameters_destroy, costate_gradient_create, model.get());
  const auto solver = made(costate_solver_destroy, costate_solver_create, model.get(), &options);
  const Numbers times{1}, seeds{0, 1};
  const costate_span span{sizeof span, 0, nullptr, 0, times.data(), 1};
  Numbers states(2);
  EXPECT_TRUE(succeeds(costate_solver_solve(solver.get(), parameters.get(), &span, states.data(), 2)));
  EXPECT_TRUE(succeeds(costate_solver_pullback(solver.get(), parameters.get(), &span, seeds.data(), 2,
                                               gradient.get(), nullptr)));
  EXPECT_TRUE(agree({states[1], value(gradient, "p")}, {0.1771171396, -0.1618821745}));
}

TEST_F(FromC, GivesTheLossOfAFileWithItsGradient) {
  const Numbers times{1};
  const costate_span span{sizeof span, 0, nullptr, 0, times.data(), 1};
  double loss = 0;
  const auto without = made(costate_solver_destroy, costate_solver_create, model.get(), &options);
  EXPECT_EQ(costate_solver_loss(without.get(), parameters.get(), &span, &loss, nullptr), COSTATE_ERROR);
  model = made(costate_model_destroy, costate_model_parse,
               "param k = 2\nstate x = 0\nx' = k\nintegral 3*x^2\npenalty k");
  parameters = made(costate_parameters_destroy, costate_parameters_create, model.get());
  gradient = made(costate_parameters_destroy, costate_gradient_create, model.get());
  const auto solver = made(costate_solver_destroy, costate_solver_create, model.get(), &options);
  for (costate_parameters* sum : {gradient.get(), static_cast<costate_parameters*>(nullptr), gradient.get()})
    EXPECT_TRUE(succeeds(costate_solver_loss(solver.get(), parameters.get(), &span, &loss, sum)));
  EXPECT_TRUE(agree({loss, value(gradient, "k")}, {6, 10}));
}

TEST_F(FromC, BoundsItsStepsAndEstimatesItsError) {
  const Numbers times{3};
  const costate_span span{sizeof span, 0, nullptr, 0, times.data(), 1};
  options.rtol = options.atol = 1e-2;
  options.check = 1;
  for (const double max_step : {0.0, 0.1}) {
    options.max_step = max_step;
    const auto solver = made(costate_solver_destroy, costate_solver_create, model.get(), &options);
    double u = 0, estimate = 0;
    EXPECT_NE(costate_solver_error_estimate(solver.get(), &estimate, nullptr), 0);
    EXPECT_TRUE(succeeds(costate_solver_solve(solver.get(), parameters.get(), &span, &u, 1)));
    EXPECT_TRUE(succeeds(costate_solver_error_estimate(solver.get(), &estimate, nullptr)));
    EXPECT_EQ(std::abs(u - 0.5) < 1e-7, max_step > 0);
    EXPECT_TRUE(agree(estimate, std::abs(u / 0.5 - 1), 0.5));
  }
}

TEST_F(FromC, StepsAndKeepsTheStateOnFailure) {
  const auto stepper = made(costate_stepper_destroy, costate_stepper_create, model.get(), &options, 0.0);
  double u = 0, reached = 0;
  EXPECT_TRUE(succeeds(costate_initial_state(parameters.get(), &u, 1)));
  EXPECT_TRUE(succeeds(costate_stepper_advance(stepper.get(), parameters.get(), 1, &u, 1, &reached)));
  EXPECT_TRUE(agree({u, reached}, {1, 1}));
  u = -1;
  EXPECT_TRUE(gives(costate_stepper_advance(stepper.get(), parameters.get(), 9, &u, 1, &reached),
                    COSTATE_FAILED, {"costate_stepper_advance", "t = "}));
  EXPECT_EQ((Numbers{u, reached}), (Numbers{-1, 1}));
}

TEST_F(FromC, TrainsCells) {
  const auto cells = made(costate_cells_destroy, costate_cells_create, model.get(), "c", &options);
  const auto adam = made(costate_adam_destroy, costate_adam_create, 0.05, 0.0, 0.0);
  const auto array = [](Numbers& numbers) { return costate_array{numbers.data(), 1, numbers.size(), 0, 0}; };
  Numbers c{1, 3};
  for (int i = 0; i < 200; ++i) {
    Numbers before{1, 1}, after = before;
    costate_cell_arrays arrays{sizeof arrays, array(after), array(c), {}, {}};
    ASSERT_TRUE(succeeds(costate_cells_advance(cells.get(), parameters.get(), 0, 1, &arrays)));
    Numbers errors{after[0] - 0.5, after[1] - 0.25};  // Zero for k = 1.
    const costate_array bars = array(errors);
    arrays.states = array(before);
    costate_parameters_zero(gradient.get());
    ASSERT_TRUE(succeeds(costate_cells_pullback(cells.get(), parameters.get(), 0, 1, &arrays, &bars,
                                                gradient.get(), nullptr)));
    ASSERT_TRUE(succeeds(costate_adam_step(adam.get(), parameters.get(), gradient.get())));
  }
  EXPECT_TRUE(agree({value(parameters, "k"), value(parameters, "c")}, {1, 1}, 1e-3));
}

TEST_F(FromC, TakesAnInput) {
  model = made(costate_model_destroy, costate_model_parse, "input flow linear\nstate u = 0\nu' = flow");
  parameters = made(costate_parameters_destroy, costate_parameters_create, model.get());
  costate_stepper* none = nullptr;
  EXPECT_TRUE(gives(costate_stepper_create(model.get(), nullptr, 0, &none), COSTATE_ERROR, {"'flow'"}));
  const Numbers times{0, 2}, values{1, 3};
  EXPECT_TRUE(succeeds(costate_model_set_input(model.get(), "flow", times.data(), values.data(), 2)));
  const auto stepper = made(costate_stepper_destroy, costate_stepper_create, model.get(), &options, 0.0);
  double u = 0;
  EXPECT_TRUE(succeeds(costate_stepper_advance(stepper.get(), parameters.get(), 2, &u, 1, nullptr)));
  EXPECT_TRUE(agree(u, 4));
}

TEST_F(FromC, ReportsMisuse) {
  costate_model* other = model.get();
  EXPECT_TRUE(gives(costate_model_parse("state x = 1\nx' = -q*x", &other), COSTATE_ERROR, {":2:", "'q'"}));
  EXPECT_EQ(other, nullptr);
  EXPECT_TRUE(gives(costate_model_load("absent.model", &other), COSTATE_ERROR, {"absent.model"}));
  EXPECT_TRUE(gives(costate_model_describe(nullptr, nullptr, nullptr), COSTATE_ERROR, {"'model'", "null"}));
  Numbers two(2);
  EXPECT_TRUE(
      gives(costate_parameters_get(parameters.get(), "k", two.data(), 2), COSTATE_ERROR, {"2 numbers"}));
  EXPECT_TRUE(gives(costate_parameters_set(parameters.get(), "k", two.data(), -1), COSTATE_ERROR, {"-1"}));
  options.method = "euler";
  costate_solver* solver = nullptr;
  EXPECT_TRUE(
      gives(costate_solver_create(model.get(), &options, &solver), COSTATE_ERROR, {"euler", "tsit5"}));
}

TEST_F(FromC, RefusesAStructOfAnUnknownSize) {
  costate_solver* solver = nullptr;
  options.struct_size = 0;
  EXPECT_TRUE(
      gives(costate_solver_create(model.get(), &options, &solver), COSTATE_ERROR, {"'options'", "INIT"}));
  options.struct_size = sizeof options + 8;
  EXPECT_TRUE(gives(costate_solver_create(model.get(), &options, &solver), COSTATE_ERROR,
                    {"later release", costate_version()}));

  const costate_external external{};
  EXPECT_TRUE(gives(costate_model_bind(model.get(), &external), COSTATE_ERROR, {"'external'", "INIT"}));
  const costate_span span{};
  const auto plain = made(costate_solver_destroy, costate_solver_create, model.get(), nullptr);
  EXPECT_TRUE(gives(costate_solver_solve(plain.get(), parameters.get(), &span, nullptr, 0), COSTATE_ERROR,
                    {"'span'", "INIT"}));
  const costate_cell_arrays arrays{};
  const auto cells = made(costate_cells_destroy, costate_cells_create, model.get(), nullptr, nullptr);
  EXPECT_TRUE(gives(costate_cells_advance(cells.get(), parameters.get(), 0, 1, &arrays), COSTATE_ERROR,
                    {"'arrays'", "INIT"}));
}

TEST_F(FromC, RefusesOptionsThatWouldBeLost) {
  costate_function* function = nullptr;
  EXPECT_TRUE(
      gives(costate_function_create(model.get(), "f", &options, &function), COSTATE_ERROR, {"'rtol'"}));
  options.sensitivity = "forward";
  costate_stepper* stepper = nullptr;
  EXPECT_TRUE(
      gives(costate_stepper_create(model.get(), &options, 0, &stepper), COSTATE_ERROR, {"'sensitivity'"}));
  options.cell_threads = 2;
  costate_solver* solver = nullptr;
  EXPECT_TRUE(
      gives(costate_solver_create(model.get(), &options, &solver), COSTATE_ERROR, {"'cell_threads'"}));
  options.no_compile = 1;
  costate_cells* cells = nullptr;
  EXPECT_TRUE(
      gives(costate_cells_create(model.get(), nullptr, &options, &cells), COSTATE_ERROR, {"'no_compile'"}));
}

TEST_F(FromC, ANegativeResultOfACallbackIsAnErrorAndAPositiveOneAFailure) {
  int result = 0;
  costate_external squared = COSTATE_EXTERNAL_INIT;
  squared.name = "squared";
  squared.inputs = squared.outputs = 1;
  squared.value = [](const double*, double*, void* user) { return *static_cast<int*>(user); };
  squared.user = &result;
  EXPECT_TRUE(succeeds(costate_model_bind(model.get(), &squared)));
  const auto stepper = made(costate_stepper_destroy, costate_stepper_create, model.get(), nullptr, 0.0);
  double u = 2;
  result = -1;
  EXPECT_TRUE(gives(costate_stepper_advance(stepper.get(), parameters.get(), 1, &u, 1, nullptr),
                    COSTATE_ERROR, {"'squared'", "reserved"}));
  result = 7;
  EXPECT_EQ(costate_stepper_advance(stepper.get(), parameters.get(), 1, &u, 1, nullptr), COSTATE_FAILED);
  EXPECT_EQ(u, 2);
}

TEST_F(FromC, EightThreadsSharingTheModelGiveTheSerialResults) {
  const auto work = [&](int i) {
    costate_options own = options;
    own.method = std::array{"auto", "esdirk", "bdf", "odeint_cash_karp"}.at(i % 4);
    const auto sum = made(costate_parameters_destroy, costate_gradient_create, model.get());
    const auto solver = made(costate_solver_destroy, costate_solver_create, model.get(), &own);
    const auto cells = made(costate_cells_destroy, costate_cells_create, model.get(), nullptr, &own);
    const auto stepper = made(costate_stepper_destroy, costate_stepper_create, model.get(), &own, 0.0);
    const auto net = made(costate_function_destroy, costate_function_create, model.get(), "f", nullptr);
    const double end = 1 + i, seed = 1;
    const costate_span span{sizeof span, 0, nullptr, 0, &end, 1};
    Numbers found{2, 2, 0};
    const costate_cell_arrays arrays{sizeof arrays, {&found[1], 1, 1, 0, 0}, {}, {}, {}};
    EXPECT_TRUE(
        succeeds(costate_stepper_advance(stepper.get(), parameters.get(), end, found.data(), 1, nullptr)));
    EXPECT_TRUE(succeeds(costate_cells_advance(cells.get(), parameters.get(), 0, end, &arrays)));
    EXPECT_TRUE(succeeds(costate_function_evaluate(net.get(), 0, &end, 1, &found[2], 1)));
    EXPECT_TRUE(succeeds(
        costate_solver_pullback(solver.get(), parameters.get(), &span, &seed, 1, sum.get(), nullptr)));
    found.push_back(value(sum, "k"));
    return found;
  };
  std::vector<Numbers> parallel(8);
  {
    std::vector<std::jthread> threads(8);
    for (int i = 0; i < 8; ++i) threads[i] = std::jthread([&, i] { parallel[i] = work(i); });
  }
  for (int i = 0; i < 8; ++i) {
    EXPECT_EQ(parallel[i], work(i));
    const double u = 2.0 / (2 + i);
    EXPECT_TRUE(agree({parallel[i][0], parallel[i][1], parallel[i][3]}, {u, u, -(1 + i) * u * u}));
  }
}

}  // namespace
}  // namespace costate::test
