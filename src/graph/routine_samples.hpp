// Collects some of the inputs that external routines get during a solve, so that their derivatives can be
// checked at points that really occur.
#pragma once

#include "src/graph/routine.hpp"

namespace costate::detail {

/// While it lives, it keeps some of the inputs with which this thread calls a graph's routines: for each,
/// those of call 1, 2, 4, 8 and so on.
class RoutineSamples {
 public:
  struct Calls {
    const Routine* routine = nullptr;
    std::size_t count = 0;
    std::vector<std::vector<double>> inputs;
  };

  explicit RoutineSamples(const Graph& graph);
  RoutineSamples(const RoutineSamples&) = delete;
  RoutineSamples& operator=(const RoutineSamples&) = delete;
  ~RoutineSamples();

  std::vector<Calls> routines;

 private:
  RoutineSamples* outer_ = nullptr;
};

}  // namespace costate::detail
