#pragma once

#include <string>
#include <vector>

#include "src/device/driver.hpp"
#include "src/runtime/gpu_code.hpp"

namespace costate::detail::gpu {

/// Where a kernel finds its Control.
enum class ControlFrom { launch, host, relay };

/// The instructions of one launch.
struct KernelCode {
  std::vector<Instruction> instructions;
  Grid grid;
  std::size_t local_bytes = 0;  ///< For each lane.
  ControlFrom control = ControlFrom::launch;

  bool needs_control() const;
};

/// A kernel named `segment`. Its text holds no address, so it serves any program of the same shapes.
struct KernelSource {
  std::string text;
  std::vector<long long> addresses;
};

KernelSource write_kernel(const KernelCode& code);

/// Does on one CPU thread what that kernel does.
void run_twin(const KernelCode& code, const Launch& launch);

}  // namespace costate::detail::gpu
