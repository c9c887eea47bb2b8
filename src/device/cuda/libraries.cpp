#include "src/device/cuda/libraries.hpp"

#include <cublas_v2.h>
#include <cufft.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include "src/base/fail.hpp"

namespace costate::detail {

void* find_cuda_function(CudaLibrary library, const char* name) {
  const std::string file = library == CudaLibrary::cublas ? fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR)
                           : library == CudaLibrary::cufft
                               ? fmt::format("libcufft.so.{}", CUFFT_VER_MAJOR)
                               : fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000);
  // The system's loader looks first, and then the toolkit that costate was built with.
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    handle = dlopen((COSTATE_CUDA_LIBRARY_DIR "/" + file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    fail("CUDA's {} cannot be loaded; install it, or add its folder to LD_LIBRARY_PATH ({})", file,
         dlerror());
  void* function = dlsym(handle, name);
  if (function == nullptr) fail("CUDA's {} has no function {}", file, name);
  return function;
}

const std::vector<int>& nvrtc_architectures() {
  static const std::vector<int> known = [] {
    int count = 0;
    COSTATE_LOADED(nvrtc, nvrtcGetNumSupportedArchs)(&count);
    std::vector<int> architectures(count);
    COSTATE_LOADED(nvrtc, nvrtcGetSupportedArchs)(architectures.data());
    return architectures;
  }();
  return known;
}

}  // namespace costate::detail
