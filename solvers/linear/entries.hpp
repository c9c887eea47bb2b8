// Assembles the Jacobian J of each lane from Jacobian-vector products, by colouring its columns. Columns of
// one colour share no row, so one product gives them all. The products are evaluated side by side, with one
// lane for each colour of each lane.
#pragma once

#include "solvers/linear/products.hpp"
#include "src/graph/analysis/sparsity.hpp"

namespace costate::detail {

/// Where J has entries, the whole diagonal among them, and the colouring of its columns.
struct Structure {
  explicit Structure(Pattern entries) : pattern(std::move(entries)), colours(colour_columns(pattern)) {}

  Pattern pattern, colours;
};

class JacobianEntries {
 public:
  JacobianEntries(const StageEquations& equations, Structure structure);

  const Pattern& pattern() const { return structure_.pattern; }
  /// Whether J takes many more products than an iteration would.
  bool is_costly() const { return structure_.colours.columns() > 24; }
  void evaluate(const Points& points);
  /// In the order of the pattern. All are finite.
  const double* of(int lane) const { return &values_[lane * pattern().indices.size()]; }

 private:
  /// What one lane of a product is for. Padding has no columns.
  struct Task {
    int lane;
    std::span<const int> columns;
  };

  void replicate(const double* from, int rows, int lanes, std::vector<double>& to) const;
  void seed();
  void collect();

  const System& system_;
  Structure structure_;
  Products products_;
  std::size_t pack_, widest_;
  std::vector<Task> tasks_;
  std::vector<double> t_, y_, context_, seeds_, compressed_, values_;
};

}  // namespace costate::detail
