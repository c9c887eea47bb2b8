// Stands for cuda_compile.cpp in a build without CUDA.
#include "src/device/driver.hpp"
#include "src/device/fail.hpp"
#include "src/runtime/gpu_load.hpp"

namespace costate::detail {

std::string gpu_compiler_name() { return {}; }

std::string compile_for_gpu(const std::string& /*source*/, CodeTarget /*target*/) {
  fail("{}", cuda_driver().absence());
}

}  // namespace costate::detail
