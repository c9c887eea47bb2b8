// Dense output: the interpolating polynomial of each accepted step of each job is stored, so that the
// solution can be evaluated at any time of its span.
#pragma once

#include <span>
#include <vector>

#include "solvers/drivers/host/problem.hpp"
#include "src/device/arena.hpp"

namespace costate::detail {

class Trajectory {
 public:
  struct Piece {
    double start, end;
    double per_time;        ///< One over the whole step, which an event may have cut short.
    const double* numbers;  ///< The state at the start, then the terms.
    int terms;
  };
  struct Occurrence {
    int job, event;
    double t;
  };

  /// Starts over. Unless it is to `shrink`, it keeps its memory.
  void clear(std::size_t jobs, int rows, bool shrink);
  /// Gives the room for its Piece::numbers.
  double* append_step(int job, double t, double t_end, double t_next, int terms);
  void append(const Round& round);
  /// The state where a job starts or has jumped, with its entries `stride` apart.
  void append_point(int job, double t, const double* y, std::size_t stride);
  int rows() const { return rows_; }
  std::size_t bytes() const {
    return numbers_.used() + 2 * (count_ * sizeof(Piece) + occurrences.size() * sizeof(Occurrence));
  }

  std::span<const Piece> pieces(int job) const { return pieces_[job]; }
  /// Writes the state at time t, from the last of the pieces that starts no later. `direction` is that of the
  /// solve, and `hint` is where the search starts and ends.
  void state_at(std::span<const Piece> pieces, int direction, double t, double* y, std::size_t stride,
                std::size_t& hint) const;

  std::vector<Occurrence> occurrences;

 private:
  int rows_ = 0;
  std::size_t count_ = 0;
  std::vector<std::vector<Piece>> pieces_;
  Arena numbers_;
};

}  // namespace costate::detail
