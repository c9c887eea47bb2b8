// Runs the text of a generated kernel on the CPU, so that CI tests it without a GPU.
#pragma once

#include "src/device/driver.hpp"

namespace costate::test {

/// Compiles it with the `c++` on the PATH. In the twin, each thread is a warp of its own.
decltype(detail::Kernel::twin) compile_twin(const std::string& source, const std::string& name);

}  // namespace costate::test
