// Learns the open-circuit voltage of a battery from discharges at constant power. The load draws whatever
// current gives its power, and the current lowers the voltage, so both are algebraic states.
#include <cmath>
#include <iostream>
#include <random>

#include "options.hpp"

namespace cs = costate;

constexpr double capacity = 3;            // Ampere hours.
constexpr double thermal_voltage = 0.05;  // Twice R T / F.
const std::vector<double> hours = cs::linspace(0, 1, 41);

/// A straight line for the open-circuit voltage, an electrode's kinetics, and a slow polarisation.
struct Battery {
  /// `curve` is how the open-circuit voltage departs from the line.
  void complete(const cs::Expr& curve) {
    model.derivative(charge, -current / capacity);
    model.derivative(polarisation, (0.02 * current - polarisation) / 0.05);
    const cs::Expr overpotential = 3.4 + 0.7 * charge + curve - polarisation - 0.03 * current - voltage;
    model.equation(current, 4 * sinh(overpotential / thermal_voltage), "Butler-Volmer");
    model.equation(voltage * current, power, "the load");
  }

  cs::Model model;
  cs::Expr charge = model.state("charge", 1.0), polarisation = model.state("polarisation", 0.0);
  cs::Expr current = model.algebraic("current", 1.0), voltage = model.algebraic("voltage", 4.0);
  cs::Expr power = model.input("power", {{0}, {0}}, cs::Interpolation::held);
};

bool learn(const example::Options& options) {
  Battery real, straight, learned;
  real.complete(0.06 * tanh(10 * (real.charge - 0.6)) - 0.6 * exp(-8 * real.charge));
  straight.complete(0);
  const cs::Network curve = learned.model.network(
      "curve",
      cs::mlp({1, options.width, 1}, cs::Activation::tanh, {.seed = options.seed, .last_layer_scale = 0.1}),
      options.device);
  learned.complete(0.2 * curve(8 * learned.charge - 4));

  // Three discharges, measured with a noise of 2 mV.
  const std::vector<cs::Series> loads{{{0}, {5}}, {{0}, {7}}, {{0}, {9.5}}};
  const cs::Solution discharges =
      cs::solve(real.model, cs::Batch(loads.size(), hours).series(real.power, loads));
  std::vector<double> measured;
  std::mt19937_64 engine(options.seed);
  std::normal_distribution<double> noise(0, 0.002);
  for (std::size_t load = 0; load < loads.size(); ++load) {
    for (const double volts : discharges.of(real.voltage, load)) measured.push_back(volts + noise(engine));
  }

  const cs::Expr seen = learned.model.data("seen");
  cs::Objective objective(learned.model,
                          cs::Batch(loads.size(), hours).series(learned.power, loads).set(seen, measured),
                          squared_error(learned.voltage, seen), {.sensitivity = options.sensitivity});
  const cs::Fit fit = cs::train(objective, cs::Lbfgs{}, {.iterations = options.brief ? 10 : 500});

  // A load that the network never saw. The current and the voltage jump with it.
  const cs::Series pulses{{0, 0.15, 0.3, 0.45, 0.6, 0.8}, {16, 2, 12, 0, 14, 6}};
  const std::vector<double> times = cs::linspace(0, 1, 401);
  cs::Plot plot("A battery under a new load", "hours", "volts");
  const auto draw = [&](const std::string& label, const Battery& battery, const cs::Parameters& parameters) {
    const std::vector<double> volts =
        cs::solve(battery.model, parameters, cs::Batch(times).series(battery.power, {pulses}))
            .of(battery.voltage);
    plot.line(label, times, volts);
    return volts;
  };
  const std::vector<double> truth = draw("true", real, real.model.parameters());
  const auto worst_error = [&](const std::vector<double>& volts) {
    double worst = 0;
    for (std::size_t i = 0; i < volts.size(); ++i) worst = std::max(worst, std::abs(volts[i] - truth[i]));
    return 1000 * worst;
  };
  const double without = worst_error(draw("straight line", straight, straight.model.parameters())),
               with = worst_error(draw("learned", learned, fit.parameters));
  plot.save(options.plot);
  std::cout << "Wrote " << options.plot << "\nLargest error under the new load: " << without
            << " mV with a straight line, " << with << " mV with the network\n";
  return options.brief ? fit.loss < fit.history[0] : with < 5;
}

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      {.name = "battery",
                       .summary = "Learns a voltage term in a battery model with algebraic constraints.",
                       .has_width = true,
                       .has_short = true},
                      learn);
}
