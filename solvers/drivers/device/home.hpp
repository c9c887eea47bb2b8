// The GPU on which a prepared model keeps its states, with a copy of all its parameters.
#pragma once

#include "src/backend/workspace.hpp"

namespace costate::detail {

struct GpuHome {
  /// `gpu_bytes` is that of Options.
  GpuHome(Device device, const Parameters& like, std::size_t gpu_bytes);

  const Device device;
  const std::size_t budget;  ///< What is left beside the parameters, their gradient and the result.
  Workspace workspace;
  std::string refusal{};  ///< Why the latest job had to be left to the host.
};

constexpr const char* too_stiff_for_gpu = "they proved so stiff that they need an implicit method";

/// The refusal of a job that needs so many bytes.
std::string beyond_budget(std::size_t bytes, std::size_t budget);

}  // namespace costate::detail
