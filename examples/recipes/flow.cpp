// Learns a density in the plane from samples. A network moves each sample to a standard normal point, and the
// divergence of its velocity tells how the density changes on the way.
// After Chen, Rubanova, Bettencourt and Duvenaud, arXiv 1806.07366.
#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

#include "../options.hpp"

namespace cs = costate;

struct Flow {
  explicit Flow(const example::Options& options) {
    const cs::Sequence layers = cs::mlp({3, 32, 32, 2}, cs::Activation::tanh, {.seed = options.seed});
    const cs::Expr velocity = model.network("velocity", layers, options.device)({z, model.time()});
    model.derivative(z, velocity);
    model.derivative(growth, divergence(velocity, z));
  }

  cs::Model model;
  cs::Expr z = model.state("z", {0.0, 0.0}), growth = model.state("growth", 0.0);
  /// At time 1, this is the negative logarithm of the density where z started.
  cs::Expr surprise = dot(z, z) / 2 + std::log(2 * std::numbers::pi) - growth;
};

constexpr double spread = 0.3;

/// Points about a sine curve.
std::vector<double> draw(std::size_t count, std::mt19937_64& engine) {
  std::vector<double> points = example::sample(2 * count, std::normal_distribution<double>(), engine);
  for (std::size_t i = 0; i < points.size(); i += 2)
    points[i + 1] = std::sin(2 * points[i]) + spread * points[i + 1];
  return points;
}

/// The mean of the true negative logarithm of their density.
double true_surprise(const std::vector<double>& points) {
  double squares = 0;
  for (std::size_t i = 0; i < points.size(); i += 2)
    squares += std::pow(points[i], 2) + std::pow((points[i + 1] - std::sin(2 * points[i])) / spread, 2);
  return squares / static_cast<double>(points.size()) + std::log(2 * std::numbers::pi * spread);
}

bool learn(const example::Options& options) {
  constexpr std::size_t count = 8192, drawn = 500;
  std::mt19937_64 engine(options.seed);
  const Flow flow(options);
  const std::vector<double> test = draw(count, engine);
  cs::Objective objective(flow.model, cs::Batch(count, {1.0}).set(flow.z, draw(count, engine)),
                          flow.surprise / count,
                          {.sensitivity = options.sensitivity, .rtol = 1e-4, .atol = 1e-4});
  const cs::Fit fit = cs::train(objective, cs::Adam{.rate = 0.02, .schedule = cs::cosine_decay()},
                                {.iterations = 800, .batch_size = 128, .seed = options.seed});
  objective.set_batch(cs::Batch(count, {1.0}).set(flow.z, test));
  const double divergence = objective.value(fit.parameters).loss() - true_surprise(test);

  // New samples come from solving backwards.
  const auto normal = example::sample(2 * drawn, std::normal_distribution<double>(), engine);
  const cs::Solution samples =
      cs::solve(flow.model, fit.parameters, cs::Batch(drawn, {0.0}).start(1).set(flow.z, normal));
  std::vector<double> x, y, true_x, true_y;
  for (std::size_t i = 0; i < drawn; ++i) {
    x.push_back(samples.of(flow.z, i)[0]);
    y.push_back(samples.of(flow.z, i)[1]);
    true_x.push_back(test[2 * i]);
    true_y.push_back(test[2 * i + 1]);
  }
  cs::Plot("Samples of a density", "x", "y")
      .points("true", true_x, true_y)
      .points("flow", x, y)
      .save(options.plot);
  std::cout << "Wrote " << options.plot << "\nKullback-Leibler divergence from the truth: " << divergence
            << '\n';
  return divergence < 0.06;
}

int main(int argc, char** argv) {
  return example::run(argc, argv, {.name = "flow", .summary = "Trains a continuous normalising flow."},
                      learn);
}
