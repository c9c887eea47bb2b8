// The Queue of a real GPU: a CUDA stream on the current device, with cuBLAS and CUDA graphs.
#pragma once

#include "src/device/driver.hpp"

namespace costate::detail {

std::unique_ptr<Queue> open_cuda_queue(Device device);

}  // namespace costate::detail
