// The public operations, in terms of the few that the graph has.
#include <algorithm>
#include <cmath>
#include <costate/expr.hpp>
#include <numbers>

#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"

namespace costate {

using detail::apply;
using detail::apply_map;
using detail::fail;
using detail::Op;
using detail::SparseMatrix;

namespace {

/// 1 where `a` is not zero. Making every condition a comparison lets the graph see where it jumps.
Expr truth(const Expr& a) {
  const bool compared = detail::graph_of(a) != nullptr && detail::is_comparison(detail::node_of(a).op);
  return compared ? a : a != 0;
}

void check_index(std::string_view where, int index, int size) {
  if (index < 0 || index >= size) fail("{}: index {} is outside an array of {} entries", where, index, size);
}

}  // namespace

Shape Expr::shape() const { return detail::type_of(*this).shape; }
Expr Expr::operator[](int index) const {
  check_index("operator[]", index, size());
  return slice(*this, index, 1);
}
Expr& Expr::operator+=(const Expr& other) { return *this = *this + other; }
Expr& Expr::operator-=(const Expr& other) { return *this = *this - other; }
Expr& Expr::operator*=(const Expr& other) { return *this = *this * other; }
Expr& Expr::operator/=(const Expr& other) { return *this = *this / other; }

Expr operator-(const Expr& a) { return apply(Op::negate, {a}); }
Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return apply(Op::subtract, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return apply(Op::multiply, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return apply(Op::divide, {a, b}); }

Expr pow(const Expr& base, const Expr& exponent) { return apply(Op::pow, {base, exponent}); }
Expr square(const Expr& a) { return apply(Op::square, {a}); }
Expr sqrt(const Expr& a) { return apply(Op::sqrt, {a}); }
Expr exp(const Expr& a) { return apply(Op::exp, {a}); }
Expr log(const Expr& a) { return apply(Op::log, {a}); }
Expr expm1(const Expr& a) { return apply(Op::expm1, {a}); }
Expr log2(const Expr& a) { return log(a) / std::numbers::ln2; }
Expr log10(const Expr& a) { return log(a) / std::numbers::ln10; }
Expr log1p(const Expr& a) { return apply(Op::log1p, {a}); }
Expr sin(const Expr& a) { return apply(Op::sin, {a}); }
Expr cos(const Expr& a) { return apply(Op::cos, {a}); }
Expr tan(const Expr& a) { return apply(Op::tan, {a}); }
// Through their roots, step control knows where the domain of these two ends.
Expr asin(const Expr& a) { return 2 * atan(a / (1 + sqrt((1 - a) * (1 + a)))); }
Expr acos(const Expr& a) { return 2 * atan(sqrt(1 - a) / sqrt(1 + a)); }
Expr atan(const Expr& a) { return apply(Op::atan, {a}); }
Expr sinh(const Expr& a) { return apply(Op::sinh, {a}); }
Expr cosh(const Expr& a) { return apply(Op::cosh, {a}); }
Expr tanh(const Expr& a) { return apply(Op::tanh, {a}); }
Expr asinh(const Expr& a) { return apply(Op::asinh, {a}); }
Expr hypot(const Expr& a, const Expr& b) { return apply(Op::hypot, {a, b}); }
Expr lgamma(const Expr& a) { return apply(Op::lgamma, {a}); }
Expr erf(const Expr& a) { return apply(Op::erf, {a}); }
Expr sigmoid(const Expr& a) { return apply(Op::sigmoid, {a}); }
Expr softplus(const Expr& a) { return apply(Op::softplus, {a}); }

Expr stiff(const Expr& a) { return apply(Op::stiff, {a}); }
Expr nonstiff(const Expr& a) { return apply(Op::nonstiff, {a}); }

Expr abs(const Expr& a) { return apply(Op::abs, {a}); }
Expr relu(const Expr& a) { return apply(Op::relu, {a}); }
Expr min(const Expr& a, const Expr& b) { return apply(Op::min, {a, b}); }
Expr max(const Expr& a, const Expr& b) { return apply(Op::max, {a, b}); }

Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Op::select, {truth(condition), a, b});
}
Expr piecewise(const Expr& condition, const Expr& a, const Expr& b) { return select(condition, a, b); }
Expr sign(const Expr& a) { return apply(Op::sign, {a}); }
Expr floor(const Expr& a) { return apply(Op::floor, {a}); }
Expr ceil(const Expr& a) { return -floor(-a); }
// Each half of the plane has a formula that is smooth beyond it, so the jump is that of a `select`.
Expr atan2(const Expr& y, const Expr& x) {
  using std::numbers::pi;
  const Expr radius = hypot(x, y), right = 2 * atan(detail::scale(y, 1 / (radius + x)));
  return select(x >= 0, right, select(y >= 0, pi, -pi) - 2 * atan(y / (radius - x)));
}
Expr mod(const Expr& a, const Expr& b) { return a - b * floor(a / b); }
Expr operator<(const Expr& a, const Expr& b) { return apply(Op::less, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return apply(Op::less_equal, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator==(const Expr& a, const Expr& b) { return apply(Op::equal, {a, b}); }
Expr operator!=(const Expr& a, const Expr& b) { return apply(Op::not_equal, {a, b}); }
Expr operator&&(const Expr& a, const Expr& b) { return truth(a) * truth(b); }
Expr operator||(const Expr& a, const Expr& b) { return max(truth(a), truth(b)); }
Expr operator!(const Expr& a) { return a == 0; }

Expr broadcast(const Expr& a, Shape shape) {
  const Shape from = a.shape();
  if (from == shape) return a;
  detail::check_shape("broadcast", shape);
  if ((from.rows != 1 && from.rows != shape.rows) || (from.columns != 1 && from.columns != shape.columns)) {
    fail("broadcast: {} cannot be repeated to {}", detail::describe(from), detail::describe(shape));
  }
  // A bias for each of very many rows would need a table that is far larger than the state.
  constexpr int most_listed_copies = 1 << 17;
  if (shape.size() > most_listed_copies && from.rows == 1 && from.columns > 1 && !detail::node_of(a).per_lane)
    return matmul(detail::graph_of(a)->constant(1, detail::type_of(a).with({shape.rows, 1})), a);
  std::vector<int> indices;
  indices.reserve(shape.size());
  for (int row = 0; row < shape.rows; ++row) {
    for (int column = 0; column < shape.columns; ++column) {
      indices.push_back(row % from.rows * from.columns + column % from.columns);
    }
  }
  return apply_map(SparseMatrix::gather(std::move(indices), a.size()), a, shape);
}

Expr slice(const Expr& a, int first, int count) {
  if (first < 0 || count < 1 || count > a.size() - first) {
    fail("slice: {} entries from index {} do not lie in an array of {}", count, first, a.size());
  }
  return apply_map(SparseMatrix::range(first, count, a.size()), a, {count, 1});
}

Expr gather(const Expr& a, const std::vector<int>& indices) {
  const Shape shape{static_cast<int>(indices.size()), 1};
  detail::check_shape("gather", shape);
  for (const int index : indices) check_index("gather", index, a.size());
  return apply_map(SparseMatrix::gather(indices, a.size()), a, shape);
}

Expr scatter_add(const Expr& a, const std::vector<int>& indices, int size) {
  if (std::ssize(indices) != a.size())
    fail("scatter_add: {} indices for {} entries", indices.size(), a.size());
  for (const int index : indices) check_index("scatter_add", index, size);
  return apply_map(SparseMatrix::gather(indices, size).transposed(), a, {size, 1});
}

Expr sum(const Expr& a) { return scatter_add(a, std::vector<int>(a.size()), 1); }

Expr mean(const Expr& a) { return sum(a) / a.size(); }

Expr dot(const Expr& a, const Expr& b) {
  if (a.shape() != b.shape())
    fail("dot: arrays of {} and {} do not match", detail::describe(a.shape()), detail::describe(b.shape()));
  return sum(a * b);
}

Expr transpose(const Expr& a) {
  const auto [rows, columns] = a.shape();
  std::vector<int> indices(a.size());
  for (int i = 0; i < a.size(); ++i) indices[i] = i % rows * columns + i / rows;
  return reshape(gather(a, indices), {columns, rows});
}

Expr sparse_matmul(int rows, const std::vector<SparseEntry>& matrix, const Expr& a) {
  return sparse_matmul({rows, a.size()}, matrix, reshape(a, {a.size(), 1}));
}

Expr sparse_matmul(Shape shape, const std::vector<SparseEntry>& matrix, const Expr& a) {
  const int width = a.shape().columns;
  if (shape.columns != a.shape().rows)
    fail("sparse_matmul: {} times {} does not fit", detail::describe(shape), detail::describe(a.shape()));
  detail::check_shape("sparse_matmul", {shape.rows, width});
  if (!matrix.empty()) detail::check_shape("sparse_matmul", {static_cast<int>(matrix.size()), width});
  std::vector<SparseEntry> nonzero;
  for (const auto [row, column, value] : matrix) {
    check_index("sparse_matmul, a row", row, shape.rows);
    check_index("sparse_matmul, a column", column, shape.columns);
    if (!std::isfinite(value)) fail("sparse_matmul: entry ({}, {}) is {}", row, column, value);
    for (int j = 0; value != 0 && j < width; ++j)
      nonzero.push_back({row * width + j, column * width + j, value});
  }
  return apply_map(SparseMatrix::from_entries(shape.rows * width, a.size(), nonzero), a, {shape.rows, width});
}

Expr transfer(const Expr& a, Device device, Memory memory) {
  detail::require_definite(device);
  return detail::move_to(a, detail::place_of(device), memory);
}

}  // namespace costate
