// Agreement with the independently computed solutions in tests/reference.
#include <fstream>
#include <nlohmann/json.hpp>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

class Reference : public EachSetting {
 protected:
  /// Reads a file, and declares its states.
  void load(const std::string& name) {
    file_ = nlohmann::json::parse(std::ifstream("tests/reference/" + name + ".json"));
    u = model.state("u", numbers("u0"));
  }

  Expr parameters() {
    const std::vector<double> values = numbers("p");
    return model.parameter("p", values, {static_cast<int>(values.size()), 1});
  }

  Expr lotka_volterra() {
    Expr p = parameters();
    model.derivative(u, concat({p[0] * u[0] - p[1] * u[0] * u[1], -p[2] * u[1] + p[3] * u[0] * u[1]}));
    return p;
  }

  void expect_agreement(const Loss& loss) {
    options.rtol = 1e-10;
    options.atol = 1e-10;
    const Parameters values = model.parameters().set(numbers("p"));
    std::vector<double> states;
    for (const auto& row : file_.at("states")) states.insert(states.end(), row.begin(), row.end());
    EXPECT_TRUE(agree(checked(solve(model, values, numbers("times"), options)).states(), states));

    const Evaluation result = checked(Objective(model, numbers("times"), loss, options).evaluate(values));
    EXPECT_TRUE(agree(result.loss(), file_.at("loss_value").get<double>()));
    EXPECT_TRUE(agree(result.parameters().values(), numbers("dL_dp")));
    EXPECT_TRUE(agree(result.of(u), numbers("dL_du0")));
  }

  Expr u;

 private:
  std::vector<double> numbers(const char* key) const { return file_.at(key); }

  nlohmann::json file_;
};
using NetworkReference = Reference;

INSTANTIATE_TEST_SUITE_P(Each, Reference, Settings().adaptive().only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Each, NetworkReference, Settings().adaptive().all(), EachSetting::label);
// The network has too many weights for a kernel in forward mode.
const Settings compiled = kernels(Settings().adaptive().methods).only(Target::cpu);
INSTANTIATE_TEST_SUITE_P(Kernel, Reference, compiled.all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, NetworkReference, compiled.only(Sensitivity::discrete).all(),
                         EachSetting::label);

TEST_P(Reference, LotkaVolterra) {
  load("lotka_volterra");
  lotka_volterra();
  expect_agreement({.observed = 0.5 * square(u)});
}

TEST_P(Reference, IntegralCost) {
  load("integral_cost");
  const Expr p = lotka_volterra();
  expect_agreement({.integral = 0.5 * sum(square(u)) + p[1] * u[0] * u[1] * exp(-t / 10)});
}

TEST_P(Reference, Lorenz) {
  load("lorenz");
  const Expr p = parameters(), x = u[0], y = u[1], z = u[2];
  model.derivative(u, concat({p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z}));
  expect_agreement({.observed = 0.5 * square(u)});
}

TEST_P(NetworkReference, Control) {
  load("control_ude");
  const Network control = model.network("control", mlp({2, 16, 16, 1}), device());
  const Expr damping = model.parameter("a", 0), coupling = model.parameter("b", 0);
  model.derivative(u, concat({control(u), damping * u[1] + coupling * u[0]}));
  expect_agreement({.observed = square(u[1] - 1)});
}

}  // namespace
}  // namespace costate::test
