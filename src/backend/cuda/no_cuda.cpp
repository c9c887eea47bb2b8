// Stands for nvrtc.cpp in a build without CUDA.
#include "src/backend/cuda/load.hpp"
#include "src/base/fail.hpp"
#include "src/device/driver.hpp"

namespace costate::detail {

std::string gpu_compiler_name() { return {}; }

std::string compile_for_gpu(const std::string& /*source*/, CodeTarget /*target*/) {
  fail("{}", cuda_driver().absence());
}

}  // namespace costate::detail
