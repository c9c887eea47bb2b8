// Learns the force of a spring by an equilibrium layer, whose result z solves z = tanh(W z + U x + b). That
// is a network of infinite depth with one set of weights. After Bai, Kolter and Koltun, arXiv 1909.01377.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "../options.hpp"

namespace cs = costate;

constexpr int hidden = 6;

struct Spring {
  explicit Spring(const example::Options& options) {
    const auto dense = [&](const std::string& name, int inputs, cs::Dense layer) {
      return model.network(name, {{inputs}, {layer}, {.seed = options.seed}});
    };
    // A W whose norm is below 1 has exactly one equilibrium.
    const cs::Expr w = dense("mixing", hidden, {hidden, false}).weights("0.weight").entries();
    const cs::Expr mixing = reshape(w / sqrt(1 + dot(w, w)), {hidden, hidden});
    const cs::Expr drive = dense("drive", 1, {hidden})(x);
    const cs::Expr z =
        cs::root([&](const cs::Expr& own) { return own - tanh(matmul(mixing, own) + drive); }, tanh(drive));
    force = dense("readout", hidden, {1})(z);
    model.derivative(x, v);
    model.derivative(v, force - v / 2);
  }

  cs::Model model;
  cs::Expr x = model.state("x", 0.0), v = model.state("v", 0.0), force;
};

cs::Expr true_force(const cs::Expr& x) { return -x - 0.3 * pow(x, 3); }

bool learn(const example::Options& options) {
  cs::Model real;
  const cs::Expr x = real.state("x", 0.0), v = real.state("v", 0.0);
  real.derivative(x, v);
  real.derivative(v, true_force(x) - v / 2);
  const std::vector<double> starts{-2, -1.5, -0.7, 0.7, 1.5, 2};
  const cs::Batch releases(starts.size(), cs::linspace(0.2, 2, 10));
  const std::vector<double> measured =
      cs::predict(real, real.parameters(), cs::Batch(releases).set(x, starts), x).values();

  Spring spring(options);
  const cs::Expr seen = spring.model.data("seen");
  cs::Objective objective(spring.model, cs::Batch(releases).set(spring.x, starts).set(seen, measured),
                          squared_error(spring.x, seen), {.sensitivity = options.sensitivity});
  const cs::Fit fit = cs::train(objective, cs::Lbfgs{}, {.iterations = 500});

  const std::vector<double> places = cs::linspace(-2, 2, 41);
  const auto at_places = [&](const cs::Expr& value) {
    return cs::predict(spring.model, fit.parameters, cs::Batch(places.size(), {0.0}).set(spring.x, places),
                       value)
        .values();
  };
  cs::Plot("The force of the spring", "x", "force")
      .points("true", places, at_places(true_force(spring.x)))
      .line("learned", places, at_places(spring.force))
      .save(options.plot);
  const double error = std::ranges::max(at_places(abs(spring.force - true_force(spring.x))));
  std::cout << "Wrote " << options.plot << "\nLargest error of a force that reaches 4.4: " << error << '\n';
  return error < 0.1;
}

int main(int argc, char** argv) {
  return example::run(
      argc, argv, {.name = "equilibrium", .summary = "Trains an equilibrium layer inside an ODE."}, learn);
}
