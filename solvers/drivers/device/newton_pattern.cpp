#include "solvers/drivers/device/newton_pattern.hpp"

#include <algorithm>
#include <numeric>

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {
namespace {

/// Each costs a product with the Jacobian in every step. There are no more levels than colours.
constexpr int most_colours = 64;
/// With fewer, the launches of an iterative solver cost more than a factorisation on the host.
constexpr std::size_t least_entries = 4096;

Pattern symmetric(const Pattern& pattern) {
  const Pattern mirrored = pattern.transposed();
  Pattern both{pattern.rows};
  for (int j = 0; j < pattern.rows; ++j) {
    std::ranges::set_union(pattern.column(j), mirrored.column(j), std::back_inserter(both.indices));
    both.starts.push_back(static_cast<int>(both.indices.size()));
  }
  return both;
}

/// Each row takes the first level that none of its earlier neighbours has.
std::vector<int> levels_of(const Pattern& pattern) {
  std::vector<int> levels(pattern.rows, 0);
  for (int row = 0; row < pattern.rows; ++row) {
    const auto is_in_the_way = [&](int other) { return other < row && levels[other] == levels[row]; };
    while (std::ranges::any_of(pattern.column(row), is_in_the_way)) ++levels[row];
  }
  return levels;
}

}  // namespace

NewtonPattern::NewtonPattern(const StageEquations& whole, const Options& options)
    : equations(rough_equations(whole, options)),
      is_rough(!std::ranges::equal(equations.rates, whole.rates, same)) {
  if (options.linear_solver != LinearSolver::automatic || options.preconditioner) {
    obstacle = "the linear solver or the preconditioner that was asked for runs only there";
    return;
  }
  const int size = equations.size();
  const std::optional<Pattern> found =
      jacobian_pattern(equations.rates, equations.states, size <= most_colours);
  const Pattern pattern = found ? symmetric(found->with_diagonal()) : Pattern{},
                by_colour = colour_columns(pattern);
  if (!found || by_colour.columns() > most_colours) {
    obstacle = "they are stiff, and Newton's matrix is too full for a GPU";
    return;
  }
  colour_count = by_colour.columns();
  colours = by_colour.transposed().indices;

  Pattern by_row{0, std::vector<int>(size + 1), levels_of(pattern)};
  const std::vector<int>& level = by_row.indices;
  by_row.rows = std::ranges::max(level) + 1;
  std::iota(by_row.starts.begin(), by_row.starts.end(), 0);
  levels = by_row.transposed();

  starts = pattern.starts;
  columns = pattern.indices;
  const auto row_at = [&](int row) {
    return std::span(columns).subspan(starts[row], starts[row + 1] - starts[row]);
  };
  const auto entry_at = [&](int row, int column) {
    return starts[row] + static_cast<int>(std::ranges::find(row_at(row), column) - row_at(row).begin());
  };
  for (int row = 0; row < size; ++row)
    std::ranges::sort(row_at(row), {}, [&](int column) { return std::pair(level[column], column); });
  for (int row = 0; row < size; ++row) {
    diagonals.push_back(entry_at(row, row));
    for (const int column : row_at(row)) mirrors.push_back(entry_at(column, row));
  }
}

bool gains_from_implicit_steps(const PreparedModel& prepared, std::size_t members) {
  return !prepared.options.states.is_automatic() || members * prepared.system.coupled_rows >= least_entries;
}

std::size_t linear_solver_size(PreparedModel& prepared) {
  const std::size_t rows = prepared.system.rows;
  return prepared.gpu.value().is_implicit ? 18 * rows + 3 * newton_pattern(prepared).columns.size() : 0;
}

const NewtonPattern& newton_pattern(PreparedModel& prepared) {
  std::optional<NewtonPattern>& pattern = prepared.gpu->pattern;
  return pattern ? *pattern
                 : pattern.emplace(StageEquations::of_rates(prepared.system, prepared.workspace),
                                   prepared.options);
}

}  // namespace costate::detail
