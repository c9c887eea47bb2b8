// Learns the energy of a pendulum from short, noisy swings. Hamilton's equations conserve whatever energy the
// network has learned, so a long prediction neither dies down nor grows.
// After Greydanus, Dzamba and Yosinski, arXiv 1906.01563.
#include <cmath>
#include <iostream>
#include <random>

#include "../options.hpp"

namespace cs = costate;

struct Pendulum {
  explicit Pendulum(const example::Options& options, bool is_learned) {
    const cs::Sequence layers = cs::mlp({2, 32, 1}, cs::Activation::softplus, {.seed = options.seed});
    energy = is_learned ? model.network("energy", layers, options.device)({q, p}) : square(p) / 2 - cos(q);
    model.derivative(q, grad(energy, p));
    model.derivative(p, -grad(energy, q));
  }

  cs::Model model;
  cs::Expr q = model.state("q", 2.0), p = model.state("p", 0.0), energy;
};

bool learn(const example::Options& options) {
  constexpr int swings = 128;
  Pendulum real(options, false), learned(options, true);
  std::mt19937_64 engine(options.seed);
  const auto angles = example::sample(swings, std::uniform_real_distribution(-2.4, 2.4), engine),
             momenta = example::sample(swings, std::uniform_real_distribution(-1.0, 1.0), engine);
  const cs::Batch starts(swings, cs::linspace(0.25, 2, 8));
  const cs::Solution truth =
      cs::solve(real.model, cs::Batch(starts).set(real.q, angles).set(real.p, momenta));
  std::vector<double> measured;
  for (const double value : truth.states()) measured.push_back(std::normal_distribution(value, 0.01)(engine));

  const cs::Expr seen = learned.model.data("seen", {2, 1});
  cs::Objective objective(
      learned.model, cs::Batch(starts).set(learned.q, angles).set(learned.p, momenta).set(seen, measured),
      squared_error(cs::concat({learned.q, learned.p}), seen), {.sensitivity = options.sensitivity});
  const cs::Fit fit = cs::train(objective, cs::Lbfgs{}, {.iterations = 800});

  const std::vector<double> times = cs::linspace(0, 200, 4001);
  const cs::Solution expected = cs::solve(real.model, cs::linspace(0, 9, 46)),
                     predicted = cs::solve(learned.model, fit.parameters, times);
  cs::Plot("A pendulum over 24 periods", "angle", "momentum")
      .line("predicted", predicted.of(learned.q), predicted.of(learned.p))
      .points("true", expected.of(real.q), expected.of(real.p))
      .save(options.plot);
  // The true energy along the prediction, measured from rest.
  const cs::Expr energy = 1 + square(learned.p) / 2 - cos(learned.q);
  double error = 0;
  for (const double value : cs::predict(learned.model, fit.parameters, times, energy).values())
    error = std::max(error, std::abs(value / (1 - std::cos(2)) - 1));
  std::cout << "Wrote " << options.plot << "\nLargest relative error of the energy: " << error << '\n';
  return error < 0.03;
}

int main(int argc, char** argv) {
  return example::run(argc, argv, {.name = "hamiltonian", .summary = "Trains a Hamiltonian network."}, learn);
}
