// The pattern of Newton's rough matrix, in the form in which a GPU assembles and factorises it.
//
// It is made symmetric, and its rows are divided into *levels* so that no two of a level are neighbours. The
// factors take the levels in order, and so each level is one launch. A grid has two to four, where the order
// of its rows would give hundreds.
#pragma once

#include "solvers/linear/linear_system.hpp"
#include "src/graph/analysis/sparsity.hpp"

namespace costate::detail {

struct PreparedModel;

struct NewtonPattern {
  NewtonPattern(const StageEquations& whole, const Options& options);

  StageEquations equations;
  bool is_rough;         ///< They are not the whole ones.
  std::string obstacle;  ///< Why a GPU cannot solve with it. All else is then empty.

  /// Row r has entries starts[r] to starts[r + 1], in the order of their columns' levels.
  std::vector<int> starts, columns;
  std::vector<int> mirrors;    ///< For each entry, that of the transpose.
  std::vector<int> diagonals;  ///< For each row, its entry there.
  std::vector<int> colours;    ///< For each column; see JacobianEntries.
  int colour_count = 0;
  Pattern levels;  ///< It has a column for each, which lists its rows.
};

/// Whether so many members should take implicit steps on the GPU, and not on the host.
bool gains_from_implicit_steps(const PreparedModel& prepared, std::size_t members);

/// About what one member takes in a GpuLinearSolver, in doubles. It is zero while the job takes explicit
/// steps.
std::size_t linear_solver_size(PreparedModel& prepared);

/// It is found when it is first needed. The model must have its GPU.
const NewtonPattern& newton_pattern(PreparedModel& prepared);

}  // namespace costate::detail
