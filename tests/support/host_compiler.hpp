// Runs the text of an ensemble's kernel on the CPU, so that CI tests it without a GPU.
#pragma once

#include "src/device/driver.hpp"

namespace costate::test {

/// Compiles it with the `c++` on the PATH. The twin takes the members one by one, each as a warp of its own.
decltype(detail::Kernel::twin) compile_twin(const std::string& source);

}  // namespace costate::test
