#pragma once

#include <vector>

#include "solvers/problem.hpp"
#include "src/device/arena.hpp"

namespace costate::detail {

/// Whole solutions: a polynomial for each accepted step of each job.
class Trajectory {
 public:
  /// Starts over, keeping the memory. `initial` has a column for each job.
  void reset(int jobs, int rows, const double* initial);
  void append(const Round& round);
  int rows() const { return rows_; }

  /// Writes the state at time t, its entries `stride` apart. `hint` is where the search starts and ends.
  void state_at(int job, double t, double* y, std::size_t stride, std::size_t& hint) const;
  /// The start of the step that led up to time t, which must lie after the job's start.
  double step_before(int job, double t) const;

 private:
  struct Piece {
    double start, end;
    const double* numbers;  ///< The state at the start, then the terms.
  };

  int rows_ = 0, terms_ = 0;
  std::vector<double> initial_;
  std::vector<std::vector<Piece>> pieces_;
  Arena numbers_;
};

}  // namespace costate::detail
