// Steady states and constraints through the command.
#include <costate/table.hpp>

#include "tests/support/command.hpp"

namespace costate::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* binding =
    "param k = 1\nconst total = 1\nstate x = total, y = 0\nx' = y - k*x\ny' = k*x - y\n";

TEST_F(Command, TheTimeInfComesAfterEveryEvent) {
  write("dosed.model", std::string(binding) + "at 7: x = x + 1\n");
  const Json result = json("solve dosed.model --times inf,0,1 --set k=3");
  EXPECT_EQ(result["t"], Json({"inf", 0, 1}));
  EXPECT_THAT(result["values"]["x"].get<std::vector<double>>(),
              ElementsAre(DoubleNear(0.5, 1e-7), 1, DoubleNear(0.25 + 0.75 * std::exp(-4.0), 1e-7)));
  EXPECT_THAT(costate("solve dosed.model --times inf").out, HasSubstr("\ninf,"));
}

TEST_F(Command, ATableMayHaveSteadyStatesInAnySpelling) {
  write("binding.model", binding);
  for (const char* inf : {"inf", "Inf", "+Inf", "Infinity", "∞"}) {
    write("doses.csv", fmt::format("t,id,total,x\n0,a,4,4\n{0},a,4,1\n{0},b,8,2\n{0},c,2,0.5\n", inf));
    const Json fit = json("fit binding.model doses.csv --group id --out fit --overwrite");
    EXPECT_NEAR(fit["parameters"]["k"], 3, 1e-5) << inf;
  }
  write("last.csv", fmt::format("t,x\n0,1\n0.5,{}\n1,{}\n2,{}\ninf,0.5\n", 0.5 + std::exp(-1.0) / 2,
                                0.5 + std::exp(-2.0) / 2, 0.5 + std::exp(-4.0) / 2));
  EXPECT_EQ(json("solve binding.model last.csv")["t"].size(), 5);
  write("before.csv", "t,x\n0,1\n-inf,0.5\n1,2\n");
  EXPECT_THAT(costate("solve binding.model before.csv").errors, HasSubstr("'-inf'"));
}

TEST_F(Command, EachGroupStartsFromItsOwnSteadyState) {
  write("fed.model", "param k = 2\ninput feed\nstate x = 0\nx' = feed - k*x\nstart first steady\n");
  write("feeds.csv", "t,id,feed\n1,a,2\n2,a,6\ninf,a,6\n5,b,8\n");
  EXPECT_THAT(
      json("solve fed.model feeds.csv --group id")["values"]["x"].get<std::vector<double>>(),
      ElementsAre(DoubleNear(1, 1e-7), DoubleNear(1, 1e-7), DoubleNear(3, 1e-7), DoubleNear(4, 1e-7)));
}

TEST_F(Command, AModelWithNoSteadyStateIsStatusOne) {
  write("growth.model", "state x = 1\nx' = 1\n");
  const Run run = costate("solve growth.model --times 1,inf");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.errors, HasSubstr("no steady state"));
}

TEST_F(Command, FitsAModelWithAConstraint) {
  write("implicit.model",
        "start 0\nparam k = 0.1\nstate x = 10\nalgebraic y = 0\nx' = -k*y*(1 + 3*y^2)\n0 = y + y^3 - x\n");
  EXPECT_NEAR(json("fit implicit.model decay.csv --out fit")["parameters"]["k"], 0.7, 1e-5);
}

}  // namespace
}  // namespace costate::test
