// The right-hand sides of a linear system, which its solution replaces.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace costate::detail {

struct Side {
  double* data;
  std::size_t stride = 1;

  double& operator[](std::size_t row) const { return data[row * stride]; }

  bool is_zero(std::size_t rows) const {
    std::size_t zeros = 0;
    while (zeros < rows && (*this)[zeros] == 0) ++zeros;
    return zeros == rows;
  }
};

using Sides = std::span<const Side>;

/// Calls `solve` on a contiguous copy of each side that is not all zero. `work` has an entry for each row.
void for_each_side(Sides sides, std::vector<double>& work, const auto& solve) {
  for (const Side x : sides) {
    if (x.is_zero(work.size())) continue;
    for (std::size_t row = 0; row < work.size(); ++row) work[row] = x[row];
    solve(work.data());
    for (std::size_t row = 0; row < work.size(); ++row) x[row] = work[row];
  }
}

}  // namespace costate::detail
