// Writes the model's part of an ensemble kernel. The rest is job.hpp.
#pragma once

#include "src/engine/ensemble/equations.hpp"
#include "src/engine/ensemble/runner.hpp"

namespace costate::detail {

/// The same text serves NVRTC, where its entry is `members`, and the host's compiler, where it is `run_row`.
/// For `many` members on the CPU it may be pack.hpp instead. Throws TooLarge.
KernelPlan plan_kernel(const PreparedModel& prepared, KernelJob job, bool many = false);

}  // namespace costate::detail
