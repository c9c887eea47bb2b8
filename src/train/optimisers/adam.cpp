// AdamW is after Loshchilov and Hutter, Decoupled Weight Decay Regularization, in PyTorch's form.
#include <numbers>
#include <utility>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/driver.hpp"
#include "src/model/vectors.hpp"
#include "src/train/optimisers/minimiser.hpp"

namespace costate {

using detail::fail;
using detail::Vectors;

namespace {

/// From 0 in the first step to 1 in the last.
double share_done(int step, int steps) { return steps > 1 ? std::min(step / (steps - 1.0), 1.0) : 0; }

void decay_networks(Parameters& parameters, const Parameters& gradient, double share) {
  for (std::size_t i = 0; i < parameters.blocks().size(); ++i) {
    if (!parameters.blocks()[i].is_network) continue;
    const detail::Numbers weights = Vectors::block(parameters, i);
    const detail::OnDevice on(weights.device);
    if (!(on->largest(Vectors::block(gradient, i)) > 0)) continue;
    std::size_t first = 0;
    const auto decay_up_to = [&](std::size_t end) {
      const detail::Numbers part = weights.part(first, end - first);
      if (part.size > 0) on->combine(1 - share, part, 0, part);
    };
    for (const auto& [fixed, size] : parameters.blocks()[i].fixed) {
      decay_up_to(fixed);
      first = fixed + size;
    }
    decay_up_to(weights.size);
  }
}

}  // namespace

Schedule cosine_decay(double last, int warmup) {
  if (!(last >= 0 && last <= 1)) fail("cosine_decay: the last factor is {}; it must lie in [0, 1]", last);
  if (warmup < 0) fail("cosine_decay: the warm-up has {} steps", warmup);
  return [=](int step, int steps) {
    if (step < warmup) return (step + 1.0) / (warmup + 1.0);
    return last +
           (1 - last) * (1 + std::cos(std::numbers::pi * share_done(step - warmup, steps - warmup))) / 2;
  };
}

Schedule exponential_decay(double last) {
  if (!(last > 0 && last <= 1)) fail("exponential_decay: the last factor is {}; it must lie in (0, 1]", last);
  return [=](int step, int steps) { return std::pow(last, share_done(step, steps)); };
}

AdamStepper::AdamStepper(Adam settings) : settings_(std::move(settings)) {
  const Adam& adam = settings_;
  if (!(adam.rate > 0 && std::isfinite(adam.rate)))
    fail("Adam: the rate is {}; it must be positive and finite", adam.rate);
  const auto is_decay = [](double beta) { return beta >= 0 && beta < 1; };
  if (!is_decay(adam.beta1) || !is_decay(adam.beta2))
    fail("Adam: beta1 and beta2 are {} and {}; they must lie in [0, 1)", adam.beta1, adam.beta2);
  if (!(adam.epsilon > 0)) fail("Adam: epsilon is {}; it must be positive", adam.epsilon);
  if (!(adam.clip >= 0)) fail("Adam: clip is {}; it must not be negative", adam.clip);
  if (!is_decay(adam.rate * adam.weight_decay))
    fail("Adam: weight_decay is {}; its product with the rate must lie in [0, 1)", adam.weight_decay);
  if (adam.schedule) fail("AdamStepper takes no schedule; call set_rate before each step");
}

void AdamStepper::set_rate(double rate) {
  if (!(rate >= 0 && std::isfinite(rate)))
    fail("Adam: the rate is {}; it must be finite and not negative", rate);
  settings_.rate = rate;
}

void AdamStepper::step(Parameters& parameters, const Parameters& gradient) {
  const detail::ObjectCall call(user_, "AdamStepper", true);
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

  if (settings_.weight_decay > 0)
    decay_networks(parameters, gradient, settings_.rate * settings_.weight_decay);
  ++steps_;
  Vectors::ranges(parameters).clear();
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

namespace detail {

/// A step whose solve fails is halved, and the next ones are more cautious.
class AdamMinimiser : public Minimiser {
 public:
  AdamMinimiser(Adam settings, const Bounds& bounds, int iterations)
      : rate_(settings.rate),
        schedule_(std::exchange(settings.schedule, {})),
        stepper_(std::move(settings)),
        bounds_(bounds),
        iterations_(iterations) {}

  std::optional<Parameters> propose() override {
    if (halvings_ > most_halvings) return std::nullopt;
    if (halvings_ > 0) {
      caution_ = std::max(caution_ / 2, 1e-12);
      Vectors::combine(0.5, point.unknowns, 0.5, failed_);
      return std::move(failed_);
    }
    caution_ = std::min(1.0, 1.1 * caution_);
    stepper_.set_rate(rate_ * caution_ * (schedule_ ? schedule_(stepper_.steps_, iterations_) : 1));
    Parameters next = point.unknowns;
    stepper_.step(next, point.gradient);
    bounds_.project(next);
    return next;
  }

  bool judge(Point trial) override {
    if (!trial.ok()) {
      ++halvings_;
      failed_ = std::move(trial.unknowns);
      return false;
    }
    halvings_ = 0;
    point = std::move(trial);
    return true;
  }

  void exchange(Archive& archive) override {
    archive.exchange("adam.caution", caution_);
    archive.exchange("adam.steps", stepper_.steps_);
    if (stepper_.steps_ == 0) return;
    archive.exchange("adam.mean", stepper_.mean_, point.unknowns);
    archive.exchange("adam.variance", stepper_.variance_, point.unknowns);
  }

 private:
  static constexpr int most_halvings = 20;

  double rate_;
  Schedule schedule_;
  AdamStepper stepper_;
  const Bounds& bounds_;
  int iterations_;
  double caution_ = 1;  // Falls with each failure, and recovers slowly.
  int halvings_ = 0;
  Parameters failed_;
};

std::unique_ptr<Minimiser> make_adam(const Adam& settings, const Bounds& bounds, int iterations) {
  return std::make_unique<AdamMinimiser>(settings, bounds, iterations);
}

}  // namespace detail
}  // namespace costate
