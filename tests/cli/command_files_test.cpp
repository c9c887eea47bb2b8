// What the command does with the user's files: results, checkpoints, weights and earlier fits.
#include "src/base/safetensors.hpp"
#include "tests/support/command.hpp"

namespace costate::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST_F(Command, EarlierResultsStayWhole) {
  ASSERT_EQ(costate("fit decay.model decay.csv --out fit").status, 0);
  const std::string earlier = read("fit/fit.json"), report = read("fit/report.html");
  const std::string again = "\"$costate\" fit decay.model decay.csv --fit k --out fit";
  EXPECT_THAT(shell(again).errors, HasSubstr("add --overwrite"));

  // The limit lets every file through but the report, which is written last.
  const Run full = shell("ulimit -f 8; " + again + " --overwrite");
  EXPECT_EQ(full.status, 2);
  EXPECT_THAT(full.errors, testing::ContainsRegex("cannot write .*report.html"));
  EXPECT_EQ(read("fit/fit.json"), earlier);
  EXPECT_EQ(read("fit/report.html"), report);

  EXPECT_THAT(shell(again + " --overwrite").errors, HasSubstr("going on from iteration"));
  EXPECT_NE(read("fit/fit.json"), earlier);
}

TEST_F(Command, AnInterruptedFitGoesOn) {
  write("net.model", network);
  for (const char* awaited : {"Adam", "going on from iteration"}) {
    const Run run = shell(fmt::format(
        "rm -f log; \"$costate\" fit net.model decay.csv --iterations 1e9 --compile no --out fit 2>log & "
        "for i in $(seq 3000); do grep -qs '{}' log && break; sleep 0.01; done; kill -TERM $!; wait $!",
        awaited));
    EXPECT_EQ(run.status, 130);
    EXPECT_THAT(read("log"), HasSubstr(awaited));
    EXPECT_EQ(read("fit/fit.json"), "absent");
  }
}

TEST_F(Command, OverwritingKeepsWhatNoFitWrote) {
  write("net.model", network);
  ASSERT_EQ(costate("fit net.model decay.csv --iterations 2 --test decay.csv --out .").status, 0);
  const std::string weights = read("weights-f.safetensors");
  for (const char* copy : {"weights-mine.safetensors", "weights-best.safetensors"}) write(copy, weights);
  const Run again = costate(
      "fit net.model decay.csv --iterations 2 --weights f=weights-mine.safetensors --out . --overwrite");
  ASSERT_EQ(again.status, 0) << again.errors;
  EXPECT_EQ(read("weights-mine.safetensors"), weights);
  EXPECT_EQ(read("weights-best.safetensors"), weights);
  EXPECT_NE(read("weights-f.safetensors"), weights);
  EXPECT_EQ(read("test-predictions.csv"), "absent");
}

TEST_F(Command, AResultNeverReplacesAnInputOrTheUsersFile) {
  const auto refuses = [&](const std::string& arguments, const std::string& file, const char* cause) {
    const std::string before = read(file);
    const Run run = costate("fit " + arguments + " --overwrite");
    EXPECT_EQ(run.status, 2) << arguments;
    EXPECT_THAT(run.errors, testing::AllOf(HasSubstr(cause), Not(HasSubstr("Fitting"))));
    EXPECT_EQ(read(file), before);
  };
  write("predictions.csv", read("decay.csv"));
  refuses("decay.model ./predictions.csv --out .", "predictions.csv", "this fit reads");
  refuses("decay.model decay.csv --out .", "predictions.csv", "no fit wrote");

  write("net.model", network);
  ASSERT_EQ(costate("fit net.model decay.csv --iterations 2 --out fit").status, 0);
  fs::create_symlink("fit/weights-f.safetensors", folder / "link");
  refuses("net.model decay.csv --weights f=link --out fit", "fit/weights-f.safetensors", "this fit reads");
  refuses("net.model decay.csv --from fit --out fit/", "fit/fit.json", "this fit reads");
  write("fit/parameters.csv", "my notes");
  refuses("net.model decay.csv --out fit", "fit/parameters.csv", "changed since");
}

TEST_F(Command, TheResultsOfTheFirstReleaseCanBeOverwritten) {
  fs::create_directory(folder / "old");
  fs::copy_file("tests/compatibility/0.1/files/fit.json", folder / "old/fit.json");
  const std::string earlier = "parameter,group,value,standard_error,start,remark\n";
  write("old/parameters.csv", earlier);
  for (const char* name : {"old/report.html", "old/weights-mine.safetensors"}) write(name, "earlier");
  EXPECT_THAT(costate("fit decay.model decay.csv --out old --overwrite").errors,
              HasSubstr("report.html that no fit wrote"));
  fs::remove(folder / "old/report.html");
  ASSERT_EQ(costate("fit decay.model decay.csv --out old --overwrite").status, 0);
  EXPECT_NE(read("old/parameters.csv"), earlier);
  EXPECT_EQ(read("old/weights-mine.safetensors"), "earlier");
}

TEST_F(Command, AFitGoesOnHoweverItIsSpelt) {
  // The limit on a file's size stops it after its checkpoints are written.
  ASSERT_EQ(
      shell("ulimit -f 8; \"$costate\" fit decay.model decay.csv --rtol 1e-7 --fit k,y0 --out fit").status,
      2);
  const Run other = costate("fit decay.model decay.csv --rtol 1e-6 --out fit");
  EXPECT_THAT(other.errors,
              testing::AllOf(HasSubstr("starts from the beginning"), Not(HasSubstr("going on"))));

  write("copy.model", "# A comment.\nstart 0\nparam k = 0.30, y0 = 1\nstate y = y0\ny' = -k * y\n");
  write("copy.csv", "A title\n" + read("decay.csv"));
  const Run same =
      costate("fit --out ./fit/ --overwrite --seed 1 copy.model copy.csv --fit y0 --fit=k --rtol=0.0000001");
  EXPECT_THAT(same.errors,
              testing::AllOf(HasSubstr("going on from iteration"), Not(HasSubstr("the beginning"))));
}

TEST_F(Command, WeightsKnowTheirLayersAndTheirRange) {
  write("net.model", "param y0 = 2\nnet f = mlp(1, 4, 1; tanh)\nstate y = y0\ny' = f(y)\n");
  write("relu.model", "param y0 = 2\nnet f = mlp(1, 4, 1; relu)\nstate y = y0\ny' = f(y)\n");
  const Json fit = json("fit net.model decay.csv --iterations 60 --fit f --out fit");
  EXPECT_EQ(fit["networks"]["f"]["input_high"][0], 2);
  EXPECT_NEAR(fit["networks"]["f"]["input_low"][0], 2 * std::exp(-0.7 * 3.5), 0.02);
  for (const std::string source : {"--from fit", "--weights f=fit/weights-f.safetensors"}) {
    EXPECT_THAT(costate("solve relu.model --times 1 " + source).errors,
                testing::ContainsRegex("tanh.*but.*relu"));
    EXPECT_EQ(json("solve net.model --times 0:0.5:3.5 " + source)["warnings"], Json::array());
    EXPECT_THAT(json("solve net.model --times 1 --set y0=9 " + source)["warnings"].dump(),
                testing::ContainsRegex("network 'f' is 9 at t = 0, .* to 2; that input is y"));
    EXPECT_THAT(read(".errors"), HasSubstr("outside the range"));
  }
}

TEST_F(Command, PyTorchsNamesAreMatchedOrMapped) {
  write("two.model", "net f = mlp(1, 1, 1; relu)\nstate y = 0\ny' = f(1)\n");
  const auto save = [&](const std::string& first, const std::string& second) {
    const auto number = [](double value, std::vector<std::size_t> shape) {
      return detail::Tensor{std::move(shape), Precision::f32, {value}};
    };
    detail::write_tensors(folder / "torch.safetensors", {{{first + ".weight", number(2, {1, 1})},
                                                          {first + ".bias", number(1, {1})},
                                                          {second + ".weight", number(5, {1, 1})},
                                                          {second + ".bias", number(0, {1})}},
                                                         {}});
  };
  const std::string solve = "solve two.model --times 1 --weights f=torch.safetensors";
  save("_orig_mod.fc1", "_orig_mod.fc2");
  EXPECT_NEAR(json(solve)["values"]["y"][0], 15, 1e-9);
  save("up", "down");
  EXPECT_THAT(costate(solve).errors, HasSubstr("--weight-names"));
  EXPECT_NEAR(json(solve + " --weight-names f.0=up,f.2=down")["values"]["y"][0], 15, 1e-9);
}

TEST_F(Command, ABrokenEarlierFitIsRefusedInOurWords) {
  for (const auto& [text, cause] :
       {std::pair("", "it is empty"),
        {"{\"format\": 1, \"param", "breaks off"},
        {"{\n\"a\": 1,\n}", "not JSON from line 3"},
        {"[1]", "no \"format\""},
        {R"({"format": 1})", "no \"parameters\""},
        {"1e999", "too large"},
        {R"({"format": 1, "parameters": {"k": null}})", "\"k\" is not a number"},
        {R"({"format": 1, "parameters": {"k": [1, "2"]}})", "\"k\" is not a list of numbers"},
        {R"({"format": 1, "parameters": {}, "group_parameters": {"a": 1}})", "\"a\" is not an object"}}) {
    write("broken.json", text);
    const Run run = costate("solve decay.model --times 1 --from broken.json");
    EXPECT_EQ(run.status, 2);
    EXPECT_THAT(run.errors, testing::AllOf(HasSubstr(cause), Not(HasSubstr("json.exception"))));
  }
}

TEST_F(Command, JsonCarriesTheReadersNotes) {
  write("titled.csv", "Run 7\n" + read("decay.csv") + "Total,9\n");
  for (const std::string command : {"solve", "gradient", "fit", "compare"})
    EXPECT_THAT(
        json(command + " decay.model titled.csv")["notes"].get<std::vector<std::string>>(),
        testing::ElementsAre(HasSubstr("titled.csv, line 1: left out"), HasSubstr("line 11: left out")));
}

TEST_F(Command, DatesCountFromTheEarliestOfAFit) {
  const auto day = [](int number) {
    return fmt::format("2024-03-{:02},{}\n", number, 2 * std::exp(-0.7 * (number - 1)));
  };
  write("late.csv", "Date,y\n" + day(4) + day(3));
  write("early.csv", "Date,y\n" + day(1) + day(2));
  write("next.csv", "Date,y\n" + day(6));
  EXPECT_THAT(costate("fit decay.model early.csv").errors, HasSubstr("--time-unit"));
  const Json fit =
      json("fit decay.model late.csv early.csv --time-unit hour --set k=0.1 --test next.csv --out fit");
  EXPECT_NEAR(fit["parameters"]["k"], 0.7 / 24, 1e-8);
  EXPECT_LT(fit["test"]["loss"], 1e-12);
  EXPECT_EQ(json("solve decay.model next.csv --from fit")["t"][0], 120);
  EXPECT_THAT(costate("solve decay.model next.csv --from fit --time-unit day").errors,
              HasSubstr("counted time in hours"));
}

TEST_F(Command, DosingColumnsThatTheModelDoesNotReadAreRefused) {
  write("doses.model",
        "state A = 0\nA' = -A\ncolumn AMT, EVID, DV\nparam V = 1\n"
        "at rows where EVID == 1: A = A + AMT\nmatch DV ~ normal(A/V, 1) where EVID == 0\n");
  const auto run = [&](const std::string& name, const char* cells) {
    write("doses.csv", fmt::format("TIME,AMT,EVID,DV,{}\n0,9,1,.,{}\n1,9,1,.,{}\n2,.,0,3,{}\n", name,
                                   cells[0], cells[1], cells[2]));
    return costate("gradient doses.model doses.csv");
  };
  for (const std::string name : {"SS", "II", "ADDL", "RATE", "addl"}) {
    EXPECT_EQ(run(name, "0..").status, 0) << name;
    EXPECT_THAT(run(name, "010").errors, HasSubstr("line 3, column '" + name + "': 1 means"));
  }
  EXPECT_EQ(run("CMT", "112").status, 0);
  EXPECT_THAT(run("CMT", "122").errors, HasSubstr("line 3, column 'CMT'"));
  EXPECT_EQ(run("MDV", "110").status, 0);
  EXPECT_THAT(run("MDV", "111").errors, HasSubstr("line 4, column 'MDV'"));
  write("rates.csv", "t,y,rate\n1,1,5\n");
  EXPECT_EQ(costate("gradient decay.model rates.csv").status, 0);
}

}  // namespace
}  // namespace costate::test
