// Writes the model's part of an ensemble kernel, as solvers/drivers/kernel/model.hpp declares it.
#pragma once

#include "src/engine/ensemble/equations.hpp"
#include "src/engine/ensemble/runner.hpp"

namespace costate::detail {

/// The text is for NVRTC, and its entry is `members`. Throws TooLarge.
KernelPlan plan_kernel(const PreparedModel& prepared, Job job);

}  // namespace costate::detail
