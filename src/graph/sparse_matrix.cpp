#include "src/graph/sparse_matrix.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace costate::detail {

SparseMatrix SparseMatrix::gather(std::vector<int> indices, int columns) {
  std::vector<int> starts(indices.size() + 1);
  std::iota(starts.begin(), starts.end(), 0);
  return {columns, std::move(starts), std::move(indices), {}};
}

SparseMatrix SparseMatrix::range(int first, int count, int columns) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return gather(std::move(indices), columns);
}

SparseMatrix SparseMatrix::from_entries(int rows, int columns, const std::vector<SparseEntry>& entries) {
  SparseMatrix table{columns, std::vector<int>(rows + 1), std::vector<int>(entries.size()),
                     std::vector<double>(entries.size())};
  for (const SparseEntry& entry : entries) ++table.starts[entry.row + 1];
  std::partial_sum(table.starts.begin(), table.starts.end(), table.starts.begin());
  std::vector<int> next = table.starts;
  for (const SparseEntry& entry : entries) {
    const int at = next[entry.row]++;
    table.indices[at] = entry.column;
    table.values[at] = entry.value;
  }
  if (std::ranges::all_of(table.values, [](double value) { return value == 1; })) table.values = {};
  return table;
}

std::vector<SparseEntry> SparseMatrix::entries() const {
  std::vector<SparseEntry> result;
  result.reserve(indices.size());
  for (int row = 0; row < rows(); ++row) {
    for (int at = starts[row]; at < starts[row + 1]; ++at) {
      result.push_back({row, indices[at], values.empty() ? 1 : values[at]});
    }
  }
  return result;
}

SparseMatrix SparseMatrix::transposed() const {
  std::vector<SparseEntry> flipped = entries();
  for (SparseEntry& entry : flipped) std::swap(entry.row, entry.column);
  return from_entries(columns, rows(), flipped);
}

namespace {
bool counts_up(const std::vector<int>& numbers) {
  return std::ranges::adjacent_find(numbers, [](int a, int b) { return b != a + 1; }) == numbers.end();
}
}  // namespace

SparseMatrix SparseMatrix::absolute() const {
  SparseMatrix result = *this;
  for (double& value : result.values) value = std::abs(value);
  return result;
}

bool SparseMatrix::is_gather() const { return values.empty() && counts_up(starts); }

bool SparseMatrix::is_range() const { return is_gather() && counts_up(indices); }

}  // namespace costate::detail
