// The models of support/hard_models.hpp come out right with no option but the command's rtol, by every
// method, in every mode and on both back ends.
#include "tests/support/hard_models.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <costate/table.hpp>

#include "src/io/study/study.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class HardModels : public EachSetting {
 protected:
  void SetUp() override {
    EachSetting::SetUp();
    options.rtol = is_multistep() ? 1e-9 : 1e-8;
    options.atol = {};
    options.by_initial = false;
  }

  Evaluation evaluate_text(const std::string& text, const std::string& table,
                           bool logarithmic = false) const {
    const detail::Study study(ModelFile::parse(text, "m"), {Table::parse(table, "d")},
                              {.logarithmic = logarithmic});
    return checked(
        Objective(study.model(), study.batch(), study.loss(), options).evaluate(study.model().parameters()));
  }

  /// An entry counts times its parameter, and one under a thousandth of the largest has the same absolute
  /// error.
  void expect(const HardGradient& hard, double error = 1e-5) const {
    SCOPED_TRACE(hard.name);
    const Evaluation result = evaluate_text(hard.model, hard.table, hard.logarithmic);
    ASSERT_TRUE(result.ok()) << result.report();
    EXPECT_TRUE(agree(result.loss(), hard.loss, 1e-5));
    const Parameters values = ModelFile::parse(hard.model, "m").model().parameters();
    const auto size = [&](const std::string& name) { return values[name] != 0 ? std::abs(values[name]) : 1; };
    double largest = 0;
    for (const auto& [name, entry] : hard.gradient) largest = std::max(largest, std::abs(entry) * size(name));
    for (const auto& [name, entry] : hard.gradient)
      EXPECT_NEAR(result.by_parameters()[name], entry,
                  error * std::max(std::abs(entry), 1e-3 * largest / size(name)))
          << name;
  }
};
using HardPaths = HardModels;
using StiffHardModels = HardModels;
INSTANTIATE_TEST_SUITE_P(Each, HardModels, Settings().adaptive().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, HardModels, kernels().without(Target::simulated).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, HardPaths,
                         Settings().adaptive().only(Target::cpu).only(Sensitivity::forward).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, HardPaths,
                         kernels().without(Target::simulated).only(Sensitivity::forward).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, StiffHardModels,
                         (Settings{{Method::automatic, Method::esdirk, Method::bdf}}.only(Target::cpu).all()),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, StiffHardModels,
                         kernels({Method::automatic}).without(Target::simulated).all(), EachSetting::label);

TEST_P(HardPaths, HaveEachValueRight) {
  for (const HardPath& hard : hard_paths()) {
    SCOPED_TRACE(hard.name);
    const ModelFile file = ModelFile::parse(hard.model, "m");
    const Prediction result =
        checked(predict(file.model(), file.model().parameters(), hard.times, file[hard.shown], options));
    ASSERT_TRUE(result.ok()) << result.report();
    for (std::size_t i = 0; i < hard.times.size(); ++i)
      EXPECT_TRUE(agree(result.values()[i], hard.values[i], 1e-6)) << i;
  }
}

TEST_P(HardModels, HaveTheirLossAndGradient) {
  for (const HardGradient& hard : hard_gradients()) expect(hard);
}

TEST_P(HardModels, RefuseTheGradientOfALevelJustUnderAPeak) {
  const std::string text =
      "start 0\nparam A = 1\nconst r = 1\nstate x = 0, v = A, y = 0\nx' = v\nv' = -x\ny' = r\n"
      "when x rises 0.99999999: r = 0\n";
  if (is_multistep()) options.rtol = 1e-13;  // At 1e-10 their own error is as large as the gap.
  const Evaluation result = evaluate_text(text, "t,y\n3,0\n");
  if (result.ok()) {
    EXPECT_TRUE(agree(result.by_parameters()["A"], -22212.414524, 1e-3));
  } else {
    EXPECT_EQ(result.outcome().status, Status::grazing);
  }
}

TEST_P(HardModels, FailWhereARootHasAnInfiniteSlopeThatCounts) {
  const std::string text =
      "start 0\nstate c = 0, e = 0\nat 1: c = c + dose\nc' = -k*c\ne' = k + c^0.5\nparam k = 1\n";
  EXPECT_FALSE(evaluate_text(text + "param dose = 0\n", "t,e\n2,0\n").ok());
  // Where nothing moves the dose, the slope is only ever multiplied by zero.
  EXPECT_TRUE(agree(evaluate_text(text + "const dose = 0\n", "t,e\n2,0\n").by_parameters()["k"], 8));
}

TEST_P(HardModels, ComeToRestWhereADifferenceUnderARootIsZero) {
  expect({"a conversion that completes",
          "start 0\nparam k = 0.5\nstate a = 0\na' = k*(1 - a)^0.5\n",
          "t,a\n1,0\n3,0\n10,0\n",
          2.0703125,
          {{"k", 2.0625}}});
  expect({"a tank with a raised outlet",
          "start 0\nparam k = 0.5, z = 1\nstate h = 5\nh' = -k*sqrt(h - z)\n",
          "t,h\n1,0\n4,0\n20,0\n",
          21.50390625,
          {{"k", -30.21875}, {"z", 5.015625}}});
  expect({"a vessel that fills to a sin(k t)",
          "start 0\nparam a = 2, k = 0.5\nstate p = 0\np' = k*sqrt(a^2 - p^2)\n",
          "t,p\n1,0\n10,0\n",
          4 * std::pow(std::sin(0.5), 2) + 4,
          {{"a", 4 * std::pow(std::sin(0.5), 2) + 4}, {"k", 4 * std::sin(1.0)}}});
  // The difference of the levels is (sqrt(h) - k t)^2.
  expect({"two tanks that level out",
          "start 0\nparam k = 0.5, h = 1\nstate a = h, b = 0\nlet q = k*sign(a - b)*sqrt(abs(a - b))\n"
          "a' = -q\nb' = q\n",
          "t,a\n1,0\n10,0\n",
          0.640625,
          {{"k", -0.625}, {"h", 1.4375}}});
}

TEST_P(HardModels, PassTheTangentOfAStateThatRunsOutToItsProduct) {
  // The fuel is (f^(1 - n) - (1 - n) k t)^(1 / (1 - n)) until it is gone, and the product is the rest.
  for (const double n : {0.2, 0.5, 0.7}) {
    const double base = 1 - (1 - n) / 2, fuel = std::pow(base, 1 / (1 - n)), product = 1 - fuel;
    expect({fmt::format("a reaction of order {}", n),
            fmt::format("start 0\nparam k = 1, f = 1\nconst n = {}\nstate fuel = f, product = 0\n"
                        "fuel' = -k*fuel^n\nproduct' = k*fuel^n\n",
                        n),
            "t,product\n0.5,0\n5,0\n",
            product * product + 1,
            {{"k", product * fuel / base}, {"f", 2 * product * (1 - fuel / base) + 2}}});
  }
}

TEST_P(HardModels, RunOutWhereOtherStatesOrEntriesTakePart) {
  // All that dissolves ends in the solution, at whatever rate.
  expect({"a solid under a rate that falls as the solution fills",
          "start 0\nparam k = 0.2, dose = 10\nstate m = dose, c = 0\nlet r = k*m^(2/3)*(2 - c)\nm' = -r\nc' "
          "= r/10\n",
          "t,c\n60,0\n",
          1,
          {{"k", 0}, {"dose", 0.2}}});
  expect({"a tank in an array whose other entry is negative",
          "start 0\nparam k = 1\nstate h[2] = [1, -1]\nh[0]' = -k*sqrt(h[0])\nh[1]' = -1\nobserve y = h[0]\n",
          "t,y\n1,0\n3,0\n",
          0.0625,
          {{"k", -0.25}}});
  EXPECT_FALSE(evaluate_text("start 0\nparam k = 1\nstate h = 1\nh' = -k*sqrt(h) - 1\n", "t,h\n3,0\n").ok());
}

TEST_P(HardModels, ArriveAtASwitchAtInfiniteSpeed) {
  // Bulirsch and Stoer's long steps end too far from the pole, and it fails with a status.
  if (options.method == Method::odeint_bulirsch_stoer) options.method = Method::odeint_dopri5;
  expect({"a droplet of radius sqrt(1 - 2 k t)",
          "start 0\nparam k = 0.5\nstate r = 1\nr' = select(r > 0, -k/r, 0)\n",
          "t,r\n0.5,0\n2,0\n",
          0.5,
          {{"k", -1}}});
}

TEST_P(HardModels, StartAtASingularPoint) {
  expect({"an inverse Gaussian input, whose integral is the dose whatever its shape",
          "start 0\nparam dose = 3, mean = 2, cv = 0.3\nstate c = 0\n"
          "c' = dose*sqrt(mean/(2*pi*cv^2*t^3))*exp(-(t - mean)^2/(2*cv^2*mean*t))\n",
          "t,c\n40,0\n",
          9,
          {{"dose", 6}, {"mean", 0}, {"cv", 0}}});
  // While x rests at zero, so does y. Then y' = s^2 / (K^2 + s^2), with s the time since.
  const double y = 2 - 0.5 * std::atan(4.0);
  expect({"a Hill term with its state under the bar",
          "start 0\nparam K = 0.5\nstate x = 0, y = 0\nx' = t > 2\ny' = 1/(1 + (K/x)^2)\n",
          "t,y\n1,0\n4,0\n",
          y * y,
          {{"K", 2 * y * (4.0 / 17 - std::atan(4.0))}}});
  expect({"the centre of a star, where y = (1 + t^2 / 3)^-0.5",
          "start 0\nparam c = 1\nstate y = c, z = 0\ny' = z\nz' = -y^5 - 2*z/t\n",
          "t,y\n3,0\n",
          0.25,
          {{"c", -0.25}}});
  // From the closed form of the time as a function of the difference.
  expect({"two tanks that start level",
          "start 0\nparam k = 0.3\nstate a = 0, b = 0\nlet q = k*sign(a - b)*sqrt(abs(a - b))\n"
          "a' = 0.2 - q\nb' = q\n",
          "t,a\n1,0\n",
          0.0188950475788,
          {{"k", -0.0358731982}}});
}

TEST_P(HardModels, AreZeroBehindAClosedGate) {
  expect({"a synapse whose exponential overflows before it begins",
          "start 0\nparam tau = 0.05\nstate q = 0\nq' = (t > 100)*(t - 100)/tau*exp(-(t - 100)/tau)\n",
          "t,q\n200,0\n",
          0.0025,
          {{"tau", 0.1}}});
  for (const char* rate : {"(t - lag)^0.3*(t > lag)", "max(t - lag, 0)^0.3"}) {
    expect({rate,
            fmt::format("start 0\nparam lag = 0.5\nstate a = 0\na' = {}\n", rate),
            "t,a\n1.5,0\n",
            1 / 1.69,
            {{"lag", -2 / 1.3}}});
  }
}

TEST_P(HardModels, HaveAGradientThroughSpikes) {
  // From the m-th spike on, v = -log(m + 1 - a t). It passes the level far faster than the time can tell.
  if (options.sensitivity == Sensitivity::interpolating) options.sensitivity = Sensitivity::automatic;
  const double v = std::log(2.0);
  expect({"an exponential neuron",
          "start 0\nparam a = 1\nstate v = 0\nv' = a*exp(v)\nwhen v rises 31: v = 0\n",
          "t,v\n2.5,0\n",
          v * v,
          {{"a", 2 * v * 5}}});
}

TEST_P(HardModels, HaveEventsThatReadAStateFarBelowItsPeak) {
  const std::string decay = "start 0\nparam k = 25\nstate c = 1, u = 0\nc' = -k*c\nu' = 0\n";
  const double u = 1e11 * std::exp(-25.0);
  expect({"a logarithm", decay + "at 2: u = log(c)\n", "t,u\n3,0\n", 2500, {{"k", 200}}});
  expect({"a large factor", decay + "at 1: u = 1e11*c\n", "t,u\n3,0\n", u * u, {{"k", -2 * u * u}}});
}

TEST_P(HardModels, HaveEventsThatTakeARootOfAStateAfterItsWashout) {
  expect({"a dose that depends on a Hill term",
          "start 0\nparam dose = 1\nconst k = 25\nstate c = 1, u = 0\nc' = -k*c\nu' = 0\n"
          "at 2, 3, 4, 5, 6, 7, 8, 9, 10, 11: u = u + dose/(1 + c^0.7)\n",
          "t,u\n12,0\n",
          100,
          {{"dose", 200}}});
}

TEST_P(HardModels, PassAWholeNumberInShortSteps) {
  // The fast state keeps the first steps so short that x moves by less than a rounding in an instant.
  for (const double delay : {1e-7, 1e-5}) {
    expect({"a floor that rises to zero",
            fmt::format("start 0\nparam d = {}\nstate x = 0.5 - d, u = 0, f = 1\nx' = 1\n"
                        "f' = -1e5*f*(t < 1e-4)\nu' = floor(x - 0.5)\n",
                        delay),
            "t,u\n0.5,1\n",
            (1 + delay) * (1 + delay),
            {{"d", 2 * (1 + delay)}}});
  }
}

TEST_P(HardModels, HaveALossFarBelowThePeakOfAState) {
  expect({"a late sample",
          "start 0\nparam k = 1\nstate x = 1\nx' = -k*x\n",
          "t,x\n20,1e-9\n",
          std::pow(std::exp(-20.0) - 1e-9, 2),
          {{"k", -40 * std::exp(-20.0) * (std::exp(-20.0) - 1e-9)}}});
}

TEST_P(StiffHardModels, KeepTheirToleranceInAVeryFastEquilibrium) {
  // From scipy's Radau on the logarithm at 1e-12, with central differences.
  options.rtol = 1e-10;
  expect({"a relic that freezes out",
          "start 1\nparam lam = 1e13\nstate y = 0.145*exp(-1)\n"
          "y' = -lam/t^2*(y^2 - (0.145*t^1.5*exp(-t))^2)\n",
          "t,y\n1000,0\n",
          7.25855371e-24,
          {{"lam", -1.3959112e-36}}});
}

TEST_P(StiffHardModels, GoOnAfterAFastStateHasVanished) {
  // All of y becomes heat within a microsecond, which then decays.
  const double heat = 1800 * std::exp(-2.0) * 1e7 / (1e7 - 3);
  for (const char* rate : {"(1 - k)*y", "-(k - 1 + 1e-20*heat)*y"}) {
    expect({rate,
            fmt::format("start 0\nparam q = 1800\nconst k = 1e7\nstate y = 1, heat = 0\ny' = {}\n"
                        "heat' = q*k*y - 2*heat + 1e-9*sin(t)\n",
                        rate),
            "t,heat\n1,0\n",
            heat * heat,
            {{"q", 2 * heat * heat / 1800}}});
  }
}

TEST_P(HardModels, HaveAGradientByTheLagOfAnInfinitePower) {
  for (const double shape : {0.3, 0.6, 0.9}) {
    for (const double lag : {0.0, 1e-6, 0.5, 0.999}) {
      const double loss = std::exp(-2 * std::pow(1 - lag, shape));
      expect({fmt::format("a Weibull of shape {} after a lag of {}", shape, lag),
              fmt::format("start 0\nparam lag = {}\nconst b = {}\nstate a = 1\n"
                          "a' = -select(t > lag, b*(t - lag)^(b - 1), 0)*a\n",
                          lag, shape),
              "t,a\n1,0\n",
              loss,
              {{"lag", 2 * loss * shape * std::pow(1 - lag, shape - 1)}}});
    }
  }
}

TEST_P(HardModels, HaveAGradientByTheTimeOfADoseWithAnInfinitePower) {
  const double loss = std::exp(-2 * std::sqrt(0.75));
  expect({"a falling Weibull from a dose",
          "start 0\nparam when = 0.25\nstate a = 0, since = -1\nsince' = 0\nat when: a = 1; since = t\n"
          "a' = -0.5*(t - since)^-0.5*a\n",
          "t,a\n1,0\n",
          loss,
          {{"when", loss / std::sqrt(0.75)}}});
}

TEST_P(HardModels, HaveTheLimitOfAQuotientOfZeros) {
  // Each rate is 1 where v is -40, with a slope of 0.05.
  for (const char* rate : {"0.1*(v + 40)/(1 - exp(-(v + 40)/10))", "(-40 - v)/(10*(exp(-0.1*v - 4) - 1))",
                           "1/(1 - exp(-(v + 40)/10))*(4 + v/10)", "(exp((v + 40)/10) - 1)/(v + 40)*10",
                           "sin(v + 40)/(40 + v) + (v + 40)/20"}) {
    expect({rate,
            fmt::format("start 0\nparam clamp = -40\nstate v = clamp, m = 0\nv' = 0\nm' = {}\n", rate),
            "t,m\n2,0\n",
            4,
            {{"clamp", 0.4}}});
  }
  expect({"an initial value, and an observed one",
          "start 0\nparam k = 0\nstate x = k/(exp(k) - 1)\nx' = 0\nobserve y = x + (1 - exp(-k*t))/k\n",
          "t,y\n2,0\n",
          9,
          {{"k", 6 * (-0.5 - 2)}}});
  const double z = 0.09, value = z / std::expm1(z);
  expect({"beside the point",
          "start 0\nparam z = 0.09\nstate x = 0\nx' = z/(exp(z) - 1)\n",
          "t,x\n1,0\n",
          value * value,
          {{"z", 2 * value * value * (1 / z - std::exp(z) / std::expm1(z))}}},
         1e-9);
}

TEST_P(HardModels, FailAtAPoleInTimeThatCounts) {
  EXPECT_FALSE(evaluate_text("start 0\nstate a = 1\nparam p = 0\na' = p + 1/t\n", "t,a\n1,0\n").ok());
}

TEST_P(StiffHardModels, HaveAGradientBesideAFastStateAtRest) {
  std::string table = "t,x\n";
  double loss = 0, by_a = 0, by_b = 0;
  for (int time = 0; time <= 300; time += 5) {
    const double x = std::exp(-0.01 * time);
    table += fmt::format("{},1\n", time);
    loss += (x - 1) * (x - 1);
    by_a -= 2 * (x - 1) * time * x;
    by_b += 2 * (x - 1) * x;
  }
  expect({"a control arm",
          "start 0\nparam a = 0.01, b = 1, c = 1, d = 1, k = 10000\nconst drug = 0\nstate x = b, y = 0\n"
          "x' = -a*x - d*x*y\ny' = c*drug*x - k*y\n",
          table,
          loss,
          {{"a", by_a}, {"b", by_b}, {"c", 0}, {"d", 0}, {"k", 0}}});
}

TEST_P(StiffHardModels, StayOnTheirSideOfAPoleJustBelowZero) {
  for (const double half : {1e-5, 1e-7, 1e-10}) {
    expect({"saturated elimination",
            fmt::format("start 0\nparam v = 10\nstate c = 100\nc' = -v*c/({} + c)\n", half),
            "t,c\n5,0\n11,1\n100,1\n",
            2502,
            {{"v", -500}}});
  }
}

TEST_P(StiffHardModels, GoOnForAsManyStepsAsTheyNeed) {
  options.rtol = 1e-12;
  options.ensemble.tape_steps = 1 << 18;
  const Evaluation result = evaluate_text(
      "start 0\nparam mu = 1000\nstate x = 2, v = 0\nx' = v\nv' = mu*((1 - x^2)*v - x)\n", "t,x\n20,0\n");
  EXPECT_TRUE(agree(result.loss(), 1.8978085012)) << result.report();  // By Radau IIA at 1e-11.
}

TEST(Triggers, ThatCanNeverFireAreRefusedWithWhatToWrite) {
  const auto solving = [](const std::string& trigger) {
    return [trigger] {
      solve(ModelFile::parse("state x = 0\nx' = 1\nwhen " + trigger + ": x = x + 1\n", "m").model(), {30});
    };
  };
  EXPECT_TRUE(refuses(solving("(t == 10) rises 0.5"), {"a == b", "timed event"}));
  EXPECT_TRUE(refuses(solving("mod(t, 0.1) crosses 0"), {"mod(a, b)", "b / 2"}));
  EXPECT_TRUE(refuses(solving("mod(x, 1) rises 1"), {"mod(a, b)"}));
  EXPECT_TRUE(refuses(solving("abs(x - 3) falls 0"), {"magnitude"}));
  EXPECT_TRUE(refuses(solving("sin(t) rises 1"), {"peaks"}));
}

TEST(Triggers, FireAtEachWrapAsThatAdviceSays) {
  const ModelFile file =
      ModelFile::parse("state a = 0\na' = 0\nwhen mod(t, 0.1) falls 0.05: a = a + 1\n", "m");
  EXPECT_TRUE(agree(solve(file.model(), {0.95, 9.95}).states(), {9, 99}));
}

}  // namespace
}  // namespace costate::test
