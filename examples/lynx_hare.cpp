// Learns how lynx and hare affect each other from 21 years of pelt counts, and compares the result with the
// classical Lotka-Volterra model. Both losses are training losses on 42 numbers, not forecasts.
#include <cmath>
#include <iostream>

#include "options.hpp"
#include "pelts.hpp"

namespace cs = costate;

/// The states are the logarithms of the populations. Hares multiply and lynx die out, but for an interaction.
struct Populations {
  cs::Model model;
  cs::Expr hare = model.state("hare", model.parameter("hare0", std::log(30.0)));
  cs::Expr lynx = model.state("lynx", model.parameter("lynx0", std::log(4.0)));
  cs::Expr hare_pelts = model.data("hare_pelts"), lynx_pelts = model.data("lynx_pelts");
  cs::Expr misfit = square(hare - log(hare_pelts)) + square(lynx - log(lynx_pelts));

  void interact(const cs::Expr& on_hare, const cs::Expr& on_lynx) {
    model.derivative(hare, model.parameter("growth", 0.55) + on_hare);
    model.derivative(lynx, -model.parameter("death", 0.8) + on_lynx);
  }

  cs::Batch first(int years) const {
    return cs::Batch(cs::linspace(0, years, years + 1))
        .set(hare_pelts, {pelts::hare.begin(), pelts::hare.begin() + years + 1})
        .set(lynx_pelts, {pelts::lynx.begin(), pelts::lynx.begin() + years + 1});
  }
};

double classical_loss() {
  Populations p;
  const cs::Expr beta = p.model.parameter("beta", 0.025), delta = p.model.parameter("delta", 0.025);
  p.interact(-beta * exp(p.lynx), delta * exp(p.hare));
  cs::Objective objective(p.model, p.first(20), p.misfit, {.rtol = 1e-9});
  return cs::train(objective, cs::Lbfgs{}, {.iterations = 200}).loss;
}

void draw(const Populations& p, const cs::Parameters& parameters, const std::string& path) {
  const cs::Solution solution = cs::solve(p.model, parameters, cs::linspace(0, 20, 401));
  cs::Plot plot("Pelt counts and the learned model", "year", "thousands of pelts");
  for (const auto& [name, state, counts] :
       {std::tuple("hare", p.hare, pelts::hare), {"lynx", p.lynx, pelts::lynx}}) {
    std::vector<double> fitted = solution.of(state);
    for (double& value : fitted) value = std::exp(value);
    plot.points(name, cs::linspace(1900, 1920, 21), counts).line(name, cs::linspace(1900, 1920, 401), fitted);
  }
  plot.save(path);
}

bool learn(const example::Options& options) {
  Populations p;
  const auto layers =
      cs::mlp({2, 16, 2}, cs::Activation::tanh, {.seed = options.seed, .last_layer_scale = 0.1});
  const cs::Network net = p.model.network("interaction", layers, options.device);
  const cs::Expr interaction = net({p.hare - 3.35, p.lynx - 2.72});  // Centred on the means of the data.
  p.interact(interaction[0], interaction[1]);
  std::cout << "The solver runs on the CPU and the network on " << options.device << ".\n" << std::flush;

  // A horizon that grows keeps the fit from settling on a flat line.
  cs::Objective misfit(p.model, p.first(5), p.misfit,
                       {.sensitivity = options.sensitivity, .rtol = 1e-5, .atol = 1e-5});
  cs::Fit fit;
  for (const int years : {5, 10, 20}) {
    misfit.set_batch(p.first(years));
    fit = cs::train(misfit, cs::Adam{.rate = 0.02},
                    {.iterations = 200, .start = fit.parameters, .progress = &std::cerr});
  }
  cs::Objective penalised(p.model, p.first(20),
                          {.observed = p.misfit, .penalty = 0.01 * net.squared_weights()},
                          {.sensitivity = options.sensitivity, .atol = 1e-6});
  fit =
      cs::train(penalised, cs::Lbfgs{}, {.iterations = 300, .start = fit.parameters, .progress = &std::cerr});

  draw(p, fit.parameters, options.plot);
  const double classical = classical_loss(), learned = misfit.value(fit.parameters).loss();
  std::cout << "Wrote " << options.plot << "\nLoss of the classical model: " << classical
            << "\nLoss of the learned model:   " << learned << '\n';
  return learned < classical;
}

int main(int argc, char** argv) {
  return example::run(argc, argv, {"lynx_hare", "Learns a predator-prey interaction from pelt counts.", true},
                      learn);
}
