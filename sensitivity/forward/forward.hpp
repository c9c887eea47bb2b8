#pragma once

#include <functional>

#include "sensitivity/forward/tangents.hpp"

namespace costate::detail {

/// Forward sensitivities: the derivative of a run's outputs by each parameter, in bundles of columns.
class Columns {
 public:
  /// What a column is the derivative by.
  struct Column {
    int member;
    int row;            ///< An entry of Run::given; or with -1,
    std::size_t index;  ///< an entry of the flat parameter vector.
    double size;        ///< Of the seed; see parameter_sizes.hpp.
    ///< Zero for a column that only fills a bundle.
  };
  /// Gets the tangents at a member's outputs, which are still to be divided by the seed's size.
  using Consumer = std::function<void(const Column& column, Rows<const double> tangents)>;

  explicit Columns(PreparedModel& prepared) : Columns(prepared, unit_seeds(prepared.system)) {}

  /// Goes through the columns of all members that have not failed.
  void sweep(std::vector<Outcome>& outcomes, const Consumer& consume);
  /// A member's columns by the shared parameters, after PreparedModel::find_sizes.
  std::vector<Column> shared_columns(int member);

 private:
  Columns(PreparedModel& prepared, const Seeds& seeds);
  void solve(std::vector<Column>& pending, std::vector<Outcome>& outcomes, const Consumer& consume);

  PreparedModel& prepared_;
  std::vector<System::Trainable> parameters_;
  Program sizes_;  // Of the parameters outside networks.
  TangentPass pass_;
};

}  // namespace costate::detail
