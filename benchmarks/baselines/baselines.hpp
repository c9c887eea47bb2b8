// Workloads of docs/reference/performance.md, written by hand for Boost.Odeint. Each prints its JSON lines.
#pragma once

#include <string>

namespace bench {

void odeint_lotka_volterra(const std::string& workload);
/// Only in a build with CUDA.
void odeint_thrust_lorenz(const std::string& workload);

}  // namespace bench
