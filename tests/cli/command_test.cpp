// Solving, differentiating and fitting with the command.
#include "tests/support/command.hpp"

#include <costate/table.hpp>

#include "src/io/table/table.hpp"

namespace costate::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST_F(Command, SolvePrintsTheClosedForm) {
  const Run run = costate("solve decay.model --times 0:0.1:0.3,2 --set k=0.5");
  ASSERT_EQ(run.status, 0) << run.errors;
  const Table table = Table::parse(run.out, "output");
  EXPECT_THAT(table.numbers("t"), testing::ElementsAre(0, 0.1, 0.2, 0.3, 2));
  EXPECT_NEAR(table.numbers("y").back(), std::exp(-1), 1e-8);
}

TEST_F(Command, ItStartsWithoutCudasLibraries) {
#ifdef __has_feature
#if __has_feature(address_sanitizer)
  GTEST_SKIP() << "the sanitizer maps terabytes";
#endif
#endif
  // Those map over 500 MB.
  EXPECT_THAT(shell("ulimit -v 100000; \"$costate\" --version").out, testing::StartsWith("costate "));
}

TEST_F(Command, SolveKeepsSmallStatesAccurate) {
  const double y = json("solve decay.model --times 10 --set y0=1e-15")["values"]["y"][0];
  EXPECT_NEAR(y / (1e-15 * std::exp(-3)), 1, 1e-6);
}

TEST_F(Command, SolveFailsOnAValueThatIsNotFinite) {
  write("log.model", "state y = 1\ny' = -1\nobserve z = log(y)\n");
  const Run run = costate("solve log.model --times 0.5,2");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.errors, HasSubstr("z is not finite at t = 2"));
}

TEST_F(Command, StepsCanBeBoundedAndStopped) {
  const auto at_two = [&](const std::string& options) -> double {
    return json("solve decay.model --times 2 --set k=1 " + options)["values"]["y"][0];
  };
  EXPECT_NEAR(at_two("--rtol 0.1 --max-step 0.05"), std::exp(-2), 1e-9);
  EXPECT_NEAR(at_two("--method rk4 --fixed-step 5 --breakpoints 1"), 0.375 * 0.375, 1e-12);
}

TEST_F(Command, CheckEstimatesTheError) {
  const Json solved = json("solve decay.model --times 20 --rtol 1e-3 --check");
  const double error = std::abs(solved["values"]["y"][0].get<double>() / std::exp(-6) - 1);
  EXPECT_NEAR(solved["error_estimate"]["values"].get<double>() / error, 1, 0.5);
  EXPECT_LT(json("gradient decay.model decay.csv --check")["error_estimate"]["gradient"], 1e-7);
  write("lorenz.model",
        "state x = 1, y = 0, z = 0\nx' = 10*(y - x)\ny' = x*(28 - z) - y\nz' = x*y - 8/3*z\n");
  EXPECT_THAT(costate("solve lorenz.model --times 40 --check").errors, HasSubstr("few digits are right"));
}

TEST_F(Command, FitTightensUntilTheSolverDoesNotMatter) {
  const Json fit = json("fit decay.model decay.csv --rtol 0.01");
  EXPECT_LT(fit["solver"]["rtol"], 1e-3);
  EXPECT_LT(fit["error_estimate"]["values"], 1e-6);
  EXPECT_NEAR(fit["parameters"]["k"], 0.7, 1e-5);
}

TEST_F(Command, FitFindsASmallStateBesideALargeOne) {
  write("small.model", "param k = 0.5\nstate V = 1, x = 1e-12\nV' = 0\nx' = -k*x\nobserve y = x*1e12\n");
  write("small.csv", sampled([](double t) { return std::exp(-0.7 * t); }, 9, 1));
  EXPECT_NEAR(json("fit small.model small.csv")["parameters"]["k"], 0.7, 1e-6);
}

TEST_F(Command, FitLeavesALagOfZero) {
  write("lag.model", "start 0\nparam lag = 0 in [0, 3]\nstate a = 0\na' = select(t >= lag, 10, 0) - 0.2*a\n");
  write("lag.csv", "t,a\n1,2.7389\n2,11.372\n3,18.748\n4,23.932\n6,32.708\n8,37.978\n");
  const Json fit = json("fit lag.model lag.csv");  // SciPy's least_squares on the closed form gives these.
  EXPECT_NEAR(fit["parameters"]["lag"], 0.7096841, 1e-5);
  EXPECT_NEAR(fit["standard_errors"]["lag"], 0.0168618, 1e-5);
}

TEST_F(Command, AFitWithNoUsableGradientIsStatusOne) {
  write("near.csv", sampled([](double t) { return 1.05 * std::exp(-t); }));
  write("root.model", "param k = 0\nstate y = 1\ny' = -(1 + sqrt(k))*y\n");
  EXPECT_EQ(costate("fit root.model near.csv").status, 1);
  write("flat.model", "param k = 1.5\nstate y = 1\ny' = -floor(k)*y\n");
  EXPECT_EQ(costate("fit flat.model near.csv").status, 1);
}

TEST_F(Command, ANumericalFailureIsStatusOneAndKeepsTheRowsBeforeIt) {
  write("blow.model", "state y = 1\ny' = y^2\n");
  const Run run = costate("solve blow.model --times 0.5,2");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(Table::parse(run.out, "output").numbers("y"),
              testing::ElementsAre(testing::DoubleNear(2, 1e-6)));
  EXPECT_THAT(run.errors, HasSubstr("failed at t ="));
}

TEST_F(Command, GradientMatchesTheClosedFormInEachMode) {
  write("one.csv", "t,y\n2,0\n");
  const double loss = std::exp(-1.2);
  for (const char* mode : {"auto", "forward", "interpolating", "discrete"}) {
    const Json result = json(fmt::format("gradient decay.model one.csv --sensitivity {}", mode));
    EXPECT_NEAR(result["loss"], loss, 1e-7) << mode;
    EXPECT_NEAR(result["gradient"]["k"], -4 * loss, 1e-6) << mode;
    EXPECT_NEAR(result["gradient"]["y0"], 2 * loss, 1e-6) << mode;
  }
  const Json rows = json("compare decay.model one.csv --rtol 1e-7")["rows"];
  EXPECT_EQ(rows.size(), 4);
  for (const Json& row : rows) EXPECT_LT(row["error"], 1e-3) << row;
  EXPECT_EQ(json("devices")["devices"][0]["device"], "cpu");
}

TEST_F(Command, AFitIsSavedTestedAndUsedAgain) {
  write("other.csv", fmt::format("minutes;level\n1;{}\n", 2 * std::exp(-0.7) + 0.25));
  const Json fit =
      json("fit decay.model decay.csv --set k=5 --out fit --test other.csv --time minutes --column y=level");
  EXPECT_NEAR(fit["parameters"]["k"], 0.7, 1e-6);
  EXPECT_NEAR(fit["test"]["compared"][0]["rmse"], 0.25, 1e-6);
  EXPECT_EQ(Json::parse(read("fit/fit.json")), fit);
  EXPECT_NEAR(Table::parse(read("fit/parameters.csv"), "").numbers("value")[1], 2, 1e-6);
  EXPECT_EQ(Table::parse(read("fit/predictions.csv"), "").rows(), 8);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "fit"), {}), 5);
  EXPECT_NEAR(json("solve decay.model --times 1 --from fit --set y0=3")["values"]["y"][0], 3 * std::exp(-0.7),
              1e-6);

  write("newer.json", R"({"format": 2})");
  EXPECT_THAT(costate("solve decay.model --times 1 --from newer.json").errors, HasSubstr("has format 2"));
}

TEST_F(Command, StandardErrorsHaveTheShapesOfTheirParameters) {
  write("pair.model", "param m[2] = 1\nstate x = m[0], y = m[1]/2\nx' = 0\ny' = 0\n");
  write("pair.csv", "t,x,y\n1,1,2\n2,3,4\n");  // Each residual is 1, so the noise has the variance 4 / 2.
  const Json errors = json("fit pair.model pair.csv")["standard_errors"]["m"];
  ASSERT_EQ(errors.size(), 2);
  EXPECT_NEAR(errors[0], 1, 1e-6);
  EXPECT_NEAR(errors[1], 2, 1e-6);
}

TEST_F(Command, StandardErrorsAreThoseOfAMean) {
  write("four.csv", "t,y\n1,1\n2,2\n3,4\n4,5\n");  // The squares about the mean of 3 sum to 10.
  const std::string level = "param m = 1\nstate x = m\nx' = 0\n";
  write("squares.model", level + "observe y = x\n");
  EXPECT_NEAR(json("fit squares.model four.csv")["standard_errors"]["m"], std::sqrt(10.0 / 3 / 4), 1e-6);

  write("known.model", level + "column y\nmatch y ~ normal(x, 7)\n");
  EXPECT_NEAR(json("fit known.model four.csv")["standard_errors"]["m"], 3.5, 1e-6);

  write("noise.model", level + "param sd = 1\ncolumn y\nmatch y ~ normal(x, sd)\n");
  const Json fit = json("fit noise.model four.csv");
  const double sd = std::sqrt(10.0 / 4);
  EXPECT_NEAR(fit["parameters"]["sd"], sd, 1e-5);
  EXPECT_NEAR(fit["standard_errors"]["m"], sd / 2, 1e-4);
  EXPECT_NEAR(fit["standard_errors"]["sd"], sd / std::sqrt(8), 1e-4);
}

TEST_F(Command, StandardErrorsDoNotDependOnWhereAScaleStarts) {
  std::vector<double> errors;
  for (const double origin : {-1.5, 0.0, 2020.0}) {
    write("peak.model",
          fmt::format("start {0}\nparam at = {0} + 1.4, sd = 0.05\nstate z = 0\nz' = 0\ncolumn y\n"
                      "match y ~ normal(exp(-(t - at)^2), sd)\n",
                      origin));
    write("peak.csv", "y\n.05\n.33\n.81\n.97\n.76\n.40\n.08\n");
    errors.push_back(
        json(fmt::format("fit peak.model peak.csv --time '0.5*row + {}'", origin))["standard_errors"]["at"]);
  }
  EXPECT_THAT(errors, testing::Each(testing::DoubleNear(errors[1], 1e-3 * errors[1])));
}

TEST_F(Command, PoorlyDeterminedDoesNotDependOnAnOrigin) {
  const auto is_poor = [&](const std::string& model, double noise) {
    write("noisy.csv",
          sampled([=](double t) { return 2 * std::exp(-t) + noise * std::cos(9 * t); }, 12, 0.25));
    write("origin.model", model);
    const Run run = costate("fit origin.model noisy.csv");
    EXPECT_EQ(run.status, 0) << run.errors;
    return run.out.find("(poorly determined)") != std::string::npos;
  };
  for (const char* model :
       {"param lg_k = 0.1\nstate y = 2\ny' = -10^lg_k*y", "param k = 0.1\nstate y = 2\ny' = -(1 + k)*y",
        "param room = 0.1\nstate y = 2\ny' = room - y", "param more = 0.1\nstate y = 2 + more\ny' = -y"})
    EXPECT_FALSE(is_poor(model, 0.02)) << model;
  EXPECT_FALSE(is_poor("param E = 100\nstate y = 2\ny' = -exp(100 - E)*y", 0.02));
  for (const char* constant :
       {"param K = 9\nlet c = K", "param ln_K = 2\nlet c = exp(ln_K)"})  // They do not saturate.
    EXPECT_TRUE(is_poor(fmt::format("{}\nparam k = 1\nstate y = 2\ny' = -k*c*y/(c + y)", constant), -0.05))
        << constant;
  // The data have no such term, so its rate is zero within its error.
  for (const double origin : {0, 1000})
    EXPECT_TRUE(
        is_poor(fmt::format("param k = {0} + 0.1\nstate y = 2\ny' = -y - (k - {0})*y^2", origin), 0.02))
        << origin;
}

TEST_F(Command, RatesInTheWrongUnitOfTimeAreFound) {
  write("two.model", "param a = 0.1, b = 0.1\nstate x = 1, y = 0\nx' = -(a + b)*x\ny' = a*x\n");
  write("slow.csv", sampled([](double t) { return 0.75 * (1 - std::exp(-4e-5 * t)); }, 8, 1e4));
  const Json fit = json("fit two.model slow.csv");
  EXPECT_NEAR(fit["parameters"]["a"], 3e-5, 1e-10);
  EXPECT_NEAR(fit["parameters"]["b"], 1e-5, 1e-10);
}

TEST_F(Command, RowsAfterAStopAreLeftOutAloud) {
  write("stop.model", "param k = 1.5\nstate y = 1\ny' = -k\nwhen y falls 0: stop\n");
  write("stop.csv", "t,y\n0,1\n0.5,0.1\n0.7,0.9\n0.9,0.9\n");
  EXPECT_THAT(costate("gradient stop.model stop.csv --skip-beyond-stop").errors,
              HasSubstr("2 rows lie after a stop"));
  ASSERT_THAT(costate("fit stop.model stop.csv --skip-beyond-stop --out fit").out,
              HasSubstr("2 values of y lie after a stop"));
  EXPECT_THAT(costate("solve stop.model --times 0.1 --from fit").errors,
              HasSubstr("that fit warned: 2 values"));
}

TEST_F(Command, ParametersThatTheDataCannotTellApartAreNamed) {
  const std::string product = "param a = 1\nparam b = 0.5\nparam y0 = 1\nstate x = y0\nx' = -a*b*x\n";
  write("noisy.csv", sampled([](double t) { return 2 * std::exp(-0.7 * t) + 0.01 * std::cos(7 * t); }));
  for (const char* loss : {"observe y = x", "param sd = 1\ncolumn y\nmatch y ~ normal(x, sd)"}) {
    write("product.model", product + loss);
    EXPECT_THAT(costate("fit product.model noisy.csv").out, HasSubstr("cannot determine a, b:")) << loss;
  }
}

TEST_F(Command, BoundsHoldAndALikelihoodMayCrossZero) {
  write("bounded.model", "param k = 0.3 in [0, 0.5]\nstate y = 2\ny' = -k*y\n");
  const Json fit = json("fit bounded.model decay.csv");
  EXPECT_EQ(fit["parameters"]["k"], 0.5);
  EXPECT_THAT(fit["warnings"].dump(), HasSubstr("on a bound for k"));

  write("negative.csv", "t,y\n1,-1\n2,-3\n");
  write("mean.model", "param m = 1\nparam sd = 1\nstate x = m\nx' = 0\ncolumn y\nmatch y ~ normal(x, sd)\n");
  EXPECT_NEAR(json("fit mean.model negative.csv")["parameters"]["m"], -2, 1e-4);
}

TEST_F(Command, APoorStartStillFindsAFrequency) {
  write("swing.model", "param w = 1\nstate y = 1\nstate v = 0\ny' = v\nv' = -w^2*y\n");
  write("swing.csv", sampled([](double t) { return std::cos(2.5 * t); }, 100, 0.2));
  const Json fit = json("fit swing.model swing.csv");
  EXPECT_GT(fit["attempts"][0]["loss"], 10);
  EXPECT_NEAR(std::abs(fit["parameters"]["w"].get<double>()), 2.5, 1e-6);
}

TEST_F(Command, ManyStartsLeaveALocalMinimum) {
  // At the start, y is as near to the data's 1 as it gets on that hill.
  write("hills.model",
        "start 0\nparam a = 0 in [-1, 6]\nstate y = 0.5*exp(-4*a^2) + exp(-(a - 4)^2)\ny' = 0\n");
  write("ones.csv", "t,y\n1,1\n");
  EXPECT_NEAR(json("fit hills.model ones.csv")["loss"], 0.25, 1e-5);
  EXPECT_LT(json("fit hills.model ones.csv --starts 12")["loss"], 1e-8);
  EXPECT_THAT(read(".errors"), testing::ContainsRegex("12 starts, round [0-9]+/50  loss"));
}

TEST_F(Command, ADosingTableGivesBackClearanceAndVolume) {
  std::string table = "ID,TIME,AMT,EVID,DV\n";
  for (const int id : {1, 2}) {
    double amount = 0;
    const auto level = [&](double after) { return amount / 30 * std::exp(-4.0 / 30 * after); };
    for (const int dosed : {0, 12, 24}) {
      amount += 100 * id;
      table += fmt::format("{},{},{},1,0\n", id, dosed, 100 * id);
      for (const int after : {1, 5, 12})
        table += fmt::format("{},{},0,0,{}\n", id, dosed + after, level(after));
      amount = 30 * level(12);
    }
  }
  write("doses.csv", table);
  write(
      "doses.model",
      "param CL = 1 in [0, inf]\nparam V = 10 in [0, inf]\nstate A = 0\nA' = -CL/V*A\ncolumn AMT, EVID, DV\n"
      "at rows where EVID == 1: A = A + AMT\nmatch DV ~ normal(A/V, 0.1) where EVID == 0\n");
  const Json fit = json("fit doses.model doses.csv --group ID --out fit");
  EXPECT_NEAR(fit["parameters"]["CL"], 4, 4e-6);
  EXPECT_NEAR(fit["parameters"]["V"], 30, 3e-5);
}

TEST_F(Command, NamesStayTextInTheReportAndInCsv) {
  write("odd.csv", "=1+1,t,<script>(<b>)\n=1+1,1,0.5\n<script>,1,0.25\n");
  const std::string data = " odd.csv --group '=1+1' ";
  const Json fit = json("fit decay.model" + data + "--column 'y=<script>' --fit k --each k --out fit");
  EXPECT_NEAR(fit["group_parameters"]["<script>"]["k"], std::log(4), 1e-6);
  EXPECT_THAT(read("fit/report.html"),
              testing::AllOf(HasSubstr("&lt;script&gt;"), Not(HasSubstr("<script")), Not(HasSubstr("<b>"))));
  for (const std::string& text : {read("fit/parameters.csv"), read("fit/predictions.csv"),
                                  costate("solve decay.model --from fit" + data).out}) {
    const Table table = Table::parse(text, "output");
    EXPECT_EQ(table.text(0, table.column("group")), "'=1+1");
  }
}

TEST_F(Command, ANetworkIsFittedDrawnAndSaved) {
  write("net.model", network);
  const Json fit = json("fit net.model decay.csv --iterations 60 --out fit");
  EXPECT_LT(fit["loss"], 1e-3);
  EXPECT_THAT(read("fit/report.html"), HasSubstr("f against y"));
  const Json loaded = json("gradient net.model decay.csv --weights f=fit/weights-f.safetensors");
  EXPECT_NEAR(loaded["loss"], fit["loss"], 1e-6);
  EXPECT_EQ(loaded["gradient"]["f"].size(), 13);
}

TEST_F(Command, BadInputIsStatusTwoWithItsCause) {
  write("dirty.csv", "t,y\n0,1\n1,high\n2,3\n");
  write("huge.csv", "");
  fs::resize_file(folder / "huge.csv", detail::table_limits::bytes + 1);
  for (const auto& [arguments, cause] :
       {std::pair("", "name a command"),
        {"fit decay.model", "DATA is required"},
        {"solve decay.model", "--times"},
        {"solve decay.model --times 0:1e-12:1", "the limit is"},
        {"solve decay.model --times 0:0:1", "do not lead"},
        {"solve decay.model --times 0:600:4", "start:step:end"},
        {"solve decay.model --times 1 --group id", "needs a table"},
        {"gradient decay.model decay.csv --method bdf --sensitivity discrete",
         "use --sensitivity interpolating"},
        {"solve decay.model --times 1 --set k=fast", "'fast'"},
        {"solve decay.model --times 1 --method euler", "tsit5"},
        {"solve decay.model --times 1 --device cuda:63", "no usable cuda:63"},
        {"solve decay.model --times 1 --from decay.csv", "not the result"},
        {"solve decay.model --times 1 >/dev/full", "standard output"},
        {"fit decay.model dirty.csv", "line 3"},
        {"fit decay.model decay.csv --test dirty.csv", "line 3"},
        {"fit decay.model decay.csv --out decay.csv", "cannot write"},
        {"fit decay.model huge.csv", "larger than the limit"}}) {
    const Run run = costate(arguments);
    EXPECT_EQ(run.status, 2) << arguments;
    EXPECT_THAT(run.errors, HasSubstr(cause));
    EXPECT_THAT(run.errors, Not(HasSubstr("Fitting")));
  }
  for (const std::string command : {"solve", "gradient", "fit", "compare", "devices"})
    EXPECT_THAT(costate(command + " --help").out, HasSubstr("Examples:\n  costate " + command));
}

TEST_F(Command, TheTutorialsFitFindsWhatItsDataWereMadeFrom) {
  const Json fit = json(R"(fit "$models/cooling.model" "$models/cooling.csv")");
  for (const auto& [name, truth] : {std::pair("k", 0.055), {"room", 21.0}, {"poured", 88.0}})
    EXPECT_NEAR(fit["parameters"][name], truth, 3 * fit["standard_errors"][name].get<double>());
  EXPECT_EQ(fit["warnings"], Json::array());
}

}  // namespace
}  // namespace costate::test
