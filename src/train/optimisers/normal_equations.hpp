// J'J and J'r of a sum of squares. Members and segments have unknowns of their own, which meet only the
// shared ones and their neighbours', so the matrix is sparse and a step costs time in proportion to their
// number.
#pragma once

#include <costate/expr.hpp>
#include <span>

#include "src/train/objective/residuals.hpp"

namespace costate::detail {

struct NormalEquations {
  /// Which unknown each column of a Jacobian stands for.
  struct Columns {
    static constexpr int none = -1;

    std::size_t count = 0;          ///< In the Jacobian.
    std::vector<int> shared;        ///< Each is the unknown of the same number.
    std::vector<int> own;           ///< These stand for another unknown in each member:
    std::vector<int> own_unknowns;  ///< member after member, one or `none` for each of them.
  };

  /// `chain` has, for each unknown, the derivative of its parameter by it.
  NormalEquations(const Linearisation& linear, const Columns& columns, std::span<const double> chain);

  /// Each rank comes with the equations of its share of the residuals, and leaves with those of all.
  void add_other_ranks(const Ranks& ranks, const Columns& columns);

  std::vector<double> diagonal() const;
  /// Solves (J'J + diag(damping)) step = -J'r for the unknowns whose `free` is not zero. Empty if it cannot.
  std::vector<double> step(std::span<const double> damping, std::span<const double> free) const;
  /// By how much the squares' sum would fall if the residuals were linear.
  double gain(std::span<const double> step) const;

  struct Inverse {
    std::vector<double> diagonal;  ///< Infinite for an unknown that others can stand in for.
    double rank;
    std::vector<double> part;  ///< The rows and columns that were asked for.
  };
  /// Of J'J.
  Inverse inverse(std::span<const std::size_t> part) const;

  std::vector<SparseEntry> lower;  ///< Of J'J. Entries at one place add up.
  std::vector<double> slopes;      ///< J'r
  double squares = 0;
  std::size_t observed;  ///< As in Linearisation.
  double observed_squares;
};

}  // namespace costate::detail
