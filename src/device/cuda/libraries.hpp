// cuBLAS, cuFFT and NVRTC are loaded when they are first called. Linking them would cost every program 200
// MB, and would keep it from starting where they are missing.
#pragma once

#include <vector>

namespace costate::detail {

enum class CudaLibrary { cublas, cufft, nvrtc };

/// Throws if the library or its function is not there.
void* find_cuda_function(CudaLibrary library, const char* name);

/// The compute capabilities that NVRTC can compile for, such as 90.
const std::vector<int>& nvrtc_architectures();

}  // namespace costate::detail

// The headers rename some functions by macros, hence the second stage.
#define COSTATE_QUOTED(name) #name
/// A function of one of those libraries, ready to call: COSTATE_LOADED(cublas, cublasCreate)(&handle).
#define COSTATE_LOADED(library, name)                                                                       \
  [] {                                                                                                      \
    static const auto function = reinterpret_cast<decltype(&(name))>(::costate::detail::find_cuda_function( \
        ::costate::detail::CudaLibrary::library, COSTATE_QUOTED(name)));                                    \
    return function;                                                                                        \
  }()
