// Model files joined with tables. The measured data are not in this repository: COSTATE_DATA_DIR names a
// folder that holds them. The expected losses were computed without costate, each by two methods.
#include <fmt/format.h>

#include <cmath>
#include <costate/costate.hpp>
#include <costate/table.hpp>
#include <cstdlib>
#include <numbers>
#include "src/io/study/study.hpp"

#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using detail::FittedValues;
using detail::NamedValues;
using detail::Study;
using detail::StudyOptions;

const Options tight{.rtol = 1e-10, .atol = 1e-12, .compile = false};
const std::string decay = "param k = 1\nconst x0 = 1\nstate conc = x0\nconc' = -k*conc\n";

Study study_of(const std::string& model, const std::string& table, const StudyOptions& options = {}) {
  return {ModelFile::parse(model, "m"), {Table::parse(table, "d.csv")}, options};
}

Evaluation evaluated(const Study& study, const Options& options = tight) {
  return Objective(study.model(), study.batch(), study.loss(), options).evaluate(study.model().parameters());
}

std::vector<double> predicted(const Study& study, const Expr& value, const Batch& batch) {
  return predict(study.model(), study.model().parameters(), batch, value, tight).values();
}

Fit fitted(const Study& study, const Options& options = tight) {
  Objective objective(study.model(), study.batch(), study.loss(), options);
  return train(objective, LevenbergMarquardt{}, {.bounds = study.bounds()});
}

double squared(double x) { return x * x; }

TEST(Study, SaysThatCaseCountsInANameOfOneLetter) {
  EXPECT_TRUE(refuses([] { study_of("input r\nstate y = 0\ny' = r", "t,R,y\n0,1,0\n1,1,1"); },
                      {"'r'", "case counts"}));
}

TEST(Study, ComparesColumnsByNameAndSaysWhatItRead) {
  const std::string table = "Time (h),CONC (mg/L),note,X0\n2,0.5,late,3\n1,1,,\n1,NA,lost,3\n";
  const Study study = study_of(decay, table);
  EXPECT_TRUE(
      agree(evaluated(study).loss(), squared(3 * std::exp(-2) - 0.5) + squared(3 * std::exp(-1) - 1)));
  EXPECT_TRUE(agree(evaluated(study_of(decay, table, {.logarithmic = true})).loss(),
                    squared(std::log(6) - 2) + squared(std::log(3) - 1)));
  EXPECT_TRUE(mentions(study.summary(), {"time: 'Time' in h", "conc: 'CONC' in mg/L", "const x0: 'X0'",
                                         "unused: 'note'", "initial time: 0", "2 cells"}));
  EXPECT_EQ(study.comparisons().at(0).unit, "mg/L");
}

TEST(Study, AnExactNameWinsAndEntriesOfArraysHaveColumns) {
  const Study study = study_of("state ab = 1, AB = 2, y = 3, Z[2] = [4, 5]\nab' = 0\nAB' = 0\ny' = 0\nZ' = 0",
                               "t,AB,Y,Z[1],w\n0,0,0,0,0\n", {.columns = {{"Z[0]", "w"}}});
  EXPECT_TRUE(agree(evaluated(study).loss(), 4 + 25 + 16));
  const std::string arrays = "state Y[1] = 1, Z[2] = [2, 3]\nY' = 0\nZ' = 0";
  EXPECT_TRUE(agree(evaluated(study_of(arrays, "t,Y[0],Z[0] (mg),Z[1] [mg]\n0,0,0,0\n")).loss(), 1 + 4 + 9));
}

TEST(Study, TakesInputsTimeExpressionsAndEachGroupsOwnStart) {
  const ModelFile file = ModelFile::parse("start first\ninput u\ninput v linear\nstate x = 0\nx' = u + v");
  const Study study(file, {Table::parse("id,u,v\na,1,0\na,3,\na,0,4\nb,5,0\nb,5,0\n", "d.csv")},
                    {.time = "2*row + 100", .group = "id", .compare = false});
  EXPECT_TRUE(agree(predicted(study, file["x"], study.batch()), {0, 4, 16, 0, 10}));
  EXPECT_TRUE(agree(predicted(study, file["x"], study.batch_at({{101}, {107}}, study.batch())), {1.5, 5}));
  const Study bare(file, {1.0, 3.0}, {.set = {{"u", {1}}, {"v", {2}}, {"x", {10}}}});
  EXPECT_TRUE(agree(predicted(bare, file["x"], bare.batch()), {10, 16}));
  EXPECT_TRUE(refuses([&] { Study(file, {1.0, 2.0}); }, {"--set u="}));
}

TEST(Study, ValuesComeFromTheModelThenAFitThenColumnsThenSet) {
  const ModelFile file =
      ModelFile::parse("const a = 1, b = 1, c = 1, d = 1\nparam e = 1\nlet all = [a, b, c, d, e]");
  const Study study(file, {Table::parse("t,id,c,d\n0,old,3,3\n0,new,3,3\n", "d.csv")},
                    {.group = "id",
                     .from = {{{"b", {2}}, {"c", {2}}, {"d", {2}}}, {{"old", {{"e", {7}}}}}},
                     .set = {{"d", {4}}}});
  EXPECT_TRUE(agree(predicted(study, file["all"], study.batch()), {1, 2, 3, 4, 7, 1, 2, 3, 4, 1}));
  EXPECT_TRUE(mentions(study.summary(), {"never saw group 'new'"}));
}

TEST(Study, FitsChosenNamesForEachTableAndHandsThemOn) {
  const ModelFile file = ModelFile::parse(decay + "param unused = 1");
  const auto table = [](double k, const char* name) {
    return Table::parse(fmt::format("t,conc\n0,2\n1,{}\n", 2 * std::exp(-k)), name);
  };
  const Study study(file, {table(0.5, "in/a.csv"), table(2, "in/b.csv")}, {.each = {"k"}, .fit = {"x0"}});
  const Fit fit = fitted(study);
  const FittedValues values = study.values(fit.parameters, fit.batch);
  EXPECT_EQ(values.shared.size(), 1U);
  EXPECT_TRUE(agree({values.shared.at("x0")[0], values.groups.at("a.csv").at("k")[0]}, {2, 0.5}));
  EXPECT_LT(evaluated(Study(file, {table(2, "b.csv")}, {.from = values})).loss(), 1e-12);
}

TEST(Study, APenaltyCountsOnceOrForEachGroup) {
  const std::string model = "param a = 2, b = 3\nstate x = 0\nx' = 0\npenalty a^2\npenalty b^2";
  const Evaluation result =
      evaluated(study_of(model, "t,id,x\n0,p,0\n1,p,0\n1,q,0\n", {.group = "id", .each = {"b"}}));
  EXPECT_TRUE(agree({result.loss(), result.by_parameters()["a"]}, {4 + 2 * 9, 4}));
}

TEST(Study, RowsOfEqualTimeActAndAreScoredInTheOrderOfTheFile) {
  const std::string model =
      "param gain = 1\nstate x = 0\nx' = gain\ncolumn what, n\nat rows where what == \"double\": x = 2*x\n"
      "at rows where what == 'add': x = x + gain*n\nmatch n ~ normal(x, 1) where what == \"see\"\n";
  const std::string table =
      "t,what,n\n2,see,0\n0,see,0\n0,add,1\n0,see,0\n0,double,\n1,see,0\n1,add,3\n1,double,\n1,see,0\n1,add,"
      "1\n2,add,5\n";
  // With another timed event no output can come before the events of its time.
  for (const std::string other : {"", "at 9: x = 0"}) {
    const Study study = study_of(model + other, table);
    EXPECT_TRUE(agree(predicted(study, study.comparisons().at(0).predicted, study.batch()),
                      {14, 0, 1, 1, 2, 3, 6, 12, 12, 13, 19}, 1e-12));
    const double squares = 14 * 14 + 1 + 3 * 3 + 12 * 12;
    for (const Method method : {Method::tsit5, Method::esdirk, Method::bdf, Method::odeint_dopri5}) {
      for (const Sensitivity mode :
           {Sensitivity::forward, Sensitivity::interpolating, Sensitivity::discrete}) {
        if (mode == Sensitivity::discrete && method >= Method::bdf) continue;
        const Evaluation result = evaluated(study, {.method = method, .sensitivity = mode, .compile = false});
        ASSERT_TRUE(result.ok()) << name(method) << ' ' << name(mode) << ' ' << result.failure();
        EXPECT_TRUE(agree({result.loss(), result.by_parameters()["gain"]},
                          {squares / 2 + 2.5 * std::log(2 * std::numbers::pi), squares}, 1e-5))
            << name(method) << ' ' << name(mode);
      }
    }
  }
}

TEST(Study, AnyPartOfAMatchMayBeAnExpression) {
  const Study study = study_of(
      "param a = 2\ncolumn y, w, s\nlet spread = a*s\nmatch log(y) - a ~ normal(a*w, spread) where t > 0",
      "t,y,w,s\n0,text,,\n1,1,3,0.5\n2,,,\n");
  const Evaluation result = evaluated(study);
  EXPECT_TRUE(
      agree({result.loss(), result.by_parameters()["a"]}, {32 + 0.5 * std::log(2 * std::numbers::pi), 0.5}));
  EXPECT_TRUE(study.comparisons().at(0).needs_rows);
}

TEST(Study, AMissingCellIsNeverTakenForAValue) {
  const std::string level = "param a = 1\nstate x = a\nx' = 0\ncolumn y, w\n",
                    table = "t,y,w\n0,1,1\n1,NA,1\n2,1,NA\n";
  const double term = 0.5 * std::log(2 * std::numbers::pi);
  EXPECT_TRUE(agree(
      evaluated(study_of(level + "match select(y > 0.1, y, 0.05) ~ normal(x, 1)", table)).loss(), 2 * term));
  EXPECT_TRUE(agree(evaluated(study_of(level + "match select(t == 1, w, y) ~ normal(x, 1)", table)).loss(),
                    3 * term));
  EXPECT_TRUE(refuses([&] { study_of(level + "match y ~ normal(select(w > 0, x, 0), 1)", table); },
                      {"line 4", "'w' is missing"}));
  for (const auto& [condition, rows] :
       {std::pair("y and w", 1.0), {"w and y", 1.0}, {"y or t > 5", 2.0}, {"not y", 1.0}}) {
    const Study study = study_of(
        fmt::format("{}at rows where {}: x = x + 1\nmatch 0 ~ normal(x, 1)", level, condition), table);
    EXPECT_EQ(predicted(study, study.comparisons().at(0).predicted, study.batch()).back(), 1 + rows)
        << condition;
  }
}

TEST(Study, SaysWhatItPassesOver) {
  const Study study = study_of(
      "start first\ninput u\nstate x = 0\nx' = u\nat 0: x = 1\ncolumn y, id\nmatch y ~ normal(x, 1) where id "
      "== 'a'",
      "t,u,y,id\n1,1,1,a\n2,,1,a\n3,1,1,A\n");
  EXPECT_TRUE(mentions(study.summary(),
                       {"line 3: the input 'u' is missing", "line 4: not scored", "after the event at 0"}));
}

TEST(Study, AnOutputAtTheTimeOfEventsComesAfterAllOfThem) {
  const ModelFile file =
      ModelFile::parse("state x = 0\nx' = 0\nat 0.9: x = x + 100\ncolumn n\nat rows: x = x + n");
  const Study tied(file, {Table::parse("t,n\n0,5\n0,7\n", "d.csv")}, {.compare = false});
  EXPECT_EQ(predicted(tied, file["x"], tied.batch_at({{0, 0.5}}, tied.batch())), (std::vector{12.0, 12.0}));
  const Study computed(file, {Table::parse("n\n0\n0\n0\n0\n", "d.csv")},
                       {.time = "0.3*row", .compare = false});
  EXPECT_EQ(predicted(computed, file["x"], computed.batch()).back(), 100);
}

TEST(Study, HandsOnTheStatesAndInputsThatWereSet) {
  const ModelFile file = ModelFile::parse("input u\nconst c = 1\nstate x = 0\nx' = c*u");
  const Study first(file, std::vector{1.0}, {.set = {{"x", {5}}, {"u", {2}}}});
  FittedValues values = first.values(first.model().parameters(), first.batch());
  const Study again(file, std::vector{1.0}, {.from = values});
  EXPECT_TRUE(agree(predicted(again, file["x"], again.batch()), 7));
  values.groups["none"] = {{"c", {2}}};
  const Study driven(file, {Table::parse("t,u,c,arm\n0,3,1,none\n1,3,1,none\n", "d.csv")},
                     {.group = "arm", .from = values});
  EXPECT_TRUE(agree(predicted(driven, file["x"], driven.batch()), {5, 8}));
  EXPECT_TRUE(mentions(driven.summary(), {"'x' is set to 5", "column for 'c' replaces", "for group 'none'"}));
}

TEST(Study, DosingRecordsGiveBackClearanceAndVolume) {
  std::string records = "ID,TIME,AMT,EVID,DV\n";
  for (const int id : {1, 2, 3}) {
    double level = 0;
    for (int time = 0; time <= 48; time += 2, level *= std::exp(-2 * 3.7 / 42)) {
      records += fmt::format("{},{},.,0,{}\n", id, time, level);
      if (time % (4 * id) != 0) continue;
      records += fmt::format("{},{},{},1,0\n", id, time, 100 * id);
      level += 100.0 * id / 42;
    }
  }
  const ModelFile file = ModelFile::load("examples/models/dosing.model");
  const Fit made = fitted({file, {Table::parse(records, "records")}, {.group = "ID"}});
  const Fit shipped = fitted({file, {Table::load("examples/models/dosing.csv")}, {.group = "ID"}});
  RecordProperty(
      "errors", fmt::format("{:.1e} {:.1e}", made.parameters["CL"] / 3.7 - 1, made.parameters["V"] / 42 - 1));
  EXPECT_TRUE(agree({made.parameters["CL"] / 3.7, made.parameters["V"] / 42, shipped.parameters["CL"] / 2.5,
                     shipped.parameters["V"] / 30},
                    {1, 1, 1, 1}));
}

TEST(Study, RefusesWhatWouldGiveAWrongFit) {
  struct Case {
    std::string lines, table;
    StudyOptions options;
    std::string place, advice;
  };
  const std::string fine = "t,conc\n0,1\n1,0\n", dosed = "column a\nat rows: conc = a\n";
  const std::vector<Case> cases{
      {"", "t,conc\n0,1\n1,high\n", {}, "line 3", "high"},
      {"", fine, {.logarithmic = true}, "line 3", "not positive"},
      {"", "t,conc\n0,1\n,1\n", {}, "line 3", "time is missing"},
      {"", "t,conc\n0,1\n-1,1\n", {}, "line 3", "before the start"},
      {"", "t,conc\n1900,1\n1920,1\n", {}, "1920", "start 1900"},
      {"at -1: conc = 0", fine, {}, "'at' line", "before the start"},
      {"", "day,conc\n0,1\n", {}, "'day'", "--time"},
      {"", "t,time,conc\n0,0,1\n", {}, "both", "--time"},
      {"", "t,level\n0,1\n", {}, "nothing is compared", "--column conc="},
      {"", "t,conc,x0\n0,1,1\n1,1,2\n", {}, "line 3", "--group"},
      {"", "t,conc,id\n0,1,a\n1,1,\n", {.group = "id"}, "line 3", "group is missing"},
      {"observe Conc = 1", "t,CONC\n0,1\n", {}, "'conc' or 'Conc'", "--column"},
      {"", fine, {.columns = {{"cnoc", "conc"}}}, "--column", "'conc'?"},
      {"", fine, {.each = {"conc"}}, "--each", "'param'"},
      {"", fine, {.set = {{"x00", {1}}}}, "--set", "'x0'?"},
      {"param a = x0", fine, {.set = {{"x0", {2}}}}, "--set", "in the file"},
      {"", "t,conc,x0\n0,1,1\n", {.fit = {"x0"}}, "--fit", "--each"},
      {"input u", fine, {}, "d.csv", "--column u="},
      {"input u", "t,conc,u\n0,1,1\n0,1,2\n", {}, "line 3", "another value"},
      {dosed, fine, {}, "line 6 of m", "--column a="},
      {dosed, "t,conc,a\n0,1,1\n1,1,\n", {}, "line 3", "'a' is missing"},
      {"column y\nmatch log(y) ~ normal(log(conc), 1)", "t,y\n0,1\n1,0\n", {}, "line 3", "log(y)"},
      {"column y, s\nmatch y ~ normal(conc, s)", "t,y,s\n0,1,0\n", {}, "line 2", "standard deviation"},
      {"extern f(1) -> 1", fine, {}, "extern f", "bind"}};
  for (const Case& bad : cases)
    EXPECT_TRUE(refuses([&] { study_of(decay + bad.lines, bad.table, bad.options).loss(); },
                        {bad.place, bad.advice}));
}

class MeasuredStudy : public testing::Test {
 protected:
  void SetUp() override {
    if (folder_ == nullptr || *folder_ == '\0')
      GTEST_SKIP() << "skipped for want of data: set COSTATE_DATA_DIR";
  }

  Study ready(const std::string& model, const std::string& table, const StudyOptions& options = {}) const {
    return {ModelFile::load("examples/models/" + model + ".model"),
            {Table::load(fmt::format("{}/{}", folder_, table))},
            options};
  }

  static void expect_loss(const std::string& what, double loss, double expected) {
    RecordProperty(what, fmt::format("{:.10g}", loss));
    EXPECT_TRUE(agree(loss, expected)) << what;
  }

 private:
  const char* folder_ = std::getenv("COSTATE_DATA_DIR");
};

TEST_F(MeasuredStudy, LynxAndHare) {
  const std::string pelts = "hudson-bay-lynx-hare.csv";
  const StudyOptions logarithms{.time = "Year", .logarithmic = true};
  expect_loss("logarithms", fitted(ready("lynx_hare", pelts, logarithms)).loss, 2.0186612);
  expect_loss("plain", fitted(ready("lynx_hare", pelts, {.time = "Year"})).loss, 594.74456);
  const Study learned = ready("lynx_hare_network", pelts, logarithms);
  Objective objective(learned.model(), learned.batch(), learned.loss(), {.compile = false});
  const double loss =
      train(objective, Lbfgs{}, {.iterations = 300, .target = 1.9, .bounds = learned.bounds()}).loss;
  RecordProperty("network", fmt::format("{}", loss));
  EXPECT_LT(loss, 2.0186612);
}

TEST_F(MeasuredStudy, Theophylline) {
  expect_loss(
      "loss",
      fitted(ready("theophylline", "Theoph.csv", {.group = "Subject", .each = {"ka", "ke", "V"}})).loss,
      47.065825);
}

TEST_F(MeasuredStudy, CascadedTanks) {
  const Study study = ready("cascaded_tanks", "dataBenchmark.csv",
                            {.time = "4*row", .columns = {{"pump", "uEst"}, {"lower", "yEst"}}});
  expect_loss("start", evaluated(study).loss(), 558.25237);
  expect_loss("optimum", fitted(study, {.rtol = 1e-8, .compile = false}).loss, 372.46179);
}

TEST_F(MeasuredStudy, BoehmsLongTable) {
  const Evaluation result = evaluated(ready("boehm", "measurementData_Boehm_JProteomeRes2014.tsv"),
                                      {.rtol = 1e-8, .atol = 1e-10, .compile = false});
  expect_loss("loss", result.loss(), 388.98824264);
  const NamedValues expected{{"log_k_deg", {-536.56083}},        {"log_k_exp_hetero", {-18.531249}},
                             {"log_k_exp_homo", {116.66111}},    {"log_k_imp_hetero", {-701.95067}},
                             {"log_k_imp_homo", {0.0010129603}}, {"log_k_phos", {238.88212}},
                             {"log_sd_pSTAT5A", {-646.24092}},   {"log_sd_pSTAT5B", {-471.56841}},
                             {"log_sd_rSTAT5A", {-4.1306565}}};
  for (const auto& [name, value] : expected) {
    RecordProperty(name, fmt::format("{:.1e}", result.by_parameters()[name] / value[0] - 1));
    EXPECT_TRUE(agree(result.by_parameters()[name], value, 1e-5)) << name;
  }
}

}  // namespace
}  // namespace costate::test
