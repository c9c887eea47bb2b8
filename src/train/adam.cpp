#include <cmath>
#include <costate/train.hpp>

#include "src/device/driver.hpp"
#include "src/device/fail.hpp"
#include "src/graph/vectors.hpp"
#include "src/train/training.hpp"

namespace costate {

using detail::fail;
using detail::Vectors;

AdamStepper::AdamStepper(Adam settings) : settings_(settings) {
  set_rate(settings.rate);
  const auto is_decay = [](double beta) { return beta >= 0 && beta < 1; };
  if (!is_decay(settings.beta1) || !is_decay(settings.beta2)) {
    fail("Adam: beta1 and beta2 are {} and {}; they must lie in [0, 1)", settings.beta1, settings.beta2);
  }
  if (!(settings.epsilon > 0)) fail("Adam: epsilon is {}; it must be positive", settings.epsilon);
  if (!(settings.clip >= 0)) fail("Adam: clip is {}; it must not be negative", settings.clip);
}

void AdamStepper::set_rate(double rate) {
  if (!(rate > 0 && std::isfinite(rate))) fail("Adam: the rate is {}; it must be positive and finite", rate);
  settings_.rate = rate;
}

void AdamStepper::step(Parameters& parameters, const Parameters& gradient) {
  const auto& layout = Vectors::layout(parameters);
  if (gradient.blocks() != parameters.blocks())
    return step(parameters, Vectors::placed("Adam", gradient, layout));
  if (mean_.blocks() != parameters.blocks()) {
    Parameters mean = steps_ == 0 ? Vectors::zeros(layout) : Vectors::placed("Adam", mean_, layout);
    variance_ = steps_ == 0 ? Vectors::zeros(layout) : Vectors::placed("Adam", variance_, layout);
    mean_ = std::move(mean);
  }
  const double norm = std::sqrt(Vectors::dot(gradient, gradient));
  if (!std::isfinite(norm)) Vectors::require_finite("Adam: in the gradient", gradient);
  // Where the squares overflow, the largest entry stands for the norm.
  const double size = std::isfinite(norm) ? norm : Vectors::largest(gradient);
  const double limit = settings_.clip > 0 ? settings_.clip : 1e18;  // Its square fits a float.

  ++steps_;
  const detail::AdamCoefficients coefficients{size > limit ? limit / size : 1,
                                              settings_.beta1,
                                              settings_.beta2,
                                              settings_.rate / (1 - std::pow(settings_.beta1, steps_)),
                                              1 / (1 - std::pow(settings_.beta2, steps_)),
                                              settings_.epsilon};
  for (std::size_t i = 0; i < Vectors::parts(parameters); ++i) {
    const detail::Numbers part = Vectors::part(parameters, i);
    detail::OnDevice(part.device)
        ->adam(coefficients, Vectors::part(gradient, i), Vectors::part(mean_, i), Vectors::part(variance_, i),
               part);
  }
}

Fit train(Objective& objective, const Adam& optimiser, const TrainOptions& options) {
  constexpr int most_halvings = 20;
  AdamStepper stepper(optimiser);
  detail::Training training(objective, options, "Adam");
  Parameters unknowns = training.start(), previous = unknowns;
  detail::Trial trial = training.evaluate(unknowns);
  double caution = 1;  // Falls with each failure, and recovers slowly.
  while (trial.ok()) {
    if (!training.advance(unknowns, trial.loss())) return training.finish();
    Vectors::assign("train", unknowns, previous);
    caution = std::min(1.0, 1.1 * caution);
    stepper.set_rate(optimiser.rate * caution);
    stepper.step(unknowns, trial.gradient());
    trial = training.evaluate(unknowns);
    for (int halvings = 0; !trial.ok() && halvings < most_halvings; ++halvings) {
      caution = std::max(caution / 2, 1e-12);
      Vectors::combine(0.5, previous, 0.5, unknowns);
      trial = training.evaluate(unknowns);
    }
  }
  return training.finish(Stop::failed);
}

}  // namespace costate
