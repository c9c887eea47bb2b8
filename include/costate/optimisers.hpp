// The settings of the optimisers that `train` offers, schedules for Adam's learning rate, and single steps of
// Adam for a training loop of your own.
#pragma once

#include <costate/parameters.hpp>
#include <cstdint>
#include <functional>
#include <variant>

namespace costate {

namespace detail {
class AdamMinimiser;
}

/// The factor of the rate in step 0, ..., steps - 1.
using Schedule = std::function<double(int step, int steps)>;

/// Rises to 1 in `warmup` steps, then falls along half a cosine to `last`.
Schedule cosine_decay(double last = 0.01, int warmup = 0);
/// Falls from 1 to `last` by the same factor in each step.
Schedule exponential_decay(double last);

/// Kingma and Ba's method. It makes headway from a poor start.
struct Adam {
  double rate = 1e-3;
  /// If positive, a gradient with a larger Euclidean norm is scaled down to this one.
  double clip = 0;
  /// Makes it AdamW: each step first shrinks the networks by rate * weight_decay of their size. Other
  /// parameters do not decay, nor does a network whose whole gradient is zero, as a frozen one's is.
  double weight_decay = 0;
  /// For `train`. Empty keeps the rate constant.
  Schedule schedule{};
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
};

/// Limited-memory BFGS with a strong Wolfe line search. It converges fast from a good start.
struct Lbfgs {
  /// The steps it remembers. Each takes twice the memory of the parameters.
  int history = 20;
};

/// Damped Gauss-Newton steps, for a loss that is a sum of squares and up to a few hundred shared parameters.
/// It needs the fewest iterations, does not mind their scales, and gives their standard errors.
struct LevenbergMarquardt {
  /// Of the first step, relative to the curvature. It adapts from there.
  double damping = 1e-2;
  /// It has converged when a step promises less than this share of the squares' sum.
  double tolerance = 1e-12;
  /// The loss is a negative log-likelihood with the true sigmas, so standard errors take the noise from those
  /// and not from the residuals.
  bool known_noise = false;
};

/// Newton's method in a trust region, with exact products of the Hessian. It suits any smooth loss, needs few
/// iterations, leaves saddles, and gives the covariance.
struct Newton {
  /// The length of the first step at most, relative to the sizes of the parameters. It adapts from there.
  double radius = 0.5;
  /// It has converged when a step promises less than this share of the loss.
  double tolerance = 1e-12;
  /// As for LevenbergMarquardt. A loss that is no sum of squares is always taken for a negative
  /// log-likelihood.
  bool known_noise = false;
};

using Optimiser = std::variant<Adam, Lbfgs, LevenbergMarquardt, Newton>;

/// Adam for a caller's own loop and gradients. Its state stays on the devices of the parameters.
class AdamStepper {
 public:
  /// It does not know how many steps will follow, so it takes no schedule: call `set_rate`.
  explicit AdamStepper(Adam settings);

  void step(Parameters& parameters, const Parameters& gradient);
  void set_rate(double rate);

 private:
  friend class detail::AdamMinimiser;
  Adam settings_;
  Parameters mean_, variance_;
  int steps_ = 0;
  std::uintptr_t user_ = 0;  // The thread that is in a call.
};

}  // namespace costate
