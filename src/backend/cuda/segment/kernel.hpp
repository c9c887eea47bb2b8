// Writes the CUDA source of one launch of a GPU segment from its instructions. The kernel's twin runs the
// same instructions on the CPU, so that they can be tested without a GPU.
#pragma once

#include <string>
#include <vector>

#include "src/backend/cuda/segment/code.hpp"
#include "src/device/driver.hpp"

namespace costate::detail::gpu {

/// Where a kernel finds its Control.
enum class ControlFrom { launch, host, relay };

constexpr int tiled_lanes = 8;

/// The instructions of one launch.
struct KernelCode {
  std::vector<Instruction> instructions;
  Grid grid;
  std::size_t local_bytes = 0;  ///< For each lane.
  ControlFrom control = ControlFrom::launch;
  /// Each block has `tiled_lanes` lanes, or is there only for the tiles.
  bool tiled = false;
  /// Of a Request. If there are any, the kernel stays resident and serves one request after another.
  int request_words = 0;
  std::vector<Instruction> prologue{};  ///< Fills the stash, once for each launch.

  bool needs_control() const;
};

/// Makes the kernel resident, with as many of its weights in shared memory as `limits` leave room for.
void make_resident(KernelCode& code, std::size_t argument_bytes, const Limits& limits);

/// A kernel named `segment`. Its text holds no address, so it serves any program of the same shapes.
struct KernelSource {
  std::string text;
  std::vector<long long> addresses;
};

KernelSource write_kernel(const KernelCode& code);

/// Does on one CPU thread what that kernel does. A resident one ends after its first request.
void run_twin(const KernelCode& code, const Launch& launch);

}  // namespace costate::detail::gpu
