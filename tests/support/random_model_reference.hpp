// What all ways to solve and differentiate a random model must agree with.
#pragma once

#include "tests/support/agree.hpp"
#include "tests/support/random_model.hpp"

namespace costate::test {

/// The largest difference, over the largest expected entry or 1. NaN, as after a stop, must match NaN.
double distance(const Values& actual, const Values& expected);

/// Passes a result on, or throws its failure.
template <class Kind>
Kind succeeded(Kind result) {
  if (!result.ok()) throw std::runtime_error(result.failure());
  return result;
}

/// From tight solves on the CPU. Slopes are central differences along the model's direction.
struct RandomReference {
  /// Where two events, or an event and an output, change places, the loss has a jump or a kink. If the values
  /// alone show one between the differences' points, all points move on. Throws if that does not help.
  RandomReference(std::uint64_t seed, Variety variety);

  double at = 0;  ///< How far the points have moved.
  std::vector<double> states, state_slopes;
  double loss = 0, loss_slope = 0;
  std::vector<double> gradient;  ///< By forward mode: the only part that comes from derivative code.
};

/// The slopes of RandomModel::entries as the shared parameters move in a direction, by central differences of
/// tight gradients.
std::vector<double> slopes_of_gradient(const RandomModel& random, const Parameters& point, const Batch& batch,
                                       const Parameters& direction);

}  // namespace costate::test
