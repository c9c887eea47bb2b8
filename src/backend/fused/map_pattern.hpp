// Recognises the sparse maps that follow one axis of an array, so that a kernel needs no table for them.
#pragma once

#include <optional>

#include "src/graph/sparse_matrix.hpp"

namespace costate::detail::fused {

/// Entry i of a long array belongs to entry `first + i / run % count` of a short one.
struct AxisPattern {
  int first = 0, run = 1, count = 1;

  int of(int entry) const { return first + entry / run % count; }
};

/// For a map that copies the short array into the long one: a slice, or a broadcast.
std::optional<AxisPattern> as_copies(const SparseMatrix& map);

/// For a map that sums all of the long array into the short one, which is the transpose of a broadcast.
std::optional<AxisPattern> as_sums(const SparseMatrix& map);

/// One thread sums a row of up to this length.
constexpr int longest_short_row = 32;

int longest_row(const SparseMatrix& map);

}  // namespace costate::detail::fused
