// Forward sensitivities: the derivative of a run's outputs by each parameter, in bundles of columns.
//
// If one bundle has all of a member's columns, they are solved for together with its states. Otherwise the
// states come first, and then bundle after bundle, so that the tangents of all are never held at once.
#pragma once

#include <functional>

#include "sensitivity/forward/tangent_pass.hpp"

namespace costate::detail {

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
  using Consumer = std::function<void(const Column& column, Tangents tangents)>;

  explicit Columns(PreparedModel& prepared) : Columns(prepared, unit_seeds(prepared.system)) {}

  /// Solves the run, in place of PreparedModel::solve.
  void solve_states();

  /// After that, goes through the columns of all members that have not failed.
  void sweep(std::vector<Outcome>& outcomes, const Consumer& consume);
  /// A member's columns by the shared parameters, after PreparedModel::find_sizes.
  std::vector<Column> shared_columns(int member);

 private:
  Columns(PreparedModel& prepared, const Seeds& seeds);
  /// Appends all of a member's columns, filled up to whole bundles.
  void list(int member, std::vector<Column>& columns);
  void solve(std::span<const Column> columns, double* end_slopes);
  void hand_over(std::span<const Column> columns, std::vector<Outcome>& outcomes, const Consumer& consume);

  PreparedModel& prepared_;
  std::vector<System::Trainable> parameters_;
  Program sizes_;  // Of the parameters outside networks.
  TangentPass pass_;
  std::vector<int> rows_;  // Of the given state, by which derivatives are taken.
  std::vector<double> row_sizes_;
  std::vector<Column> columns_;
  bool holds_all_ = false;  // The pass has the tangents of all the run's columns.
};

}  // namespace costate::detail
