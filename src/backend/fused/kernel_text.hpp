// Writes a plan's launches as kernels over device/tasks.hpp.
#pragma once

#include "src/backend/cuda/kernel_set.hpp"
#include "src/backend/fused/places.hpp"

namespace costate::detail::fused {

struct Kernels {
  Module module;                          ///< The shared launches, and then the others.
  std::vector<std::size_t> shared_bytes;  ///< The shared memory of each.
};

Kernels write_kernels(const Plan& plan, const Places& places, unsigned framed);

}  // namespace costate::detail::fused
