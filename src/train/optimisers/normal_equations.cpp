#include "src/train/optimisers/normal_equations.hpp"

#include <Eigen/SparseCholesky>
#include <cmath>
#include <numeric>
#include <utility>

#include "src/train/distributed/rank_sync.hpp"

namespace costate::detail {
namespace {

using Matrix = Eigen::SparseMatrix<double>;
using Factors = Eigen::SimplicialLDLT<Matrix>;

/// Factorises S J'J S + diag(added), with S = diag(scales).
bool factorise(Factors& factors, const std::vector<SparseEntry>& lower, std::span<const double> scales,
               std::span<const double> added) {
  const int size = static_cast<int>(scales.size());
  std::vector<Eigen::Triplet<double>> entries;
  entries.reserve(lower.size() + size);
  for (const auto& [row, column, value] : lower)
    entries.emplace_back(row, column, scales[row] * value * scales[column]);
  for (int i = 0; i < size; ++i) entries.emplace_back(i, i, added[i]);
  Matrix matrix(size, size);
  matrix.setFromTriplets(entries.begin(), entries.end());
  factors.compute(matrix);
  return factors.info() == Eigen::Success && (factors.vectorD().array() > 0).all();
}

/// Entry i of the inverse's diagonal is |D^(-1/2) L^-1 P e_i|^2. That solve touches only the path from i to
/// the root of the elimination tree, and the first entry of a column of L is its parent.
std::vector<double> inverse_diagonal(const Factors& factors) {
  const Matrix& l = factors.matrixL().nestedExpression();
  const Eigen::VectorXd d = factors.vectorD();
  std::vector<double> result(d.size()), x(d.size());
  for (Eigen::Index i = 0; i < d.size(); ++i) {
    Eigen::Index j = factors.permutationP().indices()[i];
    x[j] = 1;
    while (j >= 0) {
      const double value = std::exchange(x[j], 0);
      result[i] += value * value / d[j];
      Matrix::InnerIterator entry(l, j);
      for (j = entry ? entry.row() : -1; entry; ++entry) x[entry.row()] -= entry.value() * value;
    }
  }
  return result;
}

}  // namespace

NormalEquations::NormalEquations(const Linearisation& linear, const Columns& columns,
                                 std::span<const double> chain)
    : slopes(chain.size()), observed(linear.observed), observed_squares(linear.observed_squares) {
  // A residual's row is gathered: first its shared columns, then its member's own.
  const std::size_t shared = columns.shared.size(), own = columns.own.size(), width = shared + own;
  std::vector<int> unknowns = columns.shared;
  unknowns.resize(width);
  const auto enter = [&](std::size_t member) {
    std::copy_n(columns.own_unknowns.data() + member * own, own, unknowns.data() + shared);
  };
  std::vector<double> row(width), of_shared(shared * width), of_own(columns.own_unknowns.size() * width);
  for (std::size_t r = 0; r < linear.residuals.size(); ++r) {
    const int member = linear.members[r];
    const double residual = linear.residuals[r], *given = linear.jacobian.data() + r * columns.count;
    squares += residual * residual;
    if (member != Linearisation::no_member) enter(member);
    for (std::size_t i = 0; i < (member != Linearisation::no_member ? width : shared); ++i) {
      const int column = i < shared ? columns.shared[i] : columns.own[i - shared];
      const double value = row[i] = unknowns[i] == Columns::none ? 0 : given[column] * chain[unknowns[i]];
      if (value == 0) continue;
      slopes[unknowns[i]] += value * residual;
      double* sums = i < shared ? &of_shared[i * width] : &of_own[(member * own + i - shared) * width];
      for (std::size_t j = 0; j <= i; ++j) sums[j] += value * row[j];
    }
  }

  const auto keep = [&](std::size_t i, const double* sums) {
    for (std::size_t j = 0; j <= i; ++j) {
      if (sums[j] != 0)
        lower.push_back({std::max(unknowns[i], unknowns[j]), std::min(unknowns[i], unknowns[j]), sums[j]});
    }
  };
  for (std::size_t i = 0; i < shared; ++i) keep(i, &of_shared[i * width]);
  for (std::size_t i = 0; i < columns.own_unknowns.size(); ++i) {
    enter(i / own);
    keep(shared + i % own, &of_own[i * width]);
  }
}

// Entries between two shared unknowns are summed as a dense triangle. The others are laid side by side.
void NormalEquations::add_other_ranks(const Ranks& ranks, const Columns& columns) {
  constexpr std::string_view call = "the normal equations";
  const std::size_t shared = columns.shared.size(), unshared = shared;
  std::vector<std::size_t> places(slopes.size(), unshared);
  for (std::size_t i = 0; i < shared; ++i) places[columns.shared[i]] = i;
  std::vector<double> triangle(shared * (shared + 1) / 2), own;
  for (const auto& [row, column, value] : lower) {
    const auto [j, i] = std::minmax(places[row], places[column]);
    if (i == unshared) {
      own.insert(own.end(), {static_cast<double>(row), static_cast<double>(column), value});
    } else {
      triangle[i * (i + 1) / 2 + j] += value;
    }
  }
  std::vector<double> sizes(ranks.size), totals{squares, observed_squares, static_cast<double>(observed)};
  sizes[ranks.rank] = static_cast<double>(own.size());
  for (std::vector<double>* values : {&sizes, &totals, &slopes, &triangle}) add_up(ranks, call, *values);
  const auto before = [&](int rank) {
    return static_cast<std::size_t>(std::accumulate(sizes.begin(), sizes.begin() + rank, 0.0));
  };
  std::vector<double> all(before(ranks.size));
  std::ranges::copy(own, all.data() + before(ranks.rank));
  add_up(ranks, call, all);

  squares = totals[0];
  observed_squares = totals[1];
  observed = static_cast<std::size_t>(totals[2]);
  lower.clear();
  for (std::size_t i = 0, at = 0; i < shared; ++i) {
    for (std::size_t j = 0; j <= i; ++j, ++at) {
      const auto [column, row] = std::minmax(columns.shared[i], columns.shared[j]);
      if (triangle[at] != 0) lower.push_back({row, column, triangle[at]});
    }
  }
  for (std::size_t at = 0; at < all.size(); at += 3)
    lower.push_back({static_cast<int>(all[at]), static_cast<int>(all[at + 1]), all[at + 2]});
}

std::vector<double> NormalEquations::diagonal() const {
  std::vector<double> result(slopes.size());
  for (const auto& [row, column, value] : lower) result[row] += row == column ? value : 0;
  return result;
}

std::vector<double> NormalEquations::step(std::span<const double> damping,
                                          std::span<const double> free) const {
  const auto size = static_cast<Eigen::Index>(slopes.size());
  std::vector<double> added(size);
  Eigen::VectorXd right(size);
  for (Eigen::Index i = 0; i < size; ++i) {
    added[i] = free[i] != 0 && damping[i] > 0 ? damping[i] : 1;
    right[i] = -free[i] * slopes[i];
  }
  Factors factors;
  if (size == 0 || !factorise(factors, lower, free, added)) return {};
  const Eigen::VectorXd solution = factors.solve(right);
  if (!solution.allFinite()) return {};
  return {solution.begin(), solution.end()};
}

double NormalEquations::gain(std::span<const double> step) const {
  double change = 0;
  for (std::size_t i = 0; i < slopes.size(); ++i) change += 2 * slopes[i] * step[i];
  for (const auto& [row, column, value] : lower)
    change += (row == column ? 1 : 2) * step[row] * value * step[column];
  return -change;
}

NormalEquations::Inverse NormalEquations::inverse(std::span<const std::size_t> part) const {
  // The matrix is scaled to a unit diagonal, and a small ridge is added. An entry that depends on the size of
  // the ridge is not the data's. Each direction with no curvature adds 1 / ridge to the inverse's trace.
  constexpr double ridge = 1e-11;
  std::vector<double> scales = diagonal();
  for (double& scale : scales) scale = scale > 0 ? 1 / std::sqrt(scale) : 0;
  // Factors are not reused, since Eigen frees an array twice if it runs out of memory in resizing it.
  Factors rough, factors;
  const auto with = [&](Factors& own, double added) {
    return !scales.empty() && factorise(own, lower, scales, std::vector(scales.size(), added))
               ? inverse_diagonal(own)
               : std::vector(scales.size(), HUGE_VAL);
  };
  const std::vector<double> coarse = with(rough, ridge);
  std::vector<double> result = with(factors, ridge / 100);
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i] = result[i] < 2 * coarse[i] ? result[i] * scales[i] * scales[i] : HUGE_VAL;
  const double flat = ridge * std::accumulate(coarse.begin(), coarse.end(), 0.0);
  std::vector<double> entries;
  for (const std::size_t i : part) {
    Eigen::VectorXd column = Eigen::VectorXd::Unit(std::ssize(scales), static_cast<Eigen::Index>(i));
    if (std::isfinite(result[i])) column = factors.solve(column).eval();
    for (const std::size_t j : part) {
      const double entry = column[static_cast<Eigen::Index>(j)] * scales[i] * scales[j];
      entries.push_back(i == j ? result[i] : std::isfinite(result[i] + result[j]) ? entry : NAN);
    }
  }
  return {result, std::round(static_cast<double>(result.size()) - flat), entries};
}

}  // namespace costate::detail
