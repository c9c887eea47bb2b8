// The command's second derivatives and covariances.
#include <gtest/gtest.h>

#include "tests/support/agree.hpp"
#include "tests/support/command.hpp"

namespace costate::test {
namespace {

TEST_F(Command, PrintsTheHessianByName) {
  write("u.model", "start 0\nparam k = 0.5\nstate u = 2\nu' = -k*u\n");
  write("u.csv", "t,u,id\n1,0,a\n1,0,b\n");
  EXPECT_TRUE(agree(json("gradient u.model u.csv --hessian")["hessian"]["k"]["k"].get<double>(),
                    2 * 5.886071059, 1e-8));
  EXPECT_FALSE(json("gradient u.model u.csv").contains("hessian"));
  const Json each = json("gradient u.model u.csv --hessian --group id --each k")["hessian"];
  EXPECT_TRUE(agree(each["k (id a)"]["k (id a)"].get<double>(), 5.886071059, 1e-8));
  EXPECT_EQ(each["k (id a)"]["k (id b)"], 0);
  EXPECT_TRUE(mentions(costate("gradient u.model u.csv --hessian").out, {"d2/d k d k", "11.772142"}));
}

TEST_F(Command, WritesTheCovarianceOfAFit) {
  const std::string line = "param a = 0.3, b = 0.5\nstate y = a\ny' = b\n";
  write("line.csv", "t,y\n0,1.1\n1,2.9\n2,4.9\n3,7.1\n");
  write("line.model", line);
  EXPECT_TRUE(agree(json("fit line.model line.csv")["covariance"]["a"]["b"].get<double>(), -0.3 * 0.02));
  write("noisy.csv", "t,seen\n0,1.1\n1,2.9\n2,4.9\n3,7.1\n");
  write("noisy.model", line + "param sd = 1 in [0, inf]\ncolumn seen\nmatch seen ~ normal(y, sd)\n");
  const Json covariance = json("fit noisy.model noisy.csv")["covariance"];
  EXPECT_TRUE(agree({covariance["b"]["a"].get<double>(), covariance["sd"]["sd"].get<double>()},
                    {-0.003, 0.00125}, 1e-5));
}

TEST_F(Command, FitsAnIntegralDrivenByAnArrayOfInputs) {
  write("c.model", "input u[2] linear\nparam k = 0\nstate z = 0\nz' = k*u[0]'\nintegral (z - u[1])^2\n");
  write("c.csv", "t,u[0],u[1]\n0,0,0\n1,,3\n2,4,6\n");
  EXPECT_TRUE(agree(json("fit c.model c.csv")["parameters"]["k"].get<double>(), 1.5));
}

}  // namespace
}  // namespace costate::test
