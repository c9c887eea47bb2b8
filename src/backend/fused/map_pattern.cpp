#include "src/backend/fused/map_pattern.hpp"

#include <algorithm>

namespace costate::detail::fused {

std::optional<AxisPattern> as_copies(const SparseMatrix& map) {
  if (!map.is_gather()) return std::nullopt;
  const std::vector<int>& from = map.indices;
  const int size = map.rows();
  AxisPattern pattern{from[0]};
  while (pattern.run < size && from[pattern.run] == pattern.first) ++pattern.run;
  while (pattern.count <= (size - 1) / pattern.run &&
         from[static_cast<std::size_t>(pattern.count) * pattern.run] == pattern.first + pattern.count)
    ++pattern.count;
  for (int i = 0; i < size; ++i) {
    if (from[i] != pattern.of(i)) return std::nullopt;
  }
  return pattern;
}

std::optional<AxisPattern> as_sums(const SparseMatrix& map) {
  if (!map.values.empty() || std::ssize(map.indices) != map.columns || map.columns % map.rows() != 0)
    return std::nullopt;
  const int length = map.columns / map.rows();
  AxisPattern pattern{.count = map.rows()};
  while (pattern.run < length && map.indices[pattern.run] == pattern.run) ++pattern.run;
  if (length % pattern.run != 0) return std::nullopt;
  for (int row = 0; row < map.rows(); ++row) {
    if (map.starts[row] != row * length) return std::nullopt;
    for (int k = 0; k < length; ++k) {
      if (map.indices[row * length + k] !=
          (k / pattern.run * pattern.count + row) * pattern.run + k % pattern.run)
        return std::nullopt;
    }
  }
  return pattern;
}

int longest_row(const SparseMatrix& map) {
  int longest = 0;
  for (int row = 0; row < map.rows(); ++row)
    longest = std::max(longest, map.starts[row + 1] - map.starts[row]);
  return longest;
}

}  // namespace costate::detail::fused
