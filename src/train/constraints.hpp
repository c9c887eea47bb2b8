// Training within constraints, by the augmented Lagrangian method. The loss gains, for each constrained value
// c,
//
//   weight (c + shift - nearest allowed value)^2 / 2,
//
// and is minimised in rounds. After each, the shift moves to that difference, which makes it the Lagrange
// multiplier over the weight. So the constraints come to hold while the weight stays moderate.
//
// A constraint along the path is checked at many times, and enforced at a few of them by a timed event that
// adds its terms to a state. Each round adds the times at which it is broken most.
#pragma once

#include <costate/train.hpp>

namespace costate::detail {

/// Goes through the stages once, and pays no heed to TrainOptions::constraints.
using TrainOnce = std::function<Fit(Objective&, const std::vector<costate::Stage>&, const TrainOptions&)>;

Fit train_within_constraints(Objective& objective, const std::vector<costate::Stage>& stages,
                             const TrainOptions& options, const TrainOnce& train_once);

}  // namespace costate::detail
