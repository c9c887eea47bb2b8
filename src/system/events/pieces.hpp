// An input as polynomial pieces: one before its first knot, one between each two, and one after the last.
#pragma once

#include <costate/events.hpp>
#include <utility>
#include <vector>

namespace costate::detail {

constexpr int piece_coefficients(Interpolation interpolation) {
  return interpolation == Interpolation::held ? 1 : interpolation == Interpolation::linear ? 2 : 4;
}

/// The numbers that describe a piece: its coefficients from the constant on, each with all entries of the
/// input; then, unless it is held, the time from which its powers are taken.
constexpr int piece_size(Interpolation interpolation, int entries) {
  return piece_coefficients(interpolation) * entries + (interpolation == Interpolation::held ? 0 : 1);
}

/// The equations for the slopes s at the knots of the not-a-knot spline. Row i is below[i] s[i - 1] +
/// diagonal[i] s[i] + above[i] s[i + 1], and equals row i of `weights` times the mean slopes of the
/// intervals.
struct SplineEquations {
  std::vector<double> below, diagonal, above;
  std::vector<SparseEntry> weights;
};
SplineEquations spline_equations(const std::vector<double>& widths);

/// The coefficients of the second and the third power in a cubic with this mean slope, and these at its ends.
template <class T>
std::pair<T, T> higher_coefficients(const T& mean, const T& first, const T& last, const T& inverse_width) {
  return {(3 * mean - 2 * first - last) * inverse_width,
          (first + last - 2 * mean) * inverse_width * inverse_width};
}

/// Piece after piece. The coefficients are linear in the values.
std::vector<double> pieces_of(const Series& series, Interpolation interpolation);

}  // namespace costate::detail
