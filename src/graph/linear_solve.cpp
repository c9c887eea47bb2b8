#include "src/graph/linear_solve.hpp"

#include <numeric>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"

namespace costate {
namespace detail {
namespace {

/// For each entry of a pattern, the row of x that belongs to its column, or to its row.
SparseMatrix picking(const Pattern& pattern, int width, bool by_row) {
  std::vector<int> indices;
  indices.reserve(pattern.indices.size() * width);
  for (int column = 0; column < pattern.columns(); ++column) {
    for (const int row : pattern.column(column)) {
      for (int j = 0; j < width; ++j) indices.push_back((by_row ? row : column) * width + j);
    }
  }
  return SparseMatrix::gather(std::move(indices), (by_row ? pattern.rows : pattern.columns()) * width);
}

Expr picked(const Pattern& pattern, const Expr& x, bool by_row) {
  const int width = x.shape().columns;
  return apply_map(picking(pattern, width, by_row), x, {static_cast<int>(pattern.indices.size()), width});
}

}  // namespace

ExprMatrix ExprMatrix::dense(const Expr& matrix) {
  const auto [rows, columns] = matrix.shape();
  std::vector<int> by_columns(matrix.size());
  for (int i = 0; i < matrix.size(); ++i) by_columns[i] = i % rows * columns + i / rows;
  return {std::make_shared<Pattern>(Pattern::full(rows, columns)), gather(on_host(matrix), by_columns)};
}

ExprMatrix ExprMatrix::jacobian(const Expr& output, const Expr& input, Pattern pattern) {
  const Pattern colours = colour_columns(pattern);
  std::vector<Expr> products;
  std::vector<int> places(pattern.indices.size());
  for (int colour = 0; colour < colours.columns(); ++colour) {
    std::vector<double> seed(input.size());
    for (const int column : colours.column(colour)) {
      seed[column] = 1;
      for (int i = pattern.starts[column]; i < pattern.starts[column + 1]; ++i)
        places[i] = colour * pattern.rows + pattern.indices[i];
    }
    const Expr direction = graph_of(input)->table(std::move(seed), type_of(input));
    products.push_back(jvp({&output, 1}, {&input, 1}, {&direction, 1})[0]);
  }
  return {std::make_shared<Pattern>(std::move(pattern)), gather(concat(products), places)};
}

Expr ExprMatrix::times(const Expr& x, bool transposed) const {
  const int width = x.shape().columns;
  return apply_map(picking(*pattern, width, !transposed).transposed(),
                   scale(picked(*pattern, x, transposed), entries),
                   {transposed ? pattern->columns() : pattern->rows, width});
}

Pattern whole_pattern(const Expr& output, const Expr& input) {
  std::optional<Pattern> pattern = jacobian_pattern({&output, 1}, {&input, 1}, true);
  return pattern ? *std::move(pattern) : Pattern::full(output.size(), input.size());
}

Expr solve_with(const ExprMatrix& a, const Expr& b, bool transposed) {
  if (is_zero(b)) return b;
  if (a.entries.size() == a.pattern->rows) return scale(b, 1 / a.entries);
  return graph_of(b)->add({.op = Op::solve,
                           .type = type_of(b),
                           .operands = {id_of(a.entries), id_of(b)},
                           .transposed = {.a = transposed},
                           .pattern = a.pattern});
}

Expr solve_tangent(const Expr& y, const Expr& of_entries, const Expr& of_b) {
  const Node& node = node_of(y);
  Expr side = typed_like(of_b, y);
  if (!is_zero(of_entries))
    side -= ExprMatrix{node.pattern, of_entries}.times(apply(Op::finite, {y}), node.transposed.a);
  return solve_with({node.pattern, operand(y, 0)}, side, node.transposed.a);
}

Expr solve_cotangent(const Expr& y, int index, const Expr& d) {
  const Node& node = node_of(y);
  const bool transposed = node.transposed.a;
  Expr of_b = solve_with({node.pattern, operand(y, 0)}, d, !transposed);
  if (index == 1) return of_b;
  const Expr terms = scale(picked(*node.pattern, of_b, !transposed), picked(*node.pattern, y, transposed));
  const int width = y.shape().columns;
  return width == 1 ? -terms : matmul(terms, graph_of(y)->constant(-1, {{width, 1}}));
}

}  // namespace detail

Expr solve(const Expr& a, const Expr& b) {
  using namespace detail;
  if (a.shape().rows != a.shape().columns || a.shape().rows != b.shape().rows)
    fail(
        "solve: the matrix is {} and the right-hand side {}; the matrix must be square, and both need the "
        "same rows",
        describe(a.shape()), describe(b.shape()));
  if (a.size() == 1) return b / a;
  if (graph_of(a) != graph_of(b)) fail("solve: the operands are expressions of different models");
  return placed_like(solve_with(ExprMatrix::dense(a), on_host(b)), node_of(b));
}

}  // namespace costate
