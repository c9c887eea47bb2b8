// Describes a training run, so that a checkpoint which another run has written can be refused with the
// reason.
#pragma once

#include "src/train/plan.hpp"

namespace costate::detail {

/// What must be the same for one run to go on from another's checkpoint, as text under names that a user
/// knows.
std::map<std::string, std::string> identity_of(const Objective& objective, const std::vector<Phase>& phases,
                                               const TrainOptions& options);

}  // namespace costate::detail
