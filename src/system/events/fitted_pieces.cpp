#include "src/system/events/fitted_pieces.hpp"

#include <algorithm>
#include <cmath>

#include "src/graph/build.hpp"
#include "src/graph/lookup.hpp"
#include "src/system/events/pieces.hpp"

namespace costate::detail {
namespace {

using Values = std::vector<double>;

/// Solves the equations by cyclic reduction, which unlike elimination is a few sparse products. In each round
/// every row takes in its two neighbours, and is then tied to those twice as far away, ever more weakly.
Expr solution_of(SplineEquations equations, const Expr& means) {
  auto& [below, diagonal, above, weights] = equations;
  const int size = static_cast<int>(diagonal.size());
  Expr right_side = sparse_matmul(size, weights, means);
  for (int reach = 1;; reach *= 2) {
    double coupling = 0;
    for (int i = 0; i < size; ++i)
      coupling = std::max(coupling, (std::abs(below[i]) + std::abs(above[i])) / std::abs(diagonal[i]));
    if (coupling < 1e-18) break;
    SplineEquations next{Values(size), diagonal, Values(size), {}};
    for (int i = 0; i < size; ++i) {
      next.weights.push_back({i, i, 1});
      if (i >= reach) {
        const double factor = -below[i] / diagonal[i - reach];
        next.weights.push_back({i, i - reach, factor});
        next.below[i] = factor * below[i - reach];
        next.diagonal[i] += factor * above[i - reach];
      }
      if (i + reach < size) {
        const double factor = -above[i] / diagonal[i + reach];
        next.weights.push_back({i, i + reach, factor});
        next.above[i] = factor * above[i + reach];
        next.diagonal[i] += factor * below[i + reach];
      }
    }
    right_side = sparse_matmul(size, next.weights, right_side);
    equations = std::move(next);
  }
  return right_side / graph_of(means)->table(diagonal, type_of(right_side));
}

/// Of one entry of the input.
class FittedPieces {
 public:
  FittedPieces(const Declarations::Input& input, const Expr& values);
  std::vector<Expr> operator()(const Expr& piece) const;

 private:
  Interpolation interpolation_;
  Expr values_, slopes_;
  // For each piece: the knots at its ends, which are the same outside the knots, and there zero for 1 / its
  // width.
  Expr left_, right_, inverse_width_;
};

FittedPieces::FittedPieces(const Declarations::Input& input, const Expr& values)
    : interpolation_(input.interpolation), values_(reshape(values, {values.size(), 1})) {
  const Values& times = input.series.times;
  const int knots = values.size();
  const auto table = [&](const Values& numbers) {
    return graph_of(values)->table(numbers, type_of(values).with({static_cast<int>(numbers.size()), 1}));
  };
  Values left{0}, right{0}, inverse_width{0}, widths;
  for (int knot = 0; knot < knots; ++knot) {
    const bool is_last = knot + 1 == knots;
    left.push_back(knot);
    right.push_back(is_last ? knot : knot + 1);
    if (!is_last) widths.push_back(times[knot + 1] - times[knot]);
    inverse_width.push_back(is_last ? 0 : 1 / widths.back());
  }
  left_ = table(left);
  right_ = table(right);
  inverse_width_ = table(inverse_width);
  if (interpolation_ == Interpolation::cubic && knots > 1)
    slopes_ = solution_of(spline_equations(widths),
                          (slice(values_, 1, knots - 1) - slice(values_, 0, knots - 1)) / table(widths));
}

std::vector<Expr> FittedPieces::operator()(const Expr& piece) const {
  const Expr left = entry_at(left_, piece), value = entry_at(values_, left);
  if (interpolation_ == Interpolation::held) return {value};
  const Expr right = entry_at(right_, piece), inverse_width = entry_at(inverse_width_, piece);
  const Expr mean = (entry_at(values_, right) - value) * inverse_width;
  if (interpolation_ == Interpolation::linear) return {value, mean};
  const Expr first = select(left < right, entry_at(slopes_, left), 0);
  const auto [second, third] = higher_coefficients(mean, first, entry_at(slopes_, right), inverse_width);
  return {value, first, second, third};
}

}  // namespace

std::vector<Expr> fitted_piece(const Declarations::Input& input, const Expr& values, const Expr& piece) {
  const int entries = input.symbol.size();
  std::vector<std::vector<Expr>> parts(piece_coefficients(input.interpolation));
  for (int entry = 0; entry < entries; ++entry) {
    const Tensor own = Tensor(values, {values.size() / entries, entries}).slice(1, entry, 1);
    for (std::size_t power = 0; const Expr& coefficient : FittedPieces(input, own.entries())(piece))
      parts[power++].push_back(typed_like(coefficient, piece));
  }
  std::vector<Expr> coefficients(parts.size());
  std::ranges::transform(parts, coefficients.begin(), concat);
  return coefficients;
}

}  // namespace costate::detail
