#include <cmath>
#include <costate/parameter_matrix.hpp>
#include <utility>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"

namespace costate {

using detail::fail;

double ParameterMatrix::operator()(std::string_view row, std::string_view column, std::size_t i,
                                   std::size_t j) const {
  const auto place = [&](std::string_view name, std::size_t entry) {
    const auto block = std::ranges::find(blocks, name, &Block::name);
    if (block == blocks.end()) fail("the matrix has no fitted parameter '{}'", name);
    if (entry >= block->size) fail("'{}' has {} entries, so there is no entry {}", name, block->size, entry);
    return block->offset + entry;
  };
  return values.at(place(row, i) * size() + place(column, j));
}

// Gauss-Jordan sweeps of the matrix, scaled to a unit diagonal. A pivot that is too small marks a flat
// direction, and is left out.
ParameterMatrix ParameterMatrix::inverse(double flat) const {
  const detail::DefaultArithmetic arithmetic;
  const std::size_t n = size();
  if (values.size() != n * n) fail("inverse: {} values do not make a matrix of {} rows", values.size(), n);
  ParameterMatrix result = *this;
  const auto row = [&](std::size_t i) { return std::span(result.values).subspan(i * n, n); };
  std::vector<double> scales(n);
  for (std::size_t i = 0; i < n; ++i) scales[i] = row(i)[i] > 0 ? 1 / std::sqrt(row(i)[i]) : 0;
  for (std::size_t i = 0; i < n * n; ++i) result.values[i] *= scales[i / n] * scales[i % n];

  std::vector<std::size_t> flats;
  for (std::size_t k = 0; k < n; ++k) {
    const double pivot = row(k)[k];
    if (!(pivot > flat)) {
      flats.push_back(k);
      continue;
    }
    row(k)[k] = 1;
    for (double& entry : row(k)) entry /= pivot;
    for (std::size_t i = 0; i < n; ++i) {
      if (i == k) continue;
      const double factor = std::exchange(row(i)[k], 0);
      for (std::size_t j = 0; factor != 0 && j < n; ++j) row(i)[j] -= factor * row(k)[j];
    }
  }

  for (std::size_t i = 0; i < n; ++i) {
    if (std::ranges::any_of(flats, [&](std::size_t k) { return k == i || std::abs(row(i)[k]) > 1e-2; }))
      scales[i] = NAN;
  }
  for (std::size_t i = 0; i < n * n; ++i) result.values[i] *= scales[i / n] * scales[i % n];
  for (std::size_t i = 0; i < n; ++i) row(i)[i] = std::isnan(scales[i]) ? HUGE_VAL : row(i)[i];
  return result;
}

}  // namespace costate
