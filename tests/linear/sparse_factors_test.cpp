#include "src/linear/sparse_factors.hpp"

#include <cmath>
#include <map>

#include "src/base/random.hpp"
#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using detail::Side;
using Vector = std::vector<double>;

/// Several species on separate periodic grids, with random entries. Each is coupled only to the next.
struct GridMatrix {
  GridMatrix(int side, int species, int grids) {
    detail::Random random(3);
    const int cells = side * side, size = cells * species * grids;
    pattern.rows = size;
    for (int column = 0; column < size; ++column) {
      const int cell = column % cells, first = column - cell;
      std::map<int, double> rows{{column, 6}};
      for (const auto& [down, right] : {std::pair(1, 0), {side - 1, 0}, {0, 1}, {0, side - 1}})
        rows[first + (cell / side + down) % side * side + (cell + right) % side] = -random.uniform();
      if (column / cells % species > 0) rows[column - cells] = random.uniform();
      for (const auto [row, value] : rows) {
        pattern.indices.push_back(row);
        entries.push_back(value);
      }
      pattern.starts.push_back(static_cast<int>(entries.size()));
    }
  }

  Vector times(const Vector& x, bool transposed) const {
    Vector result(x.size());
    for (int column = 0, place = 0; column < pattern.rows; ++column) {
      for (const int row : pattern.column(column))
        result[transposed ? column : row] += entries[place++] * x[transposed ? row : column];
    }
    return result;
  }

  /// Recovers some known solutions, both ways.
  void expect_solutions(detail::SparseFactors& factors, int count) const {
    factors.factor(1, entries);
    for (const bool transposed : {false, true}) {
      std::vector<Vector> known, found;
      std::vector<Side> sides;
      for (int j = 0; j < count; ++j) {
        Vector& x = known.emplace_back(pattern.rows);
        for (int i = 0; i < pattern.rows; ++i) x[i] = j * std::sin(i + j);
        sides.push_back({found.emplace_back(times(x, transposed)).data()});
      }
      factors.solve(1, sides, transposed);
      for (int j = 0; j < count; ++j) EXPECT_TRUE(agree(found[j], known[j], 1e-9)) << j << ", " << transposed;
    }
  }

  detail::Pattern pattern;
  Vector entries;
};

TEST(SparseFactors, SolveGridsInBlocksForAnyNumberOfSides) {
  for (const auto [side, species, grids] : {std::array{17, 1, 1}, {23, 3, 1}, {19, 1, 2}, {61, 1, 1}}) {
    const GridMatrix matrix(side, species, grids);
    detail::SparseFactors factors{detail::Ordering(matrix.pattern)};
    EXPECT_EQ(factors.is_supernodal(), species == 1) << side;
    for (const int count : {2, 4, 7}) matrix.expect_solutions(factors, count);
  }
}

TEST(SparseFactors, SearchForPivotsWhereTheDiagonalWillNotDo) {
  GridMatrix matrix(20, 1, 1);
  detail::SparseFactors factors{detail::Ordering(matrix.pattern)};
  ASSERT_TRUE(factors.is_supernodal());
  const Vector usual = matrix.entries;
  for (const double diagonal : {0.0, 1e-13}) {
    for (int column = 0, place = 0; column < matrix.pattern.rows; ++column) {
      for (const int row : matrix.pattern.column(column))
        matrix.entries[place++] = row == column ? diagonal : row == (column + 20) % 400 ? 5 : 0.5;
    }
    matrix.expect_solutions(factors, 3);
  }
  matrix.entries = usual;
  matrix.expect_solutions(factors, 3);
}

}  // namespace
}  // namespace costate::test
