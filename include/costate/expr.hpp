// Expressions record a model's equations. Nothing is computed when they are written: each operation adds
// a node to the model's graph, from which costate derives values, derivatives and GPU work.
#pragma once

#include <concepts>
#include <costate/device.hpp>
#include <functional>
#include <memory>
#include <vector>

namespace costate {

namespace detail {
class Graph;
struct Access;
}  // namespace detail

/// A scalar is 1 x 1 and a vector n x 1. Entries are numbered row by row.
struct Shape {
  int rows = 1, columns = 1;

  int size() const { return rows * columns; }
  bool operator==(const Shape&) const = default;
};

/// A scalar or an array that depends on a model's time, states, parameters and data; or a plain number.
/// Elementwise operations broadcast scalars, rows and columns.
class Expr {
 public:
  Expr(double number = 0) : number_(number) {}  // NOLINT(google-explicit-constructor)

  Shape shape() const;
  int size() const { return shape().size(); }
  Expr operator[](int index) const;

  Expr& operator+=(const Expr& other);
  Expr& operator-=(const Expr& other);
  Expr& operator*=(const Expr& other);
  Expr& operator/=(const Expr& other);

  template <std::same_as<bool> Bool>
  explicit operator Bool() const {
    static_assert(sizeof(Bool) == 0,
                  "an Expr has no value yet, so C++ cannot branch on it: write select(condition, a, b)");
    return false;
  }

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::Graph> graph_;
  int node_ = -1;
  double number_ = 0;
};

Expr operator-(const Expr& a);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);

Expr pow(const Expr& base, const Expr& exponent);
Expr square(const Expr& a);
Expr sqrt(const Expr& a);
Expr exp(const Expr& a);
/// exp(a) - 1, with all its digits near zero.
Expr expm1(const Expr& a);
Expr log(const Expr& a);
Expr log2(const Expr& a);
Expr log10(const Expr& a);
Expr log1p(const Expr& a);
Expr sin(const Expr& a);
Expr cos(const Expr& a);
Expr tan(const Expr& a);
Expr asin(const Expr& a);
Expr acos(const Expr& a);
Expr atan(const Expr& a);
Expr sinh(const Expr& a);
Expr cosh(const Expr& a);
Expr tanh(const Expr& a);
Expr asinh(const Expr& a);
/// sqrt(a^2 + b^2), without overflow. At the origin its derivative is zero.
Expr hypot(const Expr& a, const Expr& b);
Expr erf(const Expr& a);
/// The logarithm of the gamma function's magnitude.
Expr lgamma(const Expr& a);
Expr sigmoid(const Expr& a);
Expr softplus(const Expr& a);

// Continuous, with a kink.
Expr abs(const Expr& a);
Expr relu(const Expr& a);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

// These jump. In a right-hand side, each jump is located like an event.
/// `a` where the condition is not zero, else `b`. The side not taken may be NaN.
Expr select(const Expr& condition, const Expr& a, const Expr& b);
/// The same, under the name that SBML and SymPy give it.
Expr piecewise(const Expr& condition, const Expr& a, const Expr& b);
Expr sign(const Expr& a);
Expr floor(const Expr& a);
Expr ceil(const Expr& a);
/// The angle of the point (x, y). It jumps from pi to -pi across the negative x axis.
Expr atan2(const Expr& y, const Expr& x);
/// a - b floor(a / b)
Expr mod(const Expr& a, const Expr& b);
// Conditions are 1 or 0.
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);

/// These have the value and the derivative of `a`. They tell an implicit method whether the term belongs in
/// its Newton matrix, which changes only the speed. Unmarked, a large model's networks are left out.
Expr stiff(const Expr& a);
Expr nonstiff(const Expr& a);

Expr reshape(const Expr& a, Shape shape);
/// Repeats a scalar, a row or a column.
Expr broadcast(const Expr& a, Shape shape);
/// The vector of entries first, ..., first + count - 1.
Expr slice(const Expr& a, int first, int count);
/// The vector of all entries of all parts.
Expr concat(const std::vector<Expr>& parts);
/// result[i] = a[indices[i]]
Expr gather(const Expr& a, const std::vector<int>& indices);
/// result[indices[i]] += a[i], starting from `size` zeros.
Expr scatter_add(const Expr& a, const std::vector<int>& indices, int size);
Expr sum(const Expr& a);
Expr mean(const Expr& a);
/// The sum of the products of two arrays of one shape.
Expr dot(const Expr& a, const Expr& b);
Expr transpose(const Expr& a);

/// Which factors of a product are transposed.
struct Transposed {
  bool a = false, b = false;

  bool operator==(const Transposed&) const = default;
};
Expr matmul(const Expr& a, const Expr& b, Transposed transposed = {});

/// The x with `matmul(a, x)` equal to `b`, for a square matrix. If that is singular, x is not finite.
Expr solve(const Expr& a, const Expr& b);
/// The z at which `residual(z)` is zero, found by Newton's method from `guess`; or NaN if that finds none.
/// The residual has as many entries as the guess. It is called now, to record it, and may use any other
/// expression. Derivatives are those of the exact root.
Expr root(const std::function<Expr(const Expr&)>& residual, const Expr& guess);

struct SparseEntry {
  int row = 0, column = 0;
  double value = 0;
};
/// The product of a constant sparse matrix, which has `rows` rows, and the entries of `a`.
Expr sparse_matmul(int rows, const std::vector<SparseEntry>& matrix, const Expr& a);
/// The product of a constant sparse matrix of this shape and the matrix `a`. In a graph network, the first
/// holds the edges, and `a` has a row for each node.
Expr sparse_matmul(Shape shape, const std::vector<SparseEntry>& matrix, const Expr& a);

Expr cast(const Expr& a, Precision precision);

/// The same value on another device; operations on the result run there. Its tangent crosses the same
/// way and its cotangent crosses back. `memory` is the kind that the crossing goes through.
Expr transfer(const Expr& a, Device device, Memory memory = Memory::mapped);

}  // namespace costate
