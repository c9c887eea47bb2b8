#pragma once

#include <costate/solver.hpp>
#include <optional>

#include "sensitivity/forward/forward.hpp"

namespace costate::detail {

/// The column of each row of Run::given, where the states' follow the `parameters`.
std::vector<std::size_t> columns_of_rows(const System& system, std::size_t parameters);

/// Fails the members whose rows are not finite, fills the rows of all that failed with NaN, and adds the
/// solution.
Jacobian finish_jacobian(Jacobian jacobian, const std::shared_ptr<ResultData>& record);

/// The product with a direction that has nothing outside the Jacobian's columns.
Jacobian times_direction(const Jacobian& whole, const Parameters& like, const Direction& direction);

/// Derivatives of the outputs of a run that has been solved.
class Jacobians {
 public:
  explicit Jacobians(PreparedModel& prepared) : prepared_(prepared) {}

  Jacobian whole();
  Jacobian along(const Direction& direction);

 private:
  /// Adds to a column what the outputs at the ends of the span gain by moving with them.
  /// The largest entry of a direction, over the size of what it changes.
  double relative_size(const Parameters& change, const Direction& direction);
  void move_ends(Jacobian& jacobian, std::size_t column, Span change, const std::vector<double>& first);

  PreparedModel& prepared_;
  std::optional<Columns> columns_;
  std::optional<TangentPass> directed_;
};

}  // namespace costate::detail
