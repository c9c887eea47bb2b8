// Chooses where the states of a solve lie, if the options ask for no ensemble's kernel.
#pragma once

#include "solvers/drivers/prepared_model.hpp"
#include "src/engine/job.hpp"

namespace costate::detail {

struct StateChoice {
  Device device = Device::cpu();
  std::string obstacle{};        ///< Why they are not on the GPU that Options::states names.
  bool is_forward_mode = false;  ///< The host's back end then has its passes run there.

  bool has_own_back_end() const { return !device.is_cpu() && !is_forward_mode; }
};

/// Whether a batch that is no ensemble should run as one all the same, on the GPU that its model uses.
bool suits_one_kernel(const PreparedModel& prepared, Job job, std::size_t members);

StateChoice choose_states(const PreparedModel& prepared, Job job, std::size_t members);

}  // namespace costate::detail
