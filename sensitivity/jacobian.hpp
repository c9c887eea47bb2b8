#pragma once

#include <costate/solver.hpp>
#include <optional>

#include "sensitivity/forward.hpp"

namespace costate::detail {

/// Derivatives of the outputs of a run that has been solved.
class Jacobians {
 public:
  explicit Jacobians(Simulator& simulator) : simulator_(simulator) {}

  Jacobian whole();
  Jacobian along(const Direction& direction);

 private:
  /// Adds to a column what the outputs at the ends of the span gain by moving with them.
  void move_ends(Jacobian& jacobian, std::size_t column, Span change, const std::vector<double>& first);
  Jacobian finish(Jacobian jacobian, const std::shared_ptr<Record>& record) const;

  Simulator& simulator_;
  std::optional<Columns> columns_;
  std::optional<TangentFlow> directed_;
};

}  // namespace costate::detail
