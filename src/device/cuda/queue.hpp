#pragma once

#include "src/device/driver.hpp"

namespace costate::detail {

/// A stream on the current GPU, with cuBLAS and CUDA graphs.
std::unique_ptr<Queue> open_cuda_queue(Device device);

}  // namespace costate::detail
