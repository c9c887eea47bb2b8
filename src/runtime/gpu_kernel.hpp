#pragma once

#include "src/device/driver.hpp"
#include "src/runtime/gpu_code.hpp"

namespace costate::detail::gpu {

/// The segment kernel, which takes a Launch. Threads run along x within a lane and along y over the block's
/// lanes; blocks run along x over lanes and along y over the parts that share them.
Kernel segment_kernel();

/// Its entry on a GPU.
const void* segment_entry();

/// The kernel's shared memory: the code, the arguments, a number for each thread, and the lanes' values.
constexpr std::size_t shared_bytes(std::size_t length, std::size_t threads, std::size_t local_bytes) {
  return length * sizeof(Instruction) + sizeof(Launch::arguments) + threads * sizeof(double) + local_bytes;
}

}  // namespace costate::detail::gpu
