// Learns the nonlinear spring of a fluttering wing section from its pitch alone, by multiple shooting, and
// predicts the limit cycle at an airspeed that it has not seen. docs/guide/tutorial.md follows this program.
#include <algorithm>
#include <iostream>
#include <random>

#include "options.hpp"

namespace cs = costate;

/// Plunge h and pitch a, with their rates, from an initial state that is a parameter.
struct Wing {
  cs::Model model;
  cs::Expr speed = model.constant("speed", 2.4);
  cs::Expr start = model.parameter("start", {0, 0.1, 0, 0}, {4, 1});
  cs::Expr y = model.state("y", start), pitch = y[1];

  void hold_by(const cs::Expr& spring) {
    const cs::Expr h = y[0], h_rate = y[2], a_rate = y[3];
    const cs::Expr lift = 0.1 * speed * (speed * pitch + h_rate);
    const cs::Expr force = -0.2 * h - 0.1 * h_rate - lift, moment = -spring - 0.1 * a_rate + 0.4 * lift;
    // The inverse of the mass matrix [1 0.25; 0.25 0.5].
    model.derivative(
        y, cs::concat({h_rate, a_rate, (8 * force - 4 * moment) / 7, (16 * moment - 4 * force) / 7}));
  }

  std::vector<double> pitch_in(const cs::Parameters& parameters, const cs::Batch& batch) const {
    return cs::predict(model, parameters, batch, pitch, {.rtol = 1e-9, .compile = false}).values();
  }
};

constexpr double noise = 0.002;
const std::vector<double> speeds{1.8, 2.2, 2.6}, times = cs::linspace(0, 60, 241);

std::vector<double> measure(const Wing& truth, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  const std::vector<double> starts = example::sample(12, std::uniform_real_distribution(-0.1, 0.1), engine);
  std::vector<double> pitch = truth.pitch_in(
      truth.model.parameters(), cs::Batch(3, times).set(truth.speed, speeds).set(truth.start, starts));
  std::normal_distribution error(0.0, noise);
  for (double& value : pitch) value += error(engine);
  return pitch;
}

double amplitude(const Wing& wing, const cs::Parameters& parameters) {
  const auto [low, high] = std::ranges::minmax(wing.pitch_in(parameters, cs::linspace(400, 500, 2001)));
  return (high - low) / 2;
}

void draw(const std::vector<double>& measured, const std::vector<double>& fitted, const std::string& path) {
  cs::Plot plot("Measured pitch, and the learned model solved in one piece", "time", "pitch");
  for (const auto& [name, run] : {std::pair("airspeed 1.8", 0), {"airspeed 2.6", 2}}) {
    const auto part = [&, first = run * times.size()](const std::vector<double>& all) {
      return std::vector(&all[first], &all[first] + times.size());
    };
    plot.points(name, times, part(measured)).line(name, times, part(fitted));
  }
  plot.save(path);
}

cs::Fit fit_spring(Wing& wing, const std::vector<double>& measured, const example::Options& options,
                   std::uint64_t seed) {
  const cs::Network net =
      wing.model.network("spring", cs::mlp({1, 8, 1}, cs::Activation::tanh, {.seed = seed}), options.device);
  wing.hold_by(0.5 * wing.pitch + 0.1 * net(wing.pitch / 0.2));

  // Setting `start` gives each run an initial state of its own to be fitted.
  const cs::Expr seen = wing.model.data("seen");
  const cs::Batch runs =
      cs::Batch(3, times).set(seen, measured).set(wing.speed, speeds).set(wing.start, {0, 0, 0, 0});
  cs::Objective misfit(
      wing.model, runs,
      {.observed = cs::squared_error(wing.pitch, seen), .penalty = 1e-6 * net.squared_weights()},
      {.rtol = 1e-4, .atol = 1e-6, .compile = false});
  const cs::Stage shooting{.optimiser = cs::LevenbergMarquardt{.damping = 1, .tolerance = 1e-5},
                           .iterations = options.brief ? 3 : 40,
                           .shooting = {.points = 13, .gap_weights = {0.01, 1, 100}}};
  return cs::train(misfit, {shooting}, {.progress = &std::cerr});
}

bool learn(const example::Options& options) {
  Wing truth;
  truth.hold_by(0.5 * truth.pitch + 10 * pow(truth.pitch, 3));
  const std::vector<double> measured = measure(truth, options.seed);

  // A loss far above what the sensor's noise explains is a local minimum: other first weights get another
  // try.
  const double explained = static_cast<double>(measured.size()) * noise * noise;
  Wing wing;
  cs::Fit fit;
  for (std::uint64_t attempt = 0; attempt < (options.brief ? 1 : 3) && fit.stage_loss > 10 * explained;
       ++attempt) {
    wing = {};
    fit = fit_spring(wing, measured, options, options.seed + (attempt << 32));
  }

  draw(measured, wing.pitch_in(fit.parameters, fit.batch), options.plot);
  const double predicted = amplitude(wing, fit.parameters),
               actual = amplitude(truth, truth.model.parameters());
  const double error = std::abs(predicted / actual - 1);
  std::cout << "Wrote " << options.plot << "\nLoss in segments: " << fit.stage_loss
            << "\nLoss in one piece: " << fit.loss << "\nAmplitude at airspeed 2.4: predicted " << predicted
            << ", true " << actual << "\nRelative error of the amplitude: " << error << '\n';
  return options.brief ? fit.history[3] < fit.history[0] : error < 0.05;
}

int main(int argc, char** argv) {
  return example::run(
      argc, argv,
      {.name = "flutter", .summary = "Learns a wing's spring from its pitch alone.", .has_short = true},
      learn);
}
