#pragma once

#include <costate/device.hpp>
#include <string>

namespace costate::detail {

/// Machine code for a GPU of the given compute capability (90 for 9.0), by NVRTC. Needs no GPU.
/// `source` may include the embedded headers.
std::string compile_for_gpu(const std::string& source, int architecture);

/// Says which compiler that is, and with which options.
std::string gpu_compiler_name();

/// The entry of the kernel `name` in `source`, ready to launch on `device`. Each source is compiled once for
/// each user, and loaded once for each process. Null for a simulated GPU, which runs twins.
const void* load_kernel(Device device, const std::string& source, const char* name);

}  // namespace costate::detail
