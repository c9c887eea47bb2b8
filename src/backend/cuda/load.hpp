// Compiles generated CUDA source at run time with NVRTC, and loads its kernels onto a GPU. Both results are
// cached.
#pragma once

#include <costate/device.hpp>
#include <string>
#include <vector>

#include "src/device/cards.hpp"

namespace costate::detail {

/// Machine code or PTX, by NVRTC. Needs no GPU.
/// `source` may include the embedded headers.
std::string compile_for_gpu(const std::string& source, CodeTarget target);

/// Says which compiler that is, and with which options.
std::string gpu_compiler_name();

struct KernelName {
  std::string source, name;
};

/// The entries of kernels, ready to launch on `device`. Each source is compiled once for each user, and
/// loaded once for each process. Several are compiled side by side. Null for a simulated GPU, which runs
/// twins.
std::vector<const void*> load_kernels(Device device, const std::vector<KernelName>& kernels);

inline const void* load_kernel(Device device, const std::string& source, const char* name) {
  return load_kernels(device, {{source, name}})[0];
}

}  // namespace costate::detail
