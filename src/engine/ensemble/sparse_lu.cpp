#include "src/engine/ensemble/sparse_lu.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

namespace costate::detail {

using fmt::format;

// Markowitz's rule takes the pivot whose elimination changes the fewest entries.
SparseLu::SparseLu(const Pattern& pattern) : pattern_(pattern), colours_(colour_columns(pattern)) {
  std::vector<std::set<int>> in_row(pattern.rows), in_column(pattern.rows);  // Off the diagonal.
  const auto add = [&](int row, int column) {
    places_.try_emplace({row, column}, entries());
    if (row != column) in_row[row].insert(column), in_column[column].insert(row);
  };
  for (int column = 0; column < pattern.rows; ++column) {
    for (const int row : pattern.column(column)) add(row, column);
  }
  std::vector<int> left(pattern.rows);
  std::iota(left.begin(), left.end(), 0);
  while (!left.empty()) {
    const int at =
        *std::ranges::min_element(left, {}, [&](int i) { return in_row[i].size() * in_column[i].size(); });
    std::erase(left, at);
    const Pivot& pivot = pivots_.emplace_back(
        Pivot{at, {in_column[at].begin(), in_column[at].end()}, {in_row[at].begin(), in_row[at].end()}});
    for (const int column : pivot.columns) in_column[column].erase(at);
    for (const int row : pivot.rows) {
      in_row[row].erase(at);
      for (const int column : pivot.columns) add(row, column);
    }
    operations_ += pivot.rows.size() * (1 + pivot.columns.size());
  }
}

// The lower factor has a unit diagonal, and the pivots are kept as their reciprocals.
std::string SparseLu::factor_text() const {
  std::string text = format("    COSTATE_ENTRIES(i, {}) a[i] = 0;\n", entries());
  for (int colour = 0; colour < colours_.columns(); ++colour) {
    for (const int column : colours_.column(colour)) {
      for (const int row : pattern_.column(column))
        text += format("    a[{}] = {} - gamma * op::finite(products[{}]);\n", place(row, column),
                       row == column ? "1" : "", colour * pattern_.rows + row);
    }
  }
  text += "    bool is_sound = true;\n";
  for (const auto& [at, rows, columns] : pivots_) {
    text += format("    is_sound &= ::fabs(a[{0}]) > least_pivot; a[{0}] = 1 / a[{0}];\n", place(at, at));
    for (const int row : rows) {
      text += format("    a[{}] *= a[{}];\n", place(row, at), place(at, at));
      for (const int column : columns)
        text +=
            format("    a[{}] -= a[{}] * a[{}];\n", place(row, column), place(row, at), place(at, column));
    }
  }
  return text + "    return is_sound;\n";
}

std::string SparseLu::solve_text(bool transposed) const {
  std::string text;
  const auto subtract = [&](int to, int from) {
    text +=
        format("      x[{}] -= a[{}] * x[{}];\n", to, transposed ? place(from, to) : place(to, from), from);
  };
  const auto divide = [&](int at) { text += format("      x[{}] *= a[{}];\n", at, place(at, at)); };
  for (const auto& [at, rows, columns] : pivots_) {
    if (transposed) divide(at);
    for (const int later : transposed ? columns : rows) subtract(later, at);
  }
  for (auto pivot = pivots_.rbegin(); pivot != pivots_.rend(); ++pivot) {
    for (const int later : transposed ? pivot->rows : pivot->columns) subtract(pivot->at, later);
    if (!transposed) divide(pivot->at);
  }
  return text;
}

std::string SparseLu::text() const {
  return format(
      R"(  static COSTATE_PORTABLE bool factor_sparse(T gamma, const T* products, T least_pivot, T* a) {{
{}  }}
  static COSTATE_PORTABLE void solve_sparse(const T* a, bool transposed, T* x) {{
    if (transposed) {{
{}    }} else {{
{}    }}
  }}
)",
      factor_text(), solve_text(true), solve_text(false));
}

}  // namespace costate::detail
