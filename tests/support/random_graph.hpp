#pragma once

#include "tests/support/graph_bench.hpp"

namespace costate::test {

/// Where a random graph's operations may run. It never changes the function that the graph stands for.
struct GraphPlacement {
  std::vector<Device> devices{Device::cpu()};
  bool floats = false;  ///< Stretches of the graph are cast to float.
};

/// A chain of `length` seeded operations, which also read earlier values and shared parameters.
Expr random_graph(GraphBench& bench, std::uint64_t seed, int length, const GraphPlacement& placement);

}  // namespace costate::test
