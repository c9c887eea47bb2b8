// Turns the error codes of the CUDA runtime into exceptions. Wrap a call in COSTATE_CHECK.
#pragma once

#include <cuda_runtime_api.h>

namespace costate::detail {

/// Throws an Error that names the call, its place and CUDA's reason.
void check_cuda(cudaError_t status, const char* call, const char* file, int line);

}  // namespace costate::detail

#define COSTATE_CHECK(call) ::costate::detail::check_cuda((call), #call, __FILE__, __LINE__)
