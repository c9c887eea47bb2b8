// A loss as residuals: against closed forms, and against the objective's own value and adjoint gradient.
#include "src/train/objective/residuals.hpp"

#include <map>
#include <numbers>
#include <numeric>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using detail::Linearisation;
using detail::Residuals;

double squares_in(const Linearisation& at) {
  return std::inner_product(at.residuals.begin(), at.residuals.end(), at.residuals.begin(), 0.0);
}

/// 2 J' r for one block, over the rows of one member or of all.
std::vector<double> gradient_in(const Linearisation& at, const Block& block, std::optional<int> member = {}) {
  std::vector<double> gradient(block.size);
  const std::size_t columns = at.jacobian.size() / at.residuals.size();
  for (std::size_t row = 0; row < at.residuals.size(); ++row) {
    for (std::size_t i = 0; member.value_or(at.members[row]) == at.members[row] && i < block.size; ++i)
      gradient[i] += 2 * at.residuals[row] * at.jacobian[row * columns + block.offset + i];
  }
  return gradient;
}

/// `own` are the parameters that the batch sets, and `constant` is the part of the loss that has no
/// residuals.
Linearisation expect_match(const Model& model, const Batch& batch, const Loss& loss, const Options& options,
                           const std::map<std::string, Expr>& own = {}, double constant = 0,
                           double tolerance = 1e-6) {
  const Parameters p = model.parameters();
  Linearisation at = Residuals(Objective(model, batch, loss, options)).at(p, batch);
  EXPECT_EQ(at.failure, "");
  if (!at.failure.empty()) return at;
  Options plain{.method = Method::tsit5,
                .sensitivity = Sensitivity::discrete,
                .rtol = options.rtol,
                .atol = options.atol,
                .skip_failed = options.skip_failed,
                .skip_beyond_stop = options.skip_beyond_stop,
                .compile = false};
  const Evaluation reference = Objective(model, batch, loss, plain).evaluate(p);
  EXPECT_TRUE(agree(squares_in(at) + constant, reference.loss(), tolerance));
  for (const Block& block : p.blocks()) {
    if (!own.contains(block.name)) {
      EXPECT_TRUE(agree(gradient_in(at, block), reference.by_parameters().values(block.name), tolerance))
          << block.name;
      continue;
    }
    for (int member = 0; member < static_cast<int>(batch.members()); ++member) {
      EXPECT_TRUE(agree(gradient_in(at, block, member), reference.of(own.at(block.name), member), tolerance))
          << block.name << " of member " << member;
    }
  }
  return at;
}

class ResidualsOfSolves : public EachSetting {};
const Settings forward = Settings().only(Sensitivity::forward);
INSTANTIATE_TEST_SUITE_P(Each, ResidualsOfSolves, forward.only(Method::tsit5).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(
    Stiff, ResidualsOfSolves,
    (Settings{{Method::esdirk, Method::dop853}}).only(Sensitivity::forward).only(Target::cpu).all(),
    EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ResidualsOfSolves, kernels().only(Sensitivity::forward).all(),
                         EachSetting::label);

TEST_P(ResidualsOfSolves, AreThoseOfTheClosedForm) {
  const Expr u = decay(), gain = model.parameter("gain", 3), weight = model.constant("weight", 4),
             seen = model.data("seen");
  const Batch batch = Batch{2, 1.5, 1}.set(seen, {1, NAN, 2});
  const Objective objective(
      model, batch,
      {.observed = squared_error(gain * u, seen, weight), .penalty = square(k - 2), .final = u * u / 4},
      options);
  const Linearisation at = Residuals(objective).at(model.parameters(), batch);
  EXPECT_TRUE(agree(at.residuals, {2 * (6 * b - 1), 2 * (6 * a - 2), b, -1.5}));
  EXPECT_TRUE(agree(at.jacobian, {-24 * b, 4 * b, 0, -12 * a, 4 * a, 0, -2 * b, 0, 0, 1, 0, 0}));
  EXPECT_EQ(at.members, (std::vector{0, 0, 0, Linearisation::no_member}));
  EXPECT_EQ(at.observed, 2);
  EXPECT_TRUE(agree(at.observed_squares, 4 * (std::pow(6 * b - 1, 2) + std::pow(6 * a - 2, 2))));
}

TEST_P(ResidualsOfSolves, FollowEventsInputsStopsAndOwnParameters) {
  const Expr start = model.parameter("start", 2), u = model.state("u", start),
             speed = model.parameter("speed", 0.5);
  const Expr level = model.parameter("level", 0.4), dose = model.parameter("dose", 0.3),
             site = model.feature("site");
  const Expr feed = model.input("feed", {0, 3}, concat({dose, 0}), Interpolation::linear),
             seen = model.data("seen");
  rate(u, 0.1 * feed - speed * u);
  model.at({1}, {{u, u + dose}, {speed, 2 * speed}});
  model.stop_when(falls(u, level));
  Batch batch = Batch::ragged({{1, 0.5, 1, 8}, {2}, {7}}).before({0}).until(9);
  batch.set(start, {2, 3, 1}).set(site, {1, 2, 3}).set(seen, {1, 2, 3, 4, 5, 6});
  options.skip_beyond_stop = true;
  const Loss loss{.observed = site * square(speed * u + feed + start - seen),
                  .final = square(t - 1) + square(u + speed)};
  EXPECT_EQ(expect_match(model, batch, loss, options, {{"start", start}}).observed, 4);
}

class ResidualsOfNetworks : public EachTarget {};
INSTANTIATE_TEST_SUITE_P(Each, ResidualsOfNetworks,
                         testing::Values(Target::cpu, Target::simulated, Target::cuda), EachTarget::label);

TEST_P(ResidualsOfNetworks, CoverTheRightHandSideTheDecoderAndTheWeights) {
  Model model;
  const Expr x = model.state("x", {1, -0.5}), seen = model.data("seen", {3, 1});
  const Network net = model.network("net", mlp({2, 5, 2}), device());
  const Network decoder = model.network("decoder", mlp({2, 4, 3}), device());
  model.derivative(x, net(x) - x);
  const Batch batch = Batch{1, 2}.set(seen, {1, NAN, 0, -1, 2, NAN});
  const Loss loss{.observed = squared_error(decoder(x), seen),
                  .penalty = 0.01 * (net.squared_weights() + decoder.squared_weights()),
                  .final = sum(square(transfer(x, device())))};
  const Linearisation at = expect_match(model, batch, loss, {.rtol = 1e-9, .atol = 1e-11, .compile = false});
  EXPECT_EQ(at.observed, 4);
  EXPECT_EQ(at.residuals.size(), 4 + 2 + 20 + 20);
}

class ResidualsOfLosses : public testing::Test {
 protected:
  ResidualsOfLosses() { model.derivative(x, -k * x); }

  void prepare(const Loss& loss) { const Residuals residuals(Objective(model, batch, loss, options)); }
  Linearisation at(const Loss& loss) {
    return Residuals(Objective(model, batch, loss, options)).at(model.parameters(), batch);
  }

  Model model;
  Expr x = model.state("x", {2, 1}), k = model.parameter("k", 0.5), c = model.constant("c", 3);
  Expr seen = model.data("seen"), r = x[0] - seen;
  Batch batch = Batch{1, 2}.set(seen, {1, 3});
  Options options{.rtol = 1e-9, .atol = 1e-11, .compile = false};
};

TEST_F(ResidualsOfLosses, EveryWayToWriteSquaresIsRecognised) {
  const Expr row = reshape(x, {1, 2});
  for (const Expr& term :
       {pow(r, 2), r * r, 0.5 * r * r, r / c * r / seen, -r * -r, square(r) / square(c) * model.time(),
        square(r) + 2 * square(r) - square(r), square(square(r) - 1) + square(r),
        sum(model.array({0, 2}, {2, 1}) * square(x - k)), concat({square(r), c * square(x)}),
        square(x)[1] * model.array({1, 2, 3}, {3, 1}), matmul(x, x, {.a = true}), matmul(row, x),
        sparse_matmul(2, {{0, 0, 2}, {1, 0, 1}, {1, 1, 3}}, square(x)),
        select(seen > 2, square(r), 4 * square(k)), select(seen > 2, square(log(seen - 2) - x), 0)}) {
    expect_match(model, batch, {.observed = term}, options);
  }
  expect_match(model, batch, {.observed = square(cast(r, Precision::f32))}, options, {}, 0, 1e-5);
}

TEST_F(ResidualsOfLosses, TermsThatNoParameterMovesAreLeftOut) {
  expect_match(model, batch, {.observed = gaussian_nll(x[0], seen, c) - seen, .penalty = log(c)}, options, {},
               3 * std::log(3.0) + std::log(2 * std::numbers::pi) - 4);
  const Linearisation bare = at({.observed = seen});
  EXPECT_EQ(bare.failure, "");
  EXPECT_TRUE(bare.residuals.empty());
}

TEST_F(ResidualsOfLosses, AnythingElseIsRefusedWithAdvice) {
  for (const Expr& term :
       {r, abs(r), pow(r, 4), k * square(r), square(r) / k, r * x[1], -square(r), 1 - square(r),
        select(r > 0, square(r), 0), gaussian_nll(x[0], seen, k), matmul(x, x, {.b = true})}) {
    EXPECT_TRUE(
        refuses([&] { prepare({.observed = term}); }, {"Loss::observed", "not a sum of squares", "L-BFGS"}));
  }
  EXPECT_TRUE(refuses([&] { prepare({.observed = square(r), .integral = square(x)}); },
                      {"Loss::integral", "L-BFGS"}));
  EXPECT_TRUE(refuses([&] { prepare({.penalty = abs(k)}); }, {"Loss::penalty", "abs"}));
  model.stop_when(falls(x[0], 1));
  EXPECT_TRUE(refuses([&] { prepare({.final = model.time() * square(k)}); }, {"Loss::final"}));
}

TEST_F(ResidualsOfLosses, FailuresAreThoseOfTheObjective) {
  EXPECT_TRUE(mentions(at({.observed = (2 - seen) * square(r)}).failure, {"weight -1", "t = 2", "L-BFGS"}));
  EXPECT_TRUE(mentions(at({.observed = square(r) + log(2 - seen)}).failure, {"loss is not finite at t = 2"}));
  EXPECT_TRUE(mentions(at({.observed = square(sqrt(k - 0.5) + 1)}).failure, {"derivative", "not finite"}));
  EXPECT_TRUE(mentions(at({.penalty = square(log(-k))}).failure, {"penalty"}));
  model.stop_when(falls(x[0], 1));
  const Linearisation stopped = at({.observed = square(r)});
  EXPECT_TRUE(mentions(stopped.failure, {"skip_beyond_stop"}));
  EXPECT_TRUE(stopped.residuals.empty() && stopped.jacobian.empty());
}

TEST_F(ResidualsOfLosses, FailedMembersCanBeLeftOut) {
  batch = Batch(3, {1, 2}).set(seen, {1, 1, 1, -1, 2, 2}).set(c, {1, 1, 1});
  const Loss loss{.observed = logarithmic_error(x[0], seen), .final = square(x[1])};
  EXPECT_TRUE(mentions(at(loss).failure, {"member 1"}));
  options.skip_failed = true;
  EXPECT_EQ(expect_match(model, batch, loss, options).members, (std::vector{0, 0, 0, 2, 2, 2}));
}

TEST(ResidualsOfSegments, EachHasItsOwnStartAndTheBatchMayChange) {
  Model model;
  const Expr start = model.parameter("start", {0, 0}, {2, 1}), next = model.parameter("next", {0, 0}, {2, 1});
  const Expr free = model.feature("free"), tie = model.feature("tie"), k = model.parameter("k", 1.5);
  const Expr x = model.state("x", select(free, start, concat({k, 0}))), seen = model.data("seen"),
             counts = model.data("counts");
  model.derivative(x, concat({x[1], -k * sin(x[0])}));
  Batch batch = Batch::ragged({{0.5, 1}, {1.5, 2}}).starts({0, 1});
  batch.set(start, {0, 0, 0.7, -1}).set(next, {0.7, -1, 0, 0}).set(free, {0, 1}).set(tie, {10, 0});
  batch.set(seen, {1, 0.5, NAN, -1}).set(counts, {1, 1, 0, 1});
  const Loss loss{.observed = select(counts, square(x[0] - seen), 0), .final = tie * square(x - next)};
  const Options options{.rtol = 1e-9, .atol = 1e-11, .compile = false};
  EXPECT_EQ(expect_match(model, batch, loss, options, {{"start", start}, {"next", next}}).members,
            (std::vector{0, 0, 0, 0, 1}));

  Objective objective(model, batch, loss, options);
  Residuals residuals(objective);
  const double before = squares_in(residuals.at(model.parameters(), batch));
  objective.set_batch(batch.set(tie, {1, 1}));
  const double after = squares_in(residuals.at(model.parameters(), batch));
  EXPECT_TRUE(agree(after, objective.value(model.parameters()).loss()));
  EXPECT_FALSE(agree(after, before));
}

TEST(ResidualsOfManyOutputs, DoNotDependOnHowLanesAreGrouped) {
  Model model;
  const Expr x = model.state("x", 1.0);
  const Network net = model.network("net", mlp({1, 50, 1}));
  model.derivative(x, net(x) - x);
  expect_match(model, linspace(0, 2, 1100), {.observed = square(x - model.time())},
               {.rtol = 1e-9, .atol = 1e-11, .compile = false});
}

}  // namespace
}  // namespace costate::test
