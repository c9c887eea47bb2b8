// Arrays of any rank. An Expr has at most rows and columns; a Tensor gives its entries more axes, for fields,
// images and volumes.
#pragma once

#include <costate/expr.hpp>
#include <functional>
#include <utility>
#include <vector>

namespace costate {

/// The entries of an expression, arranged along axes so that the last index changes fastest. Axes count from
/// 0, and a negative one from the end. Two operands are broadcast as in NumPy: their last axes are aligned,
/// and an extent of 1 is repeated.
class Tensor {
 public:
  /// The extents must multiply to the number of entries.
  Tensor(const Expr& entries, std::vector<int> extents);
  // NOLINTBEGIN(google-explicit-constructor)
  /// A scalar has no axis, a vector one, and a matrix two.
  Tensor(const Expr& array);
  Tensor(double number) : Tensor(Expr(number)) {}
  // NOLINTEND(google-explicit-constructor)

  const std::vector<int>& extents() const { return extents_; }
  /// As a vector.
  const Expr& entries() const { return entries_; }

  /// Applies an elementwise function, such as `[](Expr x) { return tanh(x); }`.
  Tensor map(const std::function<Expr(const Expr&)>& function) const;
  /// The same for a function of two arguments, of which `other` is the second.
  Tensor map(const Tensor& other, const std::function<Expr(const Expr&, const Expr&)>& function) const;

  // These keep the axis, with an extent of 1, so that the result can be broadcast against the array.
  Tensor sum(int axis) const;
  Tensor mean(int axis) const;
  Tensor max(int axis) const;
  Tensor min(int axis) const;

  /// The exponentials, over their sum along the axis. Nothing overflows.
  Tensor softmax(int axis) const;
  /// Multiplies the matrices in the last two axes. `other` is one matrix, or has the same axes before those.
  Tensor matmul(const Tensor& other, Transposed transposed = {}) const;

  Tensor reshape(std::vector<int> extents) const { return {entries_, std::move(extents)}; }

  /// Axis i of the result is axis `order[i]` of this.
  Tensor permute(const std::vector<int>& order) const;
  /// Takes the indices first, ..., first + count - 1 along an axis.
  Tensor slice(int axis, int first, int count) const;
  /// Moves the entry at index i to i + `shift`, and those that leave at one end to the other.
  Tensor roll(int axis, int shift) const;
  /// Appends an array that has the same extents along all other axes.
  Tensor concat(int axis, const Tensor& other) const;

  friend Tensor operator-(const Tensor& a) { return a.map(std::negate<Expr>()); }
  friend Tensor operator+(const Tensor& a, const Tensor& b) { return a.map(b, std::plus<Expr>()); }
  friend Tensor operator-(const Tensor& a, const Tensor& b) { return a.map(b, std::minus<Expr>()); }
  friend Tensor operator*(const Tensor& a, const Tensor& b) { return a.map(b, std::multiplies<Expr>()); }
  friend Tensor operator/(const Tensor& a, const Tensor& b) { return a.map(b, std::divides<Expr>()); }

 private:
  Expr entries_;
  std::vector<int> extents_;
};

}  // namespace costate
