// A network learns to steer an unstable system so that y stays at 1.
#include <iostream>

#include "options.hpp"

namespace cs = costate;

bool learn(const example::Options& options) {
  cs::Model model;
  const auto x = model.state("x", model.parameter("x0", 1.1)),
             y = model.state("y", model.parameter("y0", 1.1));
  const auto a = model.parameter("a", 0.5), b = model.parameter("b", -0.5);
  const auto layers =
      cs::mlp({2, options.width, options.width, 1}, cs::Activation::tanh, {.seed = options.seed});
  const auto control = model.network("control", layers, options.device);
  model.derivative(x, control({x, y}));
  model.derivative(y, a * y + b * x);

  // Untrained, the loss over the whole span is near 1e10, so the horizon grows in stages.
  cs::Objective objective(model, {0.0}, square(y - 1), {.sensitivity = options.sensitivity, .atol = 1e-6});
  const cs::Adam adam{.rate = std::min(0.01, 0.256 / options.width), .clip = 1};
  cs::Fit fit;
  for (const int horizon : {3, 8, 25}) {
    objective.set_batch(cs::linspace(0, horizon, horizon + 1));
    fit = cs::train(objective, adam, {.iterations = 100, .start = fit.parameters, .progress = &std::cerr});
  }
  fit = cs::train(objective, cs::Lbfgs{},
                  {.iterations = 100, .start = fit.parameters, .target = 1e-12, .progress = &std::cerr});

  const auto times = cs::linspace(0, 25, 251);
  const cs::Solution solution = cs::solve(model, fit.parameters, times);
  cs::Plot("The controlled system", "t", "state")
      .line("x", times, solution.of(x))
      .line("y", times, solution.of(y))
      .save(options.plot);
  std::cout << fit.parameters << "Wrote " << options.plot << "\nLoss: " << fit.loss << '\n';
  return fit.loss < 1e-3;
}

int main(int argc, char** argv) {
  return example::run(
      argc, argv,
      {.name = "control", .summary = "Trains a network to stabilise a system.", .has_width = true}, learn);
}
