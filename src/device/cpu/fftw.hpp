// Fourier transforms by FFTW, which is loaded on first use. Linking it would put every program that links
// costate under its licence, the GPL.
#pragma once

#include <compare>
#include <span>

namespace costate::detail {

/// A transform along the middle axis of an array of [before, length, after] complex numbers. All real parts
/// come first, and then all imaginary ones. Neither direction divides by the length.
struct Fourier {
  int before = 1, length = 1, after = 1;
  int sign = -1;  ///< Of the exponent.

  int size() const { return before * length * after; }
  /// The other direction, which is the transpose on the real numbers.
  Fourier transposed() const { return {before, length, after, -sign}; }
  auto operator<=>(const Fourier&) const = default;
};

bool has_fftw();

/// Any thread may call it, if `has_fftw`.
void fftw_transform(const Fourier& fourier, std::span<const double> x, std::span<double> y);

}  // namespace costate::detail
