// Differential-algebraic systems and mass matrices.
#include <costate/model_file.hpp>
#include <numbers>

#include "tests/support/references.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Constraints = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, Constraints,
                         (Settings{{Method::esdirk, Method::idas}}.only(Target::cpu).all()),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Constraints, kernels({Method::esdirk}).only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(Constraints, HoldFromAWrongFirstGuess) {
  const Expr x = model.state("x", 1.0), z = model.algebraic("z", -4.0);
  rate(x, -model.parameter("p", 2) * z);
  model.equation(0, z + pow(z, 3) - x);
  const Evaluation result = evaluate({1.0}, z);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["p"]}, {0.1771171396, -0.1618821745}));
  EXPECT_EQ(result.of(z)[0], 0);
  EXPECT_TRUE(agree(record({0.0, 1.0}).of(z), {0.6823278038, 0.1771171396}));
}

// With z = k x, x falls to 1.5 at t = 2 ln(4/3). It then jumps to 3, and k doubles.
TEST_P(Constraints, HoldAgainAfterEachEvent) {
  const Expr x = model.state("x", 2.0), z = model.algebraic("z", 0.0), gain = model.constant("gain", 1);
  k = model.parameter("k", 0.5);
  rate(x, -z);
  model.equation(sinh(z), sinh(gain * k * x));
  model.when(falls(z / gain, 1.5 * k), {{x, 3}, {gain, 2}});
  const Evaluation result = evaluate({1.0}, {.observed = z, .integral = z});
  const double end = 3 * b * 16 / 9;
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["k"]}, {end + 0.5 + 3 - end, 2 * end}));
}

// Base is added to an acid. Newton's full step would pass the pole at 0, and end at the root -0.01.
TEST_P(Constraints, KeepToTheirBranchAcrossAnEvent) {
  const Expr base = model.state("base", 0.0), h = model.algebraic("h", 1e-7),
             dose = model.parameter("dose", 0.02);
  rate(base, 0 * base);
  model.equation(h + base, 1e-14 / h + 0.01);
  model.at({0.5}, {{base, dose}});
  const Evaluation result = evaluate({1.0}, -log(h));
  EXPECT_TRUE(agree(result.loss(), std::log(1e12)));
  EXPECT_TRUE(agree(result.by_parameters()["dose"], 100));
}

TEST(AlgebraicStates, KeepToTheirBranchesHoweverManyTheyAre) {
  const std::vector<double> doses = linspace(0.004, 0.008, 300);
  Model model;
  const Expr dose = model.array(doses, {300, 1});
  const Expr base = model.state("base", 0 * dose), h = model.algebraic("h", 1e-4 * dose);
  model.derivative(base, 0 * base);
  model.equation(h + base, 1e-14 / h + 0.003);
  model.at({0.5}, {{base, dose}});
  std::vector<double> exact = doses;
  for (double& value : exact) value = 1e-14 / (value - 0.003);
  EXPECT_TRUE(agree(solve(model, {1.0}).of(h), exact));
}

TEST(AlgebraicStates, CrossAPoleIfTheyMust) {
  const ModelFile file =
      ModelFile::parse("algebraic v = 1\nstate x = 0\nx' = v\n0 = v/(1 - exp(-v)) - 2/(exp(2) - 1)");
  EXPECT_TRUE(agree(solve(file.model(), {1.0}).states(), {-2, -2}));
}

// The matrix is singular, with x + y = 2 u. So the difference d obeys 2 C d' = 2 (u - d), and u jumps.
TEST_P(Constraints, ComeFromASingularMassMatrix) {
  const Expr x = model.state("x", 1.0), y = model.state("y", 1.0), c = model.parameter("C", 2);
  const Expr u = select(t > 1, 3, 0), d = x - y;
  model.equation(c * model.rate(x) - c * model.rate(y), u - d);
  model.equation(2 * c * (model.rate(y) - model.rate(x)), 2 * (d - u) + x + y - 2 * u);
  const Evaluation result = evaluate({2.0}, x);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["C"]}, {3 + 1.5 * (1 - a), -1.5 * a / 4}));
}

using OnTheHost = EachSetting;
INSTANTIATE_TEST_SUITE_P(Constraints, OnTheHost,
                         (Settings{{Method::esdirk, Method::idas}}.only(Target::cpu).all()),
                         EachSetting::label);

TEST_P(OnTheHost, RobertsonGivesTheReferenceOfItsOde) {
  const ReferenceProblem ode("tests/reference/robertson.json");
  const ModelFile file = ModelFile::parse(R"(
    state y1 = 1, y2 = 0
    algebraic y3 = 0.5
    param k1 = 0.04, k2 = 30000000, k3 = 10000
    y1' = -k1*y1 + k3*y2*y3
    y2' = k1*y1 - k2*y2^2 - k3*y2*y3
    y1 + y2 + y3 = 1
    let observed = (y1^2 + 1e8*y2^2 + y3^2)/2)");
  model = file.model();
  options.atol = {};
  const Batch batch(ode.numbers.at("times"));
  const Evaluation result = evaluate(batch, file["observed"]);
  EXPECT_LT(gradient_error(result.by_parameters().values(), ode.numbers.at("dL_dp"), ode.numbers.at("p")),
            1e-5);
  EXPECT_TRUE(agree(record(batch).states(), ode.numbers.at("states")));
}

// Linear finite elements for the heat equation. A sine is an eigenvector of both matrices.
TEST_P(OnTheHost, ASparseMassMatrixStaysSparse) {
  constexpr int size = 60;
  const double angle = std::numbers::pi / (size + 1);
  std::vector<double> sine(size);
  std::vector<SparseEntry> beside;
  for (int i = 0; i < size; ++i) sine[i] = std::sin(angle * (i + 1));
  for (int i = 1; i < size; ++i) beside.insert(beside.end(), {{i, i - 1, 1}, {i - 1, i, 1}});
  const Expr u = model.state("u", sine), change = model.rate(u), m = model.parameter("m", 4);
  model.equation(m * change + sparse_matmul(size, beside, change),
                 1000 * (sparse_matmul(size, beside, u) - 2 * u));
  const double mass = 4 + 2 * std::cos(angle), decay = 1000 * (2 - 2 * std::cos(angle)) / mass;
  const Evaluation result = evaluate({1.0}, u[20]);
  const double end = sine[20] * std::exp(-decay);
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["m"]}, {end, end * decay / mass}));
  EXPECT_EQ(result.choices().linear_solver, LinearSolver::sparse);
}

TEST_P(OnTheHost, TakeNetworksInputsAndMembersOfTheirOwn) {
  const Expr x = model.state("x", 0.0), gain = model.parameter("gain", 1);
  const Expr load = model.input("load", {{0, 0.5, 1}, {1, -1, 2}}, Interpolation::held);
  const Expr current = gain * load + model.network("net", mlp({1, 5, 1}))(x) + abs(x - 0.2);
  Model ode = model;
  ode.derivative(x, current);
  const Expr z = model.algebraic("z", 0.0);
  model.derivative(x, z);
  model.equation(z + pow(z, 3), current + pow(current, 3));
  const Batch batch = Batch(3, {0.3, 0.5, 1.2}).set(gain, {0.5, 1, 2});
  const Evaluation result = evaluate(batch, square(z)),
                   expected =
                       Objective(ode, batch, square(current), {.rtol = 1e-10}).evaluate(ode.parameters());
  EXPECT_TRUE(agree(result.loss(), expected.loss()));
  EXPECT_TRUE(agree(result.by_parameters().values(), expected.by_parameters().values()));
  EXPECT_TRUE(agree(result.buffer(gain).values(), expected.buffer(gain).values()));
}

// From the Test Set for IVP Solvers, by Mazzia and Magherini, with its published solution.
TEST(Transistor, HasFiveDigitsAtDefaultOptions) {
  const ModelFile file = ModelFile::load("tests/reference/transistor.model");
  const std::vector<double> published{-0.5562145012262709e-2, 3.006522471903042, 2.849958788608128,
                                      2.926422536206241,      2.704617865010554, 2.761837778393145,
                                      4.770927631616772,      1.236995868091548};
  const Solution solution = solve(file.model(), {0.2});
  ASSERT_TRUE(solution.ok()) << solution.failure();
  for (std::size_t i = 0; i < published.size(); ++i)
    EXPECT_TRUE(agree(solution.states()[i], published[i], 1e-5)) << i;
}

Solution solved(std::string_view text, double end = 1) {
  return solve(ModelFile::parse(text).model(), {end});
}

TEST(MassMatrices, ThatAreDiagonalLeaveAnOde) {
  const Solution solution = solved("state x = 1\n(1 + x)*x' = -x");
  EXPECT_TRUE(agree(solution.states(), 0.5671432904, 1e-5));  // x + ln x = 0
  EXPECT_NE(solution.choices().method, Method::esdirk);
}

// The difference d = x - y obeys C d' = -d, and x = d/2. The charge C d is a state that has no column.
TEST(MassMatrices, LeaveTheColumnsOfAJacobianAlone) {
  const Model model =
      ModelFile::parse("param C = 2\nconst one = 1\nstate x = 3, y = 1\nC*x' - C*y' = one*(y - x)\n0 = x + y")
          .model();
  const Jacobian jacobian = Solver(model, {.by_initial = true}).jacobian(model.parameters(), {1.0});
  const double x = std::exp(-0.5);
  EXPECT_TRUE(agree(std::span(jacobian.values).first(6), {x / 4, 0, x / 2, -x / 2, x / 2, -x / 2}, 1e-5));
}

TEST(MassMatrices, HaveTheRankThatTheConstantsGiveThem) {
  const ModelFile file = ModelFile::parse("state x = 1, y = 5\nconst eps = 0\nx' = -y\neps*y' = x - y");
  EXPECT_TRUE(agree(solve(file.model(), {1.0}).states(), {std::exp(-1.0), std::exp(-1.0)}, 1e-5));
  EXPECT_FALSE(solve(file.model(), file.model().parameters().set("eps", 0.1), {1.0}).ok());
}

TEST(AlgebraicStates, MayBePartOfAnArray) {
  EXPECT_TRUE(
      agree(solved("state u[3] = 0\nu[1]' = u[0] + u[2]\nu[0] = 2*t\n0 = u[2] - 1").states(), {2, 2, 1}));
}

TEST(AlgebraicStates, ThatAreOnlyRoundingCostNoSteps) {
  const Solution solution =
      solved("state x = 1, y = 3\nalgebraic z = 1\nx' = cos(t)\ny' = 3*cos(t)\n0 = z + 3*x - y", 10);
  EXPECT_TRUE(solution.ok()) << solution.failure();
  EXPECT_LT(solution.stats().steps + solution.stats().rejected_steps, 300);
}

// z is the small difference of two large states, and passes their rounding on to u.
TEST(AlgebraicStates, PassOnTheirRounding) {
  const ModelFile file = ModelFile::parse(
      "state x = 2, y = 1, u = 1\nalgebraic z = 0\nx' = cos(t) - z\ny' = cos(t)\n0 = z - x + y\nu' = z - "
      "2*u");
  const Solution solution = solve(file.model(), {100.0}, {.rtol = 1e-11, .max_steps = 20000});
  ASSERT_TRUE(solution.ok()) << solution.failure();
  EXPECT_NEAR(solution.of(file["u"])[0], 0, 1e-12);
}

// A dense pattern of this size would take 40 GB. The uniform solution has w = u/2.
TEST(AlgebraicStates, StaySparseOnALongGrid) {
  const Solution solution = solved(
      "state u[100000] = 1\nalgebraic w[100000] = 0\nu' = -w\n0 = 2*w[0] - u[0]\n0 = w[1:] + w[:-1]/2 - "
      "0.75*u[1:]");
  ASSERT_TRUE(solution.ok()) << solution.failure();
  EXPECT_TRUE(agree(solution.states().back(), std::exp(-0.5) / 2, 1e-5));
}

TEST(AlgebraicStates, PassOnANarrowPulse) {
  EXPECT_TRUE(agree(
      solved("state x = 0\nalgebraic z = 0\nx' = z\n0 = z + z^3 - 1e-3*exp(-((t - 0.7)/1e-3)^2)").states()[0],
      1e-6 * std::sqrt(std::numbers::pi), 1e-4));
}

TEST(AlgebraicStates, FailWhereAConstraintHasNoSolutionOrIsSingular) {
  EXPECT_TRUE(mentions(solved("state x = 1\nalgebraic z = 1\nx' = z\n0 = z^2 + x").failure(),
                       {"t = 0:", "constraints on 'z'", "no solution", "first guess"}));
  EXPECT_TRUE(mentions(solved("state x = 1\nalgebraic z = 1\nx' = -2\n0 = z^2 - x").failure(),
                       {"t = 0.", "constraints on 'z'", "singular there"}));
  EXPECT_NEAR(solved("state x = 1\nalgebraic z = 1\nx' = -2\n0 = z^2 - x").outcome().time, 0.5, 1e-6);
  EXPECT_TRUE(
      mentions(solved("state x = 1\nalgebraic v = 0, w = 1\nx' = v\nv + w = x\n2*v + 2*w = 2*x").failure(),
               {"t = 0:", "constraints on 'v', 'w'", "singular there"}));
}

TEST(AlgebraicStates, AreRefusedWithTheLinesAtFault) {
  const auto is_refused = [](std::string_view text, std::initializer_list<std::string_view> words) {
    return refuses([&] { solved(text); }, words);
  };
  EXPECT_TRUE(is_refused("state x = 1, v = 0\nalgebraic f = 0\nx' = v\nv' = f\n0 = x - cos(t)",
                         {"index is higher", "line 5"}));
  EXPECT_TRUE(is_refused("state x = 0, y = 0\nalgebraic i = 0\nx' - y' = i\n0 = x - t\n0 = y",
                         {"index is higher", "line 3", "line 4", "line 5"}));
  EXPECT_TRUE(is_refused("state x = 1\nalgebraic z = 0\nx' = z", {"2:11", "1 too few"}));
  EXPECT_TRUE(is_refused("state x = 1\nx' = 1\n0 = x", {"3:1", "1 too many"}));
  EXPECT_TRUE(is_refused("state x = 1, z = 0\nx' = z\n0 = z - 1", {"'z' has no derivative", "'algebraic'"}));
  EXPECT_TRUE(is_refused("algebraic z = 0\nz' = 1", {"2:1", "'z' is algebraic"}));
  EXPECT_TRUE(is_refused("state x = 1\nx'^2 = x", {"line 2", "not linear"}));
  EXPECT_TRUE(
      is_refused("state x = 1, y = 1\nx' + x*y' = 1\ny' - x' = 1", {"line 2", "solve(matrix, forces)"}));
  EXPECT_TRUE(refuses(
      [] { solve(ModelFile::parse("algebraic z = 0\n0 = z - t").model(), {1.0}, {.method = Method::tsit5}); },
      {"tsit5", "esdirk or idas"}));
}

}  // namespace
}  // namespace costate::test
