// To share an objective among processes, costate needs only their number, this one's rank and a sum over all
// of them. The library itself therefore does not depend on MPI.
#pragma once

#include <functional>
#include <span>

namespace costate {

/// Processes that share the work of an Objective. costate/mpi.hpp makes one from a communicator.
struct Ranks {
  int rank = 0, size = 1;
  /// All ranks call it together. It replaces each value by its sum over them, with the same bits on each.
  std::function<void(std::span<double>)> sum{};
};

}  // namespace costate
