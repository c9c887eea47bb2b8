// Tells which way a spiral turns, from points that are seen at irregular times. The state is driven by the
// changes of the path through those points. After Kidger, Morrill, Foster and Lyons, arXiv 2005.08926.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

#include "../options.hpp"

namespace cs = costate;

constexpr int hidden = 8, points = 12;

struct NeuralCde {
  explicit NeuralCde(const example::Options& options) {
    const auto network = [&](const std::string& name, const std::vector<int>& widths) {
      return model.network(name, cs::mlp(widths, cs::Activation::tanh, {.seed = options.seed}),
                           options.device);
    };
    const cs::Expr z = model.state("z", model.parameter("z0", std::vector(hidden, 0.1), {hidden, 1}));
    const cs::Expr response = reshape(tanh(network("field", {hidden, 32, 2 * hidden})(z)), {hidden, 2});
    model.derivative(z, matmul(response, model.rate(path)));
    score = network("readout", {hidden, 1})(z);
    loss.final = softplus(-sense * score);
  }

  cs::Model model;
  cs::Expr path = model.input("path", {{0, 1}, {0, 0, 0, 0}}, cs::Interpolation::cubic, {2, 1});
  cs::Expr sense = model.feature("sense"), score;  ///< Both are positive for an anticlockwise spiral.
  cs::Loss loss;
};

struct Spirals {
  Spirals(std::size_t count, std::mt19937_64& engine) {
    std::uniform_real_distribution<double> unit;
    std::normal_distribution<double> noise(0, 0.02);
    for (std::size_t i = 0; i < count; ++i) {
      senses.push_back(i % 2 == 0 ? 1 : -1);
      const double phase = 2 * std::numbers::pi * unit(engine);
      cs::Series& path = paths.emplace_back(cs::Series{cs::linspace(0, 1, points), {}});
      for (int j = 1; j + 1 < points; ++j) path.times[j] += (unit(engine) - 0.5) * 0.8 / points;
      for (const double t : path.times) {
        const double angle = phase + 7 * senses.back() * t;
        path.values.push_back(std::cos(angle) / (1 + t) + noise(engine));
        path.values.push_back(std::sin(angle) / (1 + t) + noise(engine));
      }
    }
  }

  cs::Batch batch(const NeuralCde& cde, const std::vector<double>& times = {1.0}) const {
    return cs::Batch(paths.size(), times).series(cde.path, paths).set(cde.sense, senses);
  }

  std::vector<cs::Series> paths;
  std::vector<double> senses;
};

bool learn(const example::Options& options) {
  std::mt19937_64 engine(options.seed);
  const Spirals training(256, engine), test(500, engine), drawn(12, engine);
  const NeuralCde cde(options);
  cs::Objective objective(cde.model, training.batch(cde), cde.loss,
                          {.sensitivity = options.sensitivity, .rtol = 1e-3, .atol = 1e-3});
  const cs::Fit fit = cs::train(objective, cs::Adam{.rate = 0.02},
                                {.iterations = 100, .batch_size = 32, .seed = options.seed});

  const std::vector<double> margins =
      cs::predict(cde.model, fit.parameters, test.batch(cde), cde.sense * cde.score).values();
  const auto wrong = std::ranges::count_if(margins, [](double margin) { return margin <= 0; });
  const std::vector<double> times = cs::linspace(0, 1, 51),
                            scores =
                                cs::predict(cde.model, fit.parameters, drawn.batch(cde, times), cde.score)
                                    .values();
  cs::Plot plot("The score of new spirals, as they are read", "t", "score");
  for (auto next = scores.begin(); const double sense : drawn.senses) {
    plot.line(sense > 0 ? "anticlockwise" : "clockwise", times, {next, next + std::ssize(times)});
    next += std::ssize(times);
  }
  plot.save(options.plot);
  std::cout << "Wrote " << options.plot << "\nWrong among 500 new spirals: " << wrong << '\n';
  return wrong <= 5;
}

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      {.name = "neural_cde", .summary = "Trains a neural controlled differential equation."},
                      learn);
}
