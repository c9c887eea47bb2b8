// Entries at an index that is known only at run time.
#pragma once

#include <optional>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// An array that is 1 where `index` is the number of the entry, counted from `first`.
Expr one_hot(const Expr& index, Shape shape, std::size_t first = 0);

/// The entry of an array of doubles on the host; for an index that it lacks, the value is of no use. A short
/// array is searched, as kernels can do. Of a long one only the operands' entries at that index are computed,
/// as far as its operations allow, and those are read by Op::lookup.
Expr entry_at(const Expr& array, const Expr& index);

/// The entry that Op::lookup reads, or nothing.
inline std::optional<std::size_t> looked_up(double index, std::size_t size) {
  return index >= 0 && index < static_cast<double>(size) ? std::optional(static_cast<std::size_t>(index))
                                                         : std::nullopt;
}

/// The lookups that the expressions are computed from.
std::vector<Expr> lookups_in(std::span<const Expr> exprs);

}  // namespace costate::detail
