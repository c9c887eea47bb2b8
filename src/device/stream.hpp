// A caller's array on a GPU may still have work pending on the caller's CUDA stream. These calls wait for
// that work, and need no CUDA header.
#pragma once

#include "src/device/driver.hpp"

namespace costate::detail {

/// Waits for a cudaStream_t of the current device.
void await_cuda_stream(void* stream);

/// Waits for the work that a caller has queued on one of its own streams. Only CUDA's GPUs have any.
inline void await_stream(Device gpu, void* stream) {
  const OnDevice current(gpu);
  if (&gpu_driver() == &cuda_driver()) await_cuda_stream(stream);
}

}  // namespace costate::detail
