#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using HostLoop = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, HostLoop, Settings().only(Sensitivity::forward).all(), EachSetting::label);

TEST_P(HostLoop, MayChangeTheStateAndTheParameters) {
  decay();
  TimeStepper stepper(model, 0, options);
  std::vector<double> u = initial_state(model, model.parameters());
  for (int i = 1; i <= 10; ++i) ASSERT_TRUE(stepper.advance(model.parameters(), 0.1 * i, u).ok());
  EXPECT_TRUE(agree(u, 2 * a));
  u[0] = 5;
  ASSERT_TRUE(stepper.advance(model.parameters().set("k", 1), 2, u).ok());
  EXPECT_TRUE(agree(u, 5 * b));
  EXPECT_EQ(stepper.time(), 2);
}

TEST_P(HostLoop, TakesEachEventOnceAndRemembersWhatItAssigned) {
  const Expr u = decay();
  model.at({0, 1}, {{u, u + 1}});
  model.at({1}, {{k, 2 * k}});
  TimeStepper stepper(model, 0, options);
  for (int round = 0; round < 2; ++round) {
    std::vector<double> state = initial_state(model, model.parameters());
    EXPECT_EQ(state[0], 2);
    for (const double to : {0.0, 0.5, 1.0, 1.0, 1.5, 2.0})
      ASSERT_TRUE(stepper.advance(model.parameters(), to, state).ok());
    EXPECT_TRUE(agree(state, (3 * a + 1) * b));
    stepper.restart(0);
  }
}

TEST_P(HostLoop, EndsAtAStop) {
  model.stop_when(falls(decay(), 1));
  TimeStepper stepper(model, 0, options);
  std::vector<double> u{2};
  EXPECT_TRUE(stepper.advance(model.parameters(), 5, u).stopped);
  EXPECT_TRUE(agree({stepper.time(), u[0]}, {2 * std::log(2), 1}));
}

TEST_P(HostLoop, FollowsAnInputAcrossCalls) {
  const Expr u = model.state("u", 0);
  rate(u, model.input("flow", {{0, 1, 2}, {1, 3, -1}}, Interpolation::held));
  TimeStepper stepper(model, 0, options);
  std::vector<double> state{0};
  for (const double to : {0.5, 1.0, 1.75, 2.5})
    ASSERT_TRUE(stepper.advance(model.parameters(), to, state).ok());
  EXPECT_TRUE(agree(state, 3.5));
}

TEST(TimeStepper, LosesNothingToAFailure) {
  Model model;
  const Expr u = model.state("u", 1);
  model.derivative(u, u * u);
  TimeStepper stepper(model, 0, {.rtol = 1e-9});
  std::vector<double> state{1}, wrong(2);
  EXPECT_FALSE(stepper.advance(model.parameters(), 2, state).ok());
  EXPECT_TRUE(refuses([&] { stepper.advance(model.parameters(), 1, wrong); }, {"the state"}));
  EXPECT_TRUE(refuses([&] { stepper.advance(model.parameters(), NAN, state); }, {"the time"}));
  EXPECT_EQ(stepper.time(), 0);
  ASSERT_TRUE(stepper.advance(model.parameters(), 0.5, state).ok());
  EXPECT_TRUE(agree(state, 2));
}

}  // namespace
}  // namespace costate::test
