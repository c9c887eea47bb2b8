#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace bench {

/// Number i of a SplitMix64 stream, in [0, 1). The peers draw their inputs the same way.
double uniform(std::uint64_t i, std::uint64_t stream);

/// A figure that shows that the work was done right.
struct Check {
  std::string name;
  std::vector<double> values;
};

/// Times `call`, then prints one JSON line with the median of the warm calls and what `checks` gives.
/// `call` prepares whatever it needs when it is first called.
void measure(const std::string& workload, const std::string& configuration, const std::function<void()>& call,
             const std::function<std::vector<Check>()>& checks);

struct Workload {
  std::string name;
  std::function<void(const std::string& name)> run;
};

std::vector<Workload> workloads();

}  // namespace bench
