#include "src/graph/analysis/matching.hpp"

#include <algorithm>
#include <utility>

namespace costate::detail {

// Each row searches, breadth first, for a free column, along a path on which the others can move aside.
Matching::Matching(const Pattern& pattern) : row_of_column(pattern.columns(), -1) {
  const Pattern by_rows = pattern.transposed();
  std::vector<int> column_of_row(pattern.rows, -1), searcher(pattern.columns(), -1), reached_from(searcher);
  std::vector<int> rows;
  const auto search = [&](int start) {
    rows = {start};
    for (std::size_t next = 0; next < rows.size(); ++next) {
      const int row = rows[next];
      for (const int column : by_rows.column(row)) {
        if (searcher[column] == start) continue;
        searcher[column] = start;
        reached_from[column] = row;
        if (row_of_column[column] < 0) return column;
        rows.push_back(row_of_column[column]);
      }
    }
    return -1;
  };
  // Equations are mostly written in the order of their unknowns, and those pairs make the best pivots.
  for (int row = 0; row < std::min(pattern.rows, pattern.columns()); ++row) {
    if (std::ranges::binary_search(by_rows.column(row), row)) row_of_column[row] = column_of_row[row] = row;
  }
  for (int start = 0; start < pattern.rows; ++start) {
    if (column_of_row[start] >= 0) continue;
    int column = search(start);
    if (column < 0 && overdetermined.empty()) overdetermined = rows;
    while (column >= 0) {
      const int row = row_of_column[column] = reached_from[column];
      std::swap(column, column_of_row[row]);
    }
  }
  std::ranges::sort(overdetermined);
}

Components::Components(const Pattern& pattern) : of_row(pattern.rows, -1), of_column(pattern.columns(), -1) {
  const Pattern by_rows = pattern.transposed();
  std::vector<int> open;
  for (int start = 0; start < pattern.rows; ++start) {
    if (of_row[start] >= 0) continue;
    of_row[start] = count;
    for (open = {start}; !open.empty();) {
      const int row = open.back();
      open.pop_back();
      for (const int column : by_rows.column(row)) {
        if (std::exchange(of_column[column], count) >= 0) continue;
        for (const int other : pattern.column(column)) {
          if (std::exchange(of_row[other], count) < 0) open.push_back(other);
        }
      }
    }
    ++count;
  }
}

}  // namespace costate::detail
