// What the stepping loop integrates, and what it tells its client. A problem is a set of jobs. Those still
// running are the lanes; matrices have a row for each entry and a column for each lane.
#pragma once

#include <algorithm>
#include <costate/solution.hpp>
#include <cstddef>

namespace costate::detail {

/// Equal arrays, one after the other.
template <class T>
struct Rows {
  T* data = nullptr;
  std::size_t stride = 0;
  T* operator[](int row) const { return data + row * stride; }
};

/// A stride for arrays of `size` doubles that keeps them out of each other's sets of the cache.
constexpr std::size_t skewed(std::size_t size) { return size < 256 ? size : size / 512 * 512 + 512 + 40; }

inline void repeat_first_row(double* matrix, int rows, int lanes) {
  if (lanes == 1) return std::fill(matrix + 1, matrix + rows, *matrix);
  for (int row = 1; row < rows; ++row) std::copy_n(matrix, lanes, matrix + row * lanes);
}

/// One evaluation of the right-hand side, for all lanes.
struct Stage {
  /// Stage 0 is evaluated only where a lane starts or passes a stop.
  static constexpr int trial = -1;  ///< For choosing the first step; no result depends on it.

  int index;
  int lanes;
  const int* jobs;
  const double *t, *y, *context;
  double* dydt;
};

/// One trial step of all lanes.
struct Round {
  int lanes;
  const int* jobs;
  const double *t, *t_next;
  const char* accepted;
  const double *y, *y_next;
  /// The interpolant, if an accepted lane asked for it; see runge_kutta.hpp.
  Rows<const double> terms;
  int term_count;
};

struct Span {
  double start = 0, end = 0;
};

class Problem {
 public:
  virtual ~Problem() = default;

  virtual void evaluate(const Stage& stage) = 0;
  /// The next time after t at which the job must stop and start afresh, or its end.
  virtual double next_stop(int job, double t) = 0;
  /// May change the state, whose entries are `stride` apart.
  virtual void at_stop(int /*job*/, double /*t*/, double* /*y*/, int /*stride*/) {}
  virtual bool needs_interpolant(int job, double t_next) = 0;
  /// Stage 0 has been evaluated, and is used by the lanes that are marked.
  virtual void restarted(const char* /*marked*/) {}
  virtual void stepped(const Round& round) = 0;
};

}  // namespace costate::detail
