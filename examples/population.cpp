// A drug passes from the gut to the blood, and is cleared from there. All subjects absorb it alike, but each
// clears it at a rate of their own. Both kinds of parameter are recovered from a few noisy samples a subject.
#include <cmath>
#include <iostream>
#include <random>

#include "options.hpp"

namespace cs = costate;

constexpr double true_dose = 10, true_absorption = 1.2;

/// The closed form, which makes the data.
double concentration(double clearance, double t) {
  return true_dose * true_absorption / (true_absorption - clearance) *
         (std::exp(-clearance * t) - std::exp(-true_absorption * t));
}

bool recover(const example::Options& options) {
  // Each subject gives from 3 to 10 samples over 12 hours, with 3% of noise.
  std::mt19937_64 random(options.seed);
  const auto truth =
      example::sample(options.members, std::lognormal_distribution(std::log(0.2), 0.3), random);
  std::vector<std::vector<double>> times;
  std::vector<double> samples;
  for (const double clearance : truth) {
    const double first = std::uniform_real_distribution(0.25, 1.0)(random);
    times.push_back(cs::linspace(first, 12, std::uniform_int_distribution(3, 10)(random)));
    for (const double t : times.back())
      samples.push_back(concentration(clearance, t) * std::lognormal_distribution(0.0, 0.03)(random));
  }

  cs::Model model;
  const auto dose = model.parameter("dose", 5.0), absorption = model.parameter("absorption", 2.0);
  const auto clearance = model.parameter("clearance", 0.1), seen = model.data("seen");
  const auto gut = model.state("gut", dose), blood = model.state("blood", 0.0);
  model.derivative(gut, -absorption * gut);
  model.derivative(blood, absorption * gut - clearance * blood);

  // Setting a parameter in the batch gives each subject their own. Here all start from the same guess.
  const cs::Batch subjects = cs::Batch::ragged(times).set(seen, samples).set(clearance, {0.1});
  cs::Objective objective(model, subjects, square(log(blood / seen)),
                          {.sensitivity = options.sensitivity, .ensemble = {.devices = {options.device}}});
  const cs::Fit fit = cs::train(objective, cs::Lbfgs{}, {.iterations = 200, .progress = &std::cerr});
  const std::vector<double> found = fit.batch.values(clearance);

  cs::Plot plot("Samples and fitted curves", "hours", "concentration");
  const auto hours = cs::linspace(0, 12, 121);
  for (std::size_t i = 0, at = 0; i < std::min<std::size_t>(4, truth.size()); at += times[i++].size()) {
    const std::string label = "subject " + std::to_string(i + 1);
    const cs::Solution curve = cs::solve(model, fit.parameters, cs::Batch(hours).set(clearance, {found[i]}));
    plot.points(label, times[i], {&samples[at], &samples[at] + times[i].size()})
        .line(label, hours, curve.of(blood));
  }
  plot.save(options.plot);

  double squares = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) squares += std::pow(found[i] / truth[i] - 1, 2);
  const double own_error = std::sqrt(squares / truth.size());
  const double shared_error = std::max(std::abs(fit.parameters["dose"] / true_dose - 1),
                                       std::abs(fit.parameters["absorption"] / true_absorption - 1));
  std::cout << "Wrote " << options.plot << "\nLarger relative error of dose and absorption: " << shared_error
            << "\nRMS relative error of the subjects' clearances: " << own_error << '\n';
  return shared_error < 0.03 && own_error < 0.03;
}

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      {.name = "population",
                       .summary = "Fits shared and per-subject parameters of a drug model.",
                       .prefers_gpu = true,
                       .members = 200},
                      recover);
}
