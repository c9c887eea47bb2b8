// Which entries of a Jacobian can differ from zero, and which of its columns one jvp can give together.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// Column j has entries in the rows indices[starts[j]] to indices[starts[j + 1] - 1], which ascend.
struct Pattern {
  int rows = 0;
  std::vector<int> starts{0}, indices{};

  static Pattern full(int rows, int columns);

  int columns() const { return static_cast<int>(starts.size()) - 1; }
  std::span<const int> column(int j) const {
    return {indices.data() + starts[j], indices.data() + starts[j + 1]};
  }
  Pattern transposed() const;
  /// Of a square pattern.
  Pattern with_diagonal() const;
};

/// The pattern of the derivative of `outputs` by the leaves `inputs`, for any values of all leaves.
///
/// Nothing stands for dense: more than half of all entries unless it is wanted `however_full`, or so many
/// that finding them would take time or memory out of proportion to the graph.
std::optional<Pattern> jacobian_pattern(std::span<const Expr> outputs, std::span<const Expr> inputs,
                                        bool however_full = false);

/// A pattern with a column for each colour, which lists columns of `pattern` that share no row. Where rows
/// are so long that the search would be slow, every column gets its own colour.
Pattern colour_columns(const Pattern& pattern);

}  // namespace costate::detail
