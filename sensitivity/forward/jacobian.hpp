// Jacobians of a run's outputs, by forward mode on the host.
#pragma once

#include <costate/solver.hpp>

#include "sensitivity/forward/forward.hpp"

namespace costate::detail {

/// The entries of the flat vector that forward sensitivities are taken by. The rows of Run::given follow
/// them.
std::vector<std::size_t> shared_directions(const System& system);

/// The column of a Jacobian for each direction of forward mode: the shared ones, then the differentiated
/// rows.
std::vector<std::size_t> direction_columns(const PreparedModel& prepared);

class Jacobians {
 public:
  explicit Jacobians(PreparedModel& prepared) : prepared_(prepared) {}

  /// Solves the run that has begun, and gives its states with ResultData::tangents.
  std::shared_ptr<ResultData> all_directions();

  /// After the run has been solved, which has given `record`.
  Jacobian along(const Direction& direction, const std::shared_ptr<ResultData>& record);

 private:
  /// A matrix with `rows` rows for each output.
  struct Target {
    double* values;
    std::size_t rows, columns;

    void add(std::size_t column, const Timeline& line, double factor, Tangents tangents) const;
  };

  /// The largest of a direction's entries, each over the size of a change that matters.
  double relative_size(const Parameters& change, const Direction& direction);
  /// Adds to a column how the outputs at the ends of the span move with those. `first` has the slopes at the
  /// start.
  void move_ends(const Target& target, std::size_t column, Span change,
                 const std::vector<double>& first) const;

  PreparedModel& prepared_;
  std::optional<Columns> columns_;
  std::optional<TangentPass> directed_;
};

/// The Jacobian of a result that has tangents, from either back end.
Jacobian jacobian_of(const PreparedModel& prepared, const std::shared_ptr<ResultData>& record);

/// The product of a whole Jacobian with a direction. `like` has the layout of its parameters.
Jacobian times_direction(const Jacobian& whole, const Parameters& like, const Direction& direction);

}  // namespace costate::detail
