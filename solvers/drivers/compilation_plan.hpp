// How the host runs a system: whether its hot programs are compiled, and how many members share their
// vectors. This follows from the options and the size of the equations, never from timing, so that runs
// repeat.
#pragma once

#include "src/system/system.hpp"

namespace costate::detail {

struct CompilationPlan {
  bool compiles = false;
  bool is_whole = false;  ///< The right-hand side is machine code throughout.

  /// The members that are stepped side by side. A compiled model takes few, which stay in the cache.
  /// Otherwise all go together, so that the interpreter's dispatch or a GPU's round trip is paid once for
  /// all.
  int most_lanes = INT_MAX;
  int fewest_lanes = 2;  ///< A batch with fewer members takes them one at a time.

  std::string note{};  ///< Why nothing is compiled, if that was asked for.
};

CompilationPlan plan_compilation(const System& system, const Options& options);

}  // namespace costate::detail
