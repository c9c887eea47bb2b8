#include <costate/costate.hpp>
#include <iostream>
namespace cs = costate;

int main() {
  const cs::Device device = cs::devices().back().device;  // A GPU, if there is one.
  cs::Model model;
  auto x = model.state("x", 1.1), y = model.state("y", 1.1);
  auto a = model.parameter("a", -0.5), b = model.parameter("b", 0.5);
  auto control = model.network("control", cs::mlp({2, 64, 64, 1}, cs::Activation::tanh), device);
  model.derivative(x, control({x, y}));
  model.derivative(y, a * y + b * x);

  auto times = cs::linspace(0, 25, 26);
  cs::Objective objective(model, times, square(y - 1), {.sensitivity = cs::Sensitivity::interpolating});
  auto fit = cs::train(objective, cs::Adam{.rate = 1e-3, .clip = 1}, {.iterations = 300});
  auto solution = cs::solve(model, fit.parameters, times);
  std::cout << "loss " << fit.loss << ", y(25) = " << solution.of(y).back() << '\n';
}
