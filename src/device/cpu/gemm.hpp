// Describes a matrix product by sizes and strides, in the same way for every device, and computes it on the
// CPU.
#pragma once

#include <costate/device.hpp>
#include <cstddef>

namespace costate::detail {

/// Entry (i, j) is data[i * row + j * column].
struct Strided {
  void* data = nullptr;
  std::ptrdiff_t row = 0, column = 0;

  Strided transposed() const { return {data, column, row}; }
};

/// c = a b, or c += a b, where a is m x k and b is k x n. On a GPU each matrix needs one unit stride.
struct Gemm {
  Precision precision = Precision::f64;
  std::ptrdiff_t m = 0, n = 0, k = 0;
  Strided a{}, b{}, c{};
  bool accumulate = false;

  /// The same product, as c' = b' a'.
  Gemm transposed() const {
    return {precision, n, m, k, b.transposed(), a.transposed(), c.transposed(), accumulate};
  }
};

/// On one CPU thread. Made for the small and thin products of a right-hand side: it allocates nothing.
void host_gemm(const Gemm& gemm);

}  // namespace costate::detail
