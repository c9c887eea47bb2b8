#include "tests/support/random_model_reference.hpp"

#include <array>
#include <cmath>

namespace costate::test {
namespace {

using Numbers = std::vector<double>;

/// The states and then the loss, at five points close together.
class Samples {
 public:
  Samples(const RandomModel& random, const Options& options, double centre)
      : h_(random.has("narrow pulse") || random.has("steep logistic") ? 1e-6 : 1e-5) {
    Solver solver(random.model, options);
    Objective objective(random.model, random.batch(centre), random.loss, options);
    for (int i = -2; i <= 2; ++i) {
      const Parameters parameters = random.parameters(centre + i * h_);
      objective.set_batch(random.batch(centre + i * h_));
      points_.push_back(Values(succeeded(solver.solve(parameters, objective.batch())).states()));
      points_.back().push_back(succeeded(objective.value(parameters)).loss());
    }
  }

  const Numbers& values() const { return points_[2]; }
  Numbers slopes() const { return differences({0, -0.5, 0, 0.5, 0}); }
  /// The one-sided differences of second order agree with the central ones.
  bool are_smooth() const {
    return distance(differences({0.5, -2, 1.5, 0, 0}), slopes()) < 1e-6 &&
           distance(differences({0, 0, -1.5, 2, -0.5}), slopes()) < 1e-6;
  }

 private:
  Numbers differences(const std::array<double, 5>& weights) const {
    Numbers result(values().size());
    for (std::size_t point = 0; point < weights.size(); ++point) {
      for (std::size_t i = 0; i < result.size(); ++i)
        result[i] += weights.at(point) * (points_[point][i] - values()[i]) / h_;
    }
    return result;
  }

  double h_;
  std::vector<Numbers> points_;
};

Options tight_options(const RandomModel& random) {
  const double tolerance = random.has("constraint") ? 1e-13 : 1e-14;
  return {.method = random.has("constraint") ? Method::esdirk : Method::dop853,
          .sensitivity = Sensitivity::forward,
          .rtol = tolerance,
          .atol = tolerance,
          .by_initial = random.by_initial,
          .skip_beyond_stop = true,
          .compile = false};
}

}  // namespace

double distance(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return HUGE_VAL;
  double worst = 0, scale = 1;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) != std::isnan(expected[i]) || std::isinf(expected[i])) return HUGE_VAL;
    worst = std::fmax(worst, std::abs(actual[i] - expected[i]));
    scale = std::fmax(scale, std::abs(expected[i]));
  }
  return worst / scale;
}

RandomReference::RandomReference(std::uint64_t seed, Variety variety) {
  const RandomModel random(seed, Device::cpu(), variety);
  Options options = tight_options(random);
  Samples samples(random, options, at);
  for (int moves = 0; !samples.are_smooth(); ++moves) {
    if (moves == 3) throw std::runtime_error("the solution or the loss is nowhere smooth");
    at += 1e-3;
    samples = Samples(random, options, at);
  }
  states = samples.values();
  loss = states.back();
  states.pop_back();
  state_slopes = samples.slopes();
  loss_slope = state_slopes.back();
  state_slopes.pop_back();

  options.atol = options.rtol = random.has("constraint") ? 1e-10 : 1e-12;
  gradient = random.entries(
      Objective(random.model, random.batch(at), random.loss, options).evaluate(random.parameters(at)));
}

Numbers slopes_of_gradient(const RandomModel& random, const Parameters& point, const Batch& batch,
                           const Parameters& direction) {
  Options options = tight_options(random);
  options.atol = options.rtol = random.has("constraint") ? 1e-11 : 1e-13;
  options.compile = true;
  Objective objective(transfer(random.model, Device::cpu()), batch, random.loss, options);
  const double h = random.has("narrow pulse") || random.has("steep logistic") ? 1e-5 : 1e-4;
  Numbers slopes;
  for (const auto& [distance, weight] : {std::pair(-2, 1.0), {-1, -8.0}, {1, 8.0}, {2, -1.0}}) {
    Numbers moved = point.values();
    for (std::size_t i = 0; const double change : direction.values()) moved[i++] += distance * h * change;
    const Numbers gradient = random.entries(succeeded(objective.evaluate(Parameters(point).set(moved))));
    slopes.resize(gradient.size());
    for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] += weight * gradient[i] / (12 * h);
  }
  return slopes;
}

}  // namespace costate::test
