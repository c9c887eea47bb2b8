// Solves linear systems that share a sparse pattern.
//
// Keeping the pivots of an earlier matrix is several times faster than searching for them, but a result must
// not depend on what came before. So the pivots that are kept are those of the diagonal, which nearly always
// suits a Newton matrix. Where it does not, KLU factorises that matrix alone with a search.
#pragma once

#include <memory>
#include <optional>

#include "src/base/isa.hpp"
#include "src/linear/sides.hpp"
#include "src/linear/supernodes.hpp"

namespace costate::detail {

/// The order of elimination for a square pattern that has its whole diagonal.
struct Ordering {
  explicit Ordering(Pattern pattern);

  Pattern pattern;
  std::shared_ptr<void> symbolic;  ///< KLU's analysis.
  double flops, entries;           ///< What that expects of one factorisation.
};

class SparseFactors {
 public:
  explicit SparseFactors(Ordering ordering);
  ~SparseFactors();

  /// Whether the factors fill in so much that they are kept as dense blocks.
  bool is_supernodal() const { return supernodes_.has_value(); }

  /// Several matrices can be held at once, each under a number. `entries` are in the order of the pattern.
  void factor(int matrix, std::span<const double> entries);
  /// If the matrix is singular, the solutions are not finite; but zeros always stay zeros.
  void solve(int matrix, Sides sides, bool transposed);

 private:
  struct Factors;

  bool factor_in_blocks(Factors& factors, std::span<const double> entries);
  bool factor_on_diagonal(Factors& factors, std::span<const double> entries);
  void solve_in_blocks(const Factors& factors, Sides sides, bool transposed);

  Ordering ordering_;
  std::optional<Supernodes> supernodes_;
  std::vector<Factors> matrices_;
  std::vector<double> work_;
  AlignedDoubles packed_, scratch_;
};

}  // namespace costate::detail
