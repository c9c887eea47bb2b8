#include "src/system/events/pieces.hpp"

#include <algorithm>
#include <tuple>

namespace costate::detail {
namespace {

using Numbers = std::vector<double>;

/// The slopes at the knots of the spline, given each interval's width and mean slope.
Numbers spline_slopes(const Numbers& widths, const Numbers& mean) {
  const std::size_t n = widths.size();
  auto [below, diagonal, above, weights] = spline_equations(widths);
  Numbers slopes(n + 1);
  for (const auto& [row, column, weight] : weights) slopes[row] += weight * mean[column];
  for (std::size_t i = 1; i <= n; ++i) {
    const double factor = below[i] / diagonal[i - 1];
    diagonal[i] -= factor * above[i - 1];
    slopes[i] -= factor * slopes[i - 1];
  }
  slopes[n] /= diagonal[n];
  for (std::size_t i = n; i-- > 0;) slopes[i] = (slopes[i] - above[i] * slopes[i + 1]) / diagonal[i];
  return slopes;
}

}  // namespace

SplineEquations spline_equations(const Numbers& widths) {
  const Numbers& h = widths;
  const int n = static_cast<int>(h.size());
  if (n == 1) return {{0, 0}, {1, 1}, {0, 0}, {{0, 0, 1}, {1, 0, 1}}};
  SplineEquations equations{Numbers(n + 1), Numbers(n + 1), Numbers(n + 1), {}};
  for (int i = 1; i < n; ++i) {  // The second derivative is continuous.
    equations.below[i] = h[i];
    equations.diagonal[i] = 2 * (h[i - 1] + h[i]);
    equations.above[i] = h[i - 1];
    equations.weights.insert(equations.weights.end(), {{i, i - 1, 3 * h[i]}, {i, i, 3 * h[i - 1]}});
  }
  const auto end = [&](int row, int outer, int inner, double& beside) {
    if (n == 2) {  // A parabola.
      beside = equations.diagonal[row] = 1;
      equations.weights.push_back({row, outer, 2});
      return;
    }
    beside = h[outer] + h[inner];  // So is the third, next to each end.
    equations.diagonal[row] = h[inner];
    equations.weights.insert(equations.weights.end(),
                             {{row, outer, (h[outer] + 2 * beside) * h[inner] / beside},
                              {row, inner, h[outer] * h[outer] / beside}});
  };
  end(0, 0, 1, equations.above[0]);
  end(n, n - 1, n - 2, equations.below[n]);
  return equations;
}

Numbers pieces_of(const Series& series, Interpolation interpolation) {
  const Numbers& times = series.times;
  const std::size_t knots = times.size(), entries = series.values.size() / knots;
  const std::size_t size = piece_size(interpolation, static_cast<int>(entries));
  Numbers pieces((knots + 1) * size), h, mean(knots - 1);
  for (std::size_t piece = 0; piece <= knots; ++piece) {
    const std::size_t left = std::max<std::size_t>(piece, 1) - 1;
    pieces[piece * size + size - 1] = times[left];
    std::copy_n(&series.values[left * entries], entries, &pieces[piece * size]);
  }
  if (interpolation == Interpolation::held || knots == 1) return pieces;
  for (std::size_t i = 0; i + 1 < knots; ++i) h.push_back(times[i + 1] - times[i]);
  for (std::size_t entry = 0; entry < entries; ++entry) {
    const double* values = &series.values[entry];
    for (std::size_t i = 0; i + 1 < knots; ++i)
      mean[i] = (values[(i + 1) * entries] - values[i * entries]) / h[i];
    const Numbers slopes = interpolation == Interpolation::cubic ? spline_slopes(h, mean) : mean;
    for (std::size_t i = 0; i + 1 < knots; ++i) {
      double* piece = &pieces[(i + 1) * size + entry];
      piece[entries] = slopes[i];
      if (interpolation == Interpolation::linear) continue;
      std::tie(piece[2 * entries], piece[3 * entries]) =
          higher_coefficients(mean[i], slopes[i], slopes[i + 1], 1 / h[i]);
    }
  }
  return pieces;
}

}  // namespace costate::detail
