// Statistics of the columns of a table. The CPU and a GPU run the same steps, and differ only in how they
// loop and sort. The order of every sum depends on the number of rows alone, so results repeat bit for bit.
#pragma once

#include <algorithm>
#include <cmath>

#include "src/base/portable.hpp"
#include "src/device/numbers.hpp"

namespace costate::detail {

/// The operands of Driver::summarise, all on one device. All but `table` and `tile` are double.
struct Summary {
  Numbers table;  ///< Row by row.
  std::size_t columns = 0, rows = 0;
  Numbers kept;    ///< The numbers of the `rows` rows that count. Empty if all do.
  Numbers levels;  ///< Of the quantiles, ascending.
  Numbers result;  ///< A row of means, a row of variances, and a row for each level.
  Numbers sums{};  ///< Scratch: a row for each group.
  Numbers tile{};  ///< Scratch: `tile_columns` columns, in the table's precision.

  /// Rows are summed in this many groups of adjacent ones, and then the groups are.
  std::size_t groups() const { return static_cast<std::size_t>(std::sqrt(static_cast<double>(rows))); }
  /// Columns are gathered several at a time, so that the table is read in whole sectors.
  std::size_t tile_columns() const { return levels.size == 0 ? 0 : std::min<std::size_t>(columns, 8); }
};

namespace summary {

template <class T>
struct Table {
  const T* values;
  const double* kept;
  std::size_t columns, rows;
  COSTATE_PORTABLE T operator()(std::size_t row, std::size_t column) const {
    return values[(kept == nullptr ? row : static_cast<std::size_t>(kept[row])) * columns + column];
  }
};

/// Copies `width` columns from `first` on, each to adjacent entries.
template <class T, class To>
struct Gather {
  Table<T> table;
  std::size_t first, width, height;
  To* to;
  COSTATE_PORTABLE void operator()(std::size_t i) const {
    to[i % width * height + i / width] = table(i / width, first + i % width);
  }
};

/// For one group and column, the sum of the deviations from a centre, or of their squares.
template <class T>
struct SumGroup {
  Table<T> table;
  std::size_t groups;
  const double* centres;
  bool squares;
  double* sums;
  COSTATE_PORTABLE void operator()(std::size_t i) const {
    const std::size_t group = i / table.columns, column = i % table.columns;
    const std::size_t end = (group + 1) * table.rows / groups;
    const double centre = centres[column];
    double sum = 0;
    for (std::size_t row = group * table.rows / groups; row < end; ++row) {
      const double deviation = table(row, column) - centre;
      sum += squares ? deviation * deviation : deviation;
    }
    sums[i] = sum;
  }
};

/// result = base + (the sum over groups) / rows, where a null base is zero.
struct Average {
  const double* sums;
  std::size_t groups, columns, rows;
  const double* base;
  double* result;
  COSTATE_PORTABLE void operator()(std::size_t column) const {
    double sum = 0;
    for (std::size_t group = 0; group < groups; ++group) sum += sums[group * columns + column];
    result[column] = (base == nullptr ? 0 : base[column]) + sum / static_cast<double>(rows);
  }
};

/// Where a quantile lies among sorted values.
struct Rank {
  COSTATE_PORTABLE Rank(double level, std::size_t count)
      : position(level * static_cast<double>(count - 1)),
        below(static_cast<std::size_t>(position)),
        above(below + 1 < count ? below + 1 : below) {}
  double position;
  std::size_t below, above;
};

/// One quantile of one column of a sorted tile.
template <class T>
struct Interpolate {
  const T* tile;
  std::size_t width, rows, columns;
  const double* levels;
  double* result;
  COSTATE_PORTABLE void operator()(std::size_t i) const {
    const std::size_t level = i / width, column = i % width;
    const Rank rank(levels[level], rows);
    const double low = tile[column * rows + rank.below], high = tile[column * rows + rank.above];
    result[level * columns + column] = low + (rank.position - static_cast<double>(rank.below)) * (high - low);
  }
};

/// `for_each(n, body)` calls body(i) for each i below n. `sort(values)` puts a column's values in order, or
/// at least those at the ranks of the levels.
template <class T, class ForEach, class Sort>
void run(const Summary& task, ForEach for_each, Sort sort) {
  const std::size_t columns = task.columns, rows = task.rows, groups = task.groups();
  const Table<T> table{task.table.as<T>(), task.kept.size == 0 ? nullptr : task.kept.as<double>(), columns,
                       rows};
  double *sums = task.sums.as<double>(), *means = task.result.as<double>(), *variances = means + columns;

  // The mean is summed about the first row, so a column of equal values gives that value and no variance.
  for_each(columns, Gather<T, double>{table, 0, columns, 1, means});
  for_each(groups * columns, SumGroup<T>{table, groups, means, false, sums});
  for_each(columns, Average{sums, groups, columns, rows, means, means});
  for_each(groups * columns, SumGroup<T>{table, groups, means, true, sums});
  for_each(columns, Average{sums, groups, columns, rows, nullptr, variances});

  T* tile = task.tile.as<T>();
  for (std::size_t first = 0; task.levels.size > 0 && first < columns; first += task.tile_columns()) {
    const std::size_t width = std::min(task.tile_columns(), columns - first);
    for_each(rows * width, Gather<T, T>{table, first, width, rows, tile});
    for (std::size_t column = 0; column < width; ++column) sort(tile + column * rows);
    for_each(task.levels.size * width, Interpolate<T>{tile, width, rows, columns, task.levels.as<double>(),
                                                      variances + columns + first});
  }
}

}  // namespace summary
}  // namespace costate::detail
