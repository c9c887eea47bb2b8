#include "solvers/linear/linear_system.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "src/backend/workspace.hpp"
#include "src/base/random.hpp"
#include "src/linear/dense_lu.hpp"
#include "tests/support/graph_bench.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Vector = std::vector<double>;

Vector draw(std::size_t count, std::uint64_t seed) {
  detail::Random random(seed);
  Vector values(count);
  for (double& value : values) value = 0.5 + random.uniform();
  return values;
}

/// A x, or A' x, for a square A in rows.
Vector times(const Vector& a, const Vector& x, bool transposed) {
  const std::size_t n = x.size();
  Vector result(n);
  for (std::size_t i = 0; i < n * n; ++i)
    result[transposed ? i % n : i / n] += a[i] * x[transposed ? i / n : i % n];
  return result;
}

bool all_finite(const Vector& x) {
  return std::ranges::all_of(x, [](double value) { return std::isfinite(value); });
}

/// A model with its Newton matrix.
struct Engine {
  Engine(const Model& model, const Options& options, const Batch& batch = {1.0}, const Loss& loss = {})
      : system(model, *detail::BatchData::of(batch), loss, options),
        workspace(detail::Vectors::layout(model.parameters())),
        matrix(detail::linear_system(detail::StageEquations::of_rates(system, workspace), options)) {
    workspace.load("test", model.parameters());
  }

  /// With a lane for each point, at the times 1, 1 + gap, ... Rows beyond a point's are zero.
  void linearise(const std::vector<Vector>& points, const Vector& context = {}, double gap = 1) const {
    Vector t, y;
    for (std::size_t lane = 0; lane < points.size(); ++lane) t.push_back(1 + gap * static_cast<double>(lane));
    for (int row = 0; row < system.rows; ++row) {
      for (const Vector& point : points) y.push_back(row < std::ssize(point) ? point[row] : 0);
    }
    matrix->linearise({static_cast<int>(points.size()), t.data(), y.data(), context.data()});
  }

  Vector solve(int lane, Vector x, bool transposed = false) const {
    matrix->solve(lane, std::array{detail::Side{x.data()}}, transposed, 1e-13);
    return x;
  }

  /// Factors, and recovers a known x from (I - gamma J) x, both ways.
  void expect_jacobian(int lane, double gamma, const Vector& jacobian, double tolerance = 1e-10) const {
    matrix->factor(lane, gamma);
    const Vector x = draw(system.symbols->states, 7);
    for (const bool transposed : {false, true}) {
      Vector b = times(jacobian, x, transposed);
      for (std::size_t i = 0; i < x.size(); ++i) b[i] = x[i] - gamma * b[i];
      EXPECT_LT(scaled_distance(solve(lane, b, transposed), x), tolerance)
          << "lane " << lane << ", gamma " << gamma << ", transposed " << transposed;
    }
  }

  detail::System system;
  detail::Workspace workspace;
  std::unique_ptr<detail::LinearSystem> matrix;
};

Expr shifted(const Expr& u, int by) {
  std::vector<int> indices(u.size());
  for (int i = 0; i < u.size(); ++i) indices[i] = (i + by + u.size()) % u.size();
  return gather(u, indices);
}

/// u[i]' = 3 u[i - 1] - 4 u[i] + u[i + 1]^2 on a ring
Model ring(int n) {
  Model model;
  const Expr u = model.state("u", Vector(n, 1.0));
  model.derivative(u, 3 * shifted(u, -1) - 4 * u + square(shifted(u, 1)));
  return model;
}

Vector ring_jacobian(const Vector& u) {
  const std::size_t n = u.size();
  Vector j(n * n);
  for (std::size_t i = 0; i < n; ++i) {
    j[i * n + (i + n - 1) % n] = 3;
    j[i * n + i] = -4;
    j[i * n + (i + 1) % n] = 2 * u[(i + 1) % n];
  }
  return j;
}

class EachKind : public testing::TestWithParam<LinearSolver> {
 protected:
  static Options options() { return {.linear_solver = GetParam()}; }
};

TEST_P(EachKind, SolvesWithTheJacobianOfEachLane) {
  const Engine p(ring(61), options());
  EXPECT_EQ(p.matrix->kind(), GetParam());
  for (const int lanes : {1, 150, 3}) {
    std::vector<Vector> points(lanes);
    for (int lane = 0; lane < lanes; ++lane) points[lane] = draw(61, lanes + lane);
    p.linearise(points);
    for (int lane = lanes - 1; lane >= 0; lane -= 7) {
      for (const double gamma : {0.3, -0.05, 0.0})
        p.expect_jacobian(lane, gamma, ring_jacobian(points[lane]));
    }
  }
}

TEST_P(EachKind, UsesTimeAndConstantsAndLeavesOutFurtherRows) {
  Model model;
  const Expr x = model.state("x", 1), y = model.state("y", 1), still = model.state("still", 1);
  const Expr a = model.parameter("a", 0), c = model.constant("c", 0), shared = model.parameter("shared", 5);
  model.derivative(x, -a * x * y + shared * still);
  model.derivative(y, c * model.time() * x);
  model.derivative(still, 0);
  const Engine p(model, options(), Batch(2, {1.0}).set(a, {0, 0}).set(c, {0, 0}), {.integral = x * y});
  p.linearise({{2, 3, 1, 99, 0.5}, {4, 5, 1, 99, 0.25}}, {-7, -11});
  p.expect_jacobian(0, 0.1, {-1.5, -1, 5, -7, 0, 0, 0, 0, 0});
  p.expect_jacobian(1, 0.1, {-1.25, -1, 5, -22, 0, 0, 0, 0, 0});
}

TEST_P(EachKind, SolvesStridedColumnsAndTouchesNothingElse) {
  const Engine p(ring(7), options());
  p.linearise({draw(7, 1)});
  p.matrix->factor(0, 0.2);
  for (const bool transposed : {false, true}) {
    for (const auto& [row_stride, stride] : {std::pair<std::size_t, std::size_t>{11, 2}, {1, 9}}) {
      Vector data = draw(80, 2), expected = data;
      for (std::size_t column = 0; column < 5; ++column) {
        Vector x(7);
        for (std::size_t row = 0; row < 7; ++row) x[row] = data[1 + row * row_stride + column * stride];
        x = p.solve(0, x, transposed);
        for (std::size_t row = 0; row < 7; ++row) expected[1 + row * row_stride + column * stride] = x[row];
      }
      std::vector<detail::Side> sides;
      sides.reserve(5);
      for (std::size_t i = 0; i < 5; ++i) sides.push_back({&data[1 + i * stride], row_stride});
      p.matrix->solve(0, sides, transposed, 1e-13);
      EXPECT_EQ(data, expected);
    }
  }
}

TEST_P(EachKind, RobertsonWithEntriesOverManyDecades) {
  Model model;
  const Expr a = model.state("a", 1), b = model.state("b", 0), c = model.state("c", 0);
  model.derivative(a, -0.04 * a + 1e4 * b * c);
  model.derivative(b, 0.04 * a - 1e4 * b * c - 3e7 * square(b));
  model.derivative(c, 3e7 * square(b));
  const Engine p(model, options());
  p.linearise({{1e-3, 1e-8, 1}});
  // The error may be eps times the condition number, which is about 1e4 gamma.
  for (const double gamma : {1e-6, 1.0, 1e3})
    p.expect_jacobian(0, gamma, {-0.04, 1e4, 1e-4, 0.04, -1e4 - 0.6, -1e-4, 0, 0.6, 0}, 1e-11 * (1 + gamma));
}

TEST_P(EachKind, RateSoFastThatRoundingHidesTheResidual) {
  Model model;
  const Expr a = model.state("a", 1), b = model.state("b", 0);
  model.derivative(a, -1e11 * a);
  model.derivative(b, 1e11 * a - b);
  const Engine p(model, options());
  p.linearise({{1, 1}});
  p.matrix->factor(0, 1);
  EXPECT_LT(scaled_distance(p.solve(0, {0.3, 0.7}, true), Vector{(0.3 + 0.35e11) / (1 + 1e11), 0.35}), 1e-12);
}

/// At gamma = 1, M = [[1 - x, -1], [-1, 1 - y]].
Model coupled_pair() {
  Model model;
  const Expr x = model.state("x", 1), y = model.state("y", 1);
  model.derivative(x, square(x) / 2 + y);
  model.derivative(y, square(y) / 2 + x);
  return model;
}

TEST_P(EachKind, PivotsPastAZeroOrTinyDiagonal) {
  const Engine p(coupled_pair(), options());
  for (const double x : {1.0, 1 + 1e-13, 1.3, 1.0}) {
    const Engine fresh(coupled_pair(), options());
    for (const Engine* each : {&p, &fresh}) {
      each->linearise({{x, x}});
      each->expect_jacobian(0, 1, {x, 1, 1, x}, 1e-13);
    }
    EXPECT_EQ(p.solve(0, {0.1, 0.7}), fresh.solve(0, {0.1, 0.7})) << "earlier pivots were kept";
  }
}

TEST_P(EachKind, SingularMatrixSpoilsAllButZerosAndOnlyItsLane) {
  const Engine p(coupled_pair(), options());
  p.linearise({{0, 0}, {3, 4}});
  p.matrix->factor(0, 1);
  p.expect_jacobian(1, 1, {3, 1, 1, 4});
  for (const bool transposed : {false, true}) {
    EXPECT_FALSE(all_finite(p.solve(0, {1, 0.3}, transposed)));
    EXPECT_THAT(p.solve(0, {0, 0}, transposed), Each(0.0));
    EXPECT_FALSE(all_finite(p.solve(1, {NAN, 0}, transposed)));
  }
  p.expect_jacobian(0, 0.5, {0, 1, 1, 0});
}

TEST_P(EachKind, InfiniteDerivativeCountsAsZeroAndDoesNotSpread) {
  Model model;
  const Expr u = model.state("u", Vector(4, 1.0));
  const Expr mix = model.array({-2, 0, 0, 0, 0, -4, 0, 0, 0, 0, -6, 0, 2, 0, 0, -8}, {4, 4});
  model.derivative(u, matmul(mix, sqrt(u)) - 10 * u);
  const Engine p(model, options());
  p.linearise({{0, 1, 1, 1}, {1, 1, -1, 1}});
  p.expect_jacobian(0, 0.5, {-10, 0, 0, 0, 0, -12, 0, 0, 0, 0, -13, 0, 0, 0, 0, -14});
  p.expect_jacobian(1, 0.5, {-11, 0, 0, 0, 0, -12, 0, 0, 0, 0, -10, 0, 1, 0, 0, -14});
}

TEST_P(EachKind, BitsDependOnNoOtherLaneOrEarlierCall) {
  for (const Precision precision : {Precision::f64, Precision::f32}) {
    Model model;
    const Expr u = model.state("u", Vector(5, 1.0));
    const Network network = model.network("n", mlp({1, 19, 1}, Activation::tanh, {.precision = precision}));
    model.derivative(u, network(u) + 1e5 * (u - 1) * shifted(u, 1) - sqrt(u));
    Options settings = options();
    settings.atol = settings.rtol = 1e-3;
    const Engine fresh(model, settings), used(model, settings);
    const Vector point = draw(5, 1), b = draw(5, 2);
    fresh.linearise({point});
    fresh.matrix->factor(0, 1e-3);
    EXPECT_TRUE(all_finite(fresh.solve(0, b)));
    for (const int lanes : {2, 7, 300}) {
      std::vector<Vector> points(lanes, Vector{0, 1, 1 + 1e-7, 1, 9});
      used.linearise(points);
      used.matrix->factor(lanes - 1, 1);
      used.solve(lanes - 1, b);
      points.back() = point;
      used.linearise(points, {}, 0);
      used.matrix->factor(lanes - 1, 1e-3);
      for (const bool transposed : {false, true})
        EXPECT_EQ(used.solve(lanes - 1, b, transposed), fresh.solve(0, b, transposed)) << lanes;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(NewtonMatrix, EachKind,
                         testing::Values(LinearSolver::dense, LinearSolver::sparse, LinearSolver::gmres),
                         [](const auto& info) { return std::string(name(info.param)); });

class NetworkInNewtonMatrix : public EachTarget {};

TEST_P(NetworkInNewtonMatrix, MatchesTheChainRule) {
  Model model;
  const Expr u = model.state("u", Vector(2, 1.0));
  model.derivative(u, model.network("n", mlp({2, 3, 2}), device())(u));
  const Vector w = draw(17, 4);  // 3 x 2 weights, 3 biases, 2 x 3 weights, 2 biases
  const std::vector<Vector> points{{0.1, -0.9}, {-0.4, 0.2}, {-1, -0.3}};
  for (const LinearSolver kind : {LinearSolver::dense, LinearSolver::sparse, LinearSolver::gmres}) {
    Engine p(model, {.linear_solver = kind});
    p.workspace.load("test", model.parameters().set(w));
    p.linearise(points);
    for (int lane = 0; lane < 3; ++lane) {
      Vector jacobian(4);
      for (int h = 0; h < 3; ++h) {
        const double unit = std::tanh(w[2 * h] * points[lane][0] + w[2 * h + 1] * points[lane][1] + w[6 + h]);
        for (int i = 0; i < 4; ++i)
          jacobian[i] += w[9 + i / 2 * 3 + h] * (1 - unit * unit) * w[2 * h + i % 2];
      }
      p.expect_jacobian(lane, -0.7, jacobian);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(NewtonMatrix, NetworkInNewtonMatrix,
                         testing::Values(Target::cpu, Target::simulated, Target::cuda), EachTarget::label);

/// Every rate depends on every state.
Model mean_field(int n) {
  Model model;
  const Expr u = model.state("u", Vector(n, 1.0));
  model.derivative(u, sum(u) / n - u);
  return model;
}

TEST(NewtonMatrixChoice, FollowsSizeAndPattern) {
  const auto chosen = [](const Model& model, const Options& options = {}) {
    return Engine(model, options).matrix->kind();
  };
  EXPECT_EQ(chosen(ring(4)), LinearSolver::dense);
  EXPECT_EQ(chosen(mean_field(200)), LinearSolver::dense);
  EXPECT_EQ(chosen(ring(100)), LinearSolver::sparse);
  EXPECT_EQ(chosen(mean_field(100000)), LinearSolver::gmres);
  EXPECT_EQ(chosen(ring(4), {.preconditioner = [](const Preconditioning&) {}}), LinearSolver::gmres);

  Model long_row;
  const Expr u = long_row.state("u", Vector(2000, 1.0));
  long_row.derivative(u, -u);
  long_row.derivative(long_row.state("total", 0), sum(u));
  EXPECT_EQ(chosen(long_row), LinearSolver::gmres);
}

TEST(NewtonMatrixChoice, RefusesWhatCannotWork) {
  const auto refusal = [](const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); };
  EXPECT_THAT([] { Engine(ring(100000), {.linear_solver = LinearSolver::dense}); },
              refusal("200.0 GB for the 100000 states of this model; use LinearSolver::sparse or gmres"));
  EXPECT_THAT([] { Engine(mean_field(100000), {.linear_solver = LinearSolver::sparse}); },
              refusal("use LinearSolver::gmres, as its Jacobian is dense"));
  for (const LinearSolver kind : {LinearSolver::dense, LinearSolver::sparse}) {
    const Options options{.linear_solver = kind, .preconditioner = [](const Preconditioning&) {}};
    EXPECT_THAT([&] { Engine(ring(4), options); }, refusal("preconditioner is for LinearSolver::gmres"));
  }
}

TEST(NewtonMatrixAtScale, RingOfManyCellsKeepsAConstant) {
  // At u = 1 each row of J sums to 1, and so does each column.
  const Vector ones(100000, 1.0);
  const Engine p(ring(100000), {});
  EXPECT_EQ(p.matrix->kind(), LinearSolver::sparse);
  p.linearise({ones});
  p.matrix->factor(0, 0.5);
  for (const bool transposed : {false, true})
    EXPECT_LT(scaled_distance(p.solve(0, ones, transposed), Vector(100000, 2.0)), 1e-13);
}

/// J = -diag(y), which spans twelve decades.
struct Decays {
  Decays() {
    const Expr u = model.state("u", y);
    model.derivative(u, -square(u) / 2);
    for (int i = 0; i < n; ++i) y[i] = std::pow(10, 12.0 * i / n);
  }

  static constexpr int n = 200;
  Model model;
  Vector y = Vector(n);
};

TEST(Gmres, FailsLoudlyWithoutAPreconditionerAndNeedsOneStepWithAnExactOne) {
  const Decays decays;
  const Engine plain(decays.model, {.linear_solver = LinearSolver::gmres});
  plain.linearise({decays.y});
  plain.matrix->factor(0, 1);
  EXPECT_FALSE(all_finite(plain.solve(0, draw(Decays::n, 1))));

  int calls = 0, changes = 0, transposes = 0;
  const auto exact = [&](const Preconditioning& call) {
    EXPECT_EQ(call.t, 2);
    for (std::size_t i = 0; i < call.x.size(); ++i) call.x[i] /= 1 + call.gamma * call.y[i];
    ++calls;
    changes += call.changed ? 1 : 0;
    transposes += call.transposed ? 1 : 0;
  };
  const Engine p(decays.model, {.preconditioner = exact});
  p.linearise({Vector(Decays::n), decays.y});
  for (const double gamma : {1.0, 0.25}) {
    p.matrix->factor(1, gamma);
    Vector expected(Decays::n);
    for (int i = 0; i < Decays::n; ++i) expected[i] = 1 / (1 + gamma * decays.y[i]);
    for (const bool transposed : {false, true})
      EXPECT_LT(scaled_distance(p.solve(1, Vector(Decays::n, 1.0), transposed), expected), 1e-13);
  }
  EXPECT_EQ(calls, 8);  // One for the step, and one to map the result back.
  EXPECT_EQ(changes, 2);
  EXPECT_EQ(transposes, 4);
}

TEST(Gmres, RestartsAndTakesSidesOfAnySize) {
  const Engine p(ring(300), {.linear_solver = LinearSolver::gmres});
  const Vector point(300, 0.5);
  p.linearise({point});
  p.expect_jacobian(0, 20, ring_jacobian(point));
  for (const double size : {1e-250, 1e250})  // The rows of J sum to zero.
    EXPECT_LT(scaled_distance(p.solve(0, Vector(300, size)), Vector(300, size)), 1e-12);
}

TEST(Gmres, IsNotMisledByAPreconditionerThatIsNotLinear) {
  const auto uneven = [](const Preconditioning& call) {
    for (double& x : call.x) x *= x > 0 ? 1 : 1.1;
  };
  const Engine p(ring(9), {.preconditioner = uneven});
  p.linearise({draw(9, 1)});
  p.expect_jacobian(0, 0.2, ring_jacobian(draw(9, 1)));
}

TEST(Gmres, ExceptionOfAPreconditionerArrivesIntact) {
  struct Own {
    int code;
  };
  bool throws = true;
  const auto preconditioner = [&](const Preconditioning&) {
    if (throws) throw Own{42};
  };
  const Engine p(ring(9), {.preconditioner = preconditioner});
  p.linearise({draw(9, 1)});
  p.matrix->factor(0, 0.2);
  EXPECT_THAT([&] { p.solve(0, draw(9, 2)); }, testing::Throws<Own>(testing::Field(&Own::code, 42)));
  throws = false;
  p.expect_jacobian(0, 0.2, ring_jacobian(draw(9, 1)));
}

template <int Fixed, class T>
void expect_lu(int n, double tolerance) {
  Vector a = draw(n * n, n);
  for (int i = 0; i < n; ++i) a[i * n + i] = 0;  // Only pivoting gets past these.
  for (int i = 0; i < n; ++i) a[i * n + (i + 1) % n] -= 2 * n;
  std::vector<T> factors(a.begin(), a.end());
  std::vector<int> pivots(n);
  detail::lu_factor<Fixed>(n, factors.data(), pivots.data());
  const Vector x = draw(n, 3);
  for (const bool transposed : {false, true}) {
    const Vector b = times(a, x, transposed);
    std::vector<T> solved(b.begin(), b.end());
    detail::lu_solve<Fixed>(n, factors.data(), pivots.data(), transposed, solved.data());
    EXPECT_LT(scaled_distance(Vector(solved.begin(), solved.end()), x), tolerance) << n << " " << transposed;
  }
}

TEST(DenseLu, SolvesAtFixedAndFreeSizes) {
  for (const int n : {1, 2, 3, 4, 5, 10, 20, 67}) expect_lu<0, double>(n, 1e-14);
  expect_lu<1, double>(1, 1e-14);
  expect_lu<3, double>(3, 1e-14);
  expect_lu<6, double>(6, 1e-14);
  expect_lu<7, double>(7, 1e-14);
  expect_lu<4, float>(4, 1e-5);
  expect_lu<32, float>(32, 1e-5);
}

template <int Fixed>
void expect_singular() {
  Vector a{1, 2, 0, 2, 4, 0, 0, 0, 1};
  std::vector<int> pivots(3);
  detail::lu_factor<Fixed>(3, a.data(), pivots.data());
  for (const bool transposed : {false, true}) {
    Vector x{0, 1, 0}, zeros(3);
    detail::lu_solve<Fixed>(3, a.data(), pivots.data(), transposed, x.data());
    detail::lu_solve<Fixed>(3, a.data(), pivots.data(), transposed, zeros.data());
    EXPECT_FALSE(all_finite(x));
    EXPECT_THAT(zeros, Each(0.0));
  }
}

TEST(DenseLu, SingularMatrixSpoilsAllButZeros) {
  expect_singular<0>();
  expect_singular<3>();
}

}  // namespace
}  // namespace costate::test
