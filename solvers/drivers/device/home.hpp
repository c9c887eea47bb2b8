// The GPU on which a prepared model keeps its states, with a copy of all its parameters.
#pragma once

#include "solvers/drivers/device/newton_pattern.hpp"
#include "src/backend/workspace.hpp"

namespace costate::detail {

struct GpuHome {
  /// `gpu_bytes` is that of Options.
  GpuHome(Device device, const Parameters& like, std::size_t gpu_bytes);

  const Device device;
  const std::size_t budget;  ///< What is left beside the parameters, their gradient and the result.
  Workspace workspace;
  std::string refusal{};  ///< Why the latest job had to be left to the host.
  /// The current job takes implicit steps. If it is abandoned with no refusal, it is to start again with
  /// those.
  bool is_implicit = false;
  std::optional<NewtonPattern> pattern{};  ///< See `newton_pattern`.
};

/// The refusal of a job that needs so many bytes.
std::string beyond_budget(std::size_t bytes, std::size_t budget);

}  // namespace costate::detail
