// How certain is a fit of logistic growth? Laplace's approximation takes the posterior for a normal
// distribution, whose covariance is the inverse of the Hessian at the optimum. Fits of further data sets show
// how often its 95% region holds the truth.
#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

#include "../options.hpp"

namespace cs = costate;

struct Growth {
  Growth() { model.derivative(x, rate * x * (1 - x / capacity)); }

  cs::Model model;
  cs::Expr rate = model.parameter("rate", 0.8), capacity = model.parameter("capacity", 10);
  cs::Expr x = model.state("x", 0.5), seen = model.data("seen");
  /// The negative logarithms of the likelihood and of a wide prior.
  cs::Loss loss{.observed = gaussian_nll(x, seen, 0.5), .penalty = square(log(capacity / 5)) / 2};
};

bool study(const example::Options& options) {
  constexpr int data_sets = 400;
  constexpr double radius_squared = 5.991;  // Of 95% of a standard normal distribution in the plane.
  const Growth growth;
  const std::vector<double> times = cs::linspace(0.5, 8, 16),
                            truth = cs::solve(growth.model, times).of(growth.x);
  std::mt19937_64 engine(options.seed);
  cs::Objective objective(growth.model, cs::Batch(times).set(growth.seen, truth), growth.loss,
                          {.sensitivity = options.sensitivity});
  std::vector<double> rates, capacities;
  cs::Fit fit;
  double inside = 0;
  for (int set = 0; set < data_sets; ++set) {
    std::vector<double> measured = truth;
    for (double& value : measured) value += std::normal_distribution(0.0, 0.5)(engine);
    objective.set_batch(cs::Batch(times).set(growth.seen, measured));
    fit = cs::train(objective, cs::Newton{.known_noise = true});
    const double a = rates.emplace_back(fit.parameters["rate"]) - 0.8,
                 b = capacities.emplace_back(fit.parameters["capacity"]) - 10;
    const std::vector<double> h = fit.covariance.inverse().values;
    inside += a * a * h[0] + 2 * a * b * h[1] + b * b * h[3] <= radius_squared ? 1.0 / data_sets : 0;
  }

  // The last fit's region is moved to the truth, to compare it with the scatter of all fits.
  const double width = std::sqrt(fit.covariance("rate", "rate")),
               tilt = fit.covariance("rate", "capacity") / width,
               height = std::sqrt(fit.covariance("capacity", "capacity") - tilt * tilt);
  std::vector<double> x, y;
  for (const double angle : cs::linspace(0, 2 * std::numbers::pi, 101)) {
    x.push_back(0.8 + std::sqrt(radius_squared) * width * std::cos(angle));
    y.push_back(10 + std::sqrt(radius_squared) * (tilt * std::cos(angle) + height * std::sin(angle)));
  }
  cs::Plot("Fits of 400 data sets", "rate", "capacity")
      .points("fits", rates, capacities)
      .line("95% region from one fit", x, y)
      .save(options.plot);
  std::cout << "Wrote " << options.plot << "\nShare of regions that hold the truth: " << inside << '\n';
  return std::abs(inside - 0.95) < 0.04;
}

int main(int argc, char** argv) {
  return example::run(argc, argv, {.name = "laplace", .summary = "Finds the covariance of a fit."}, study);
}
