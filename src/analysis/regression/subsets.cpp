#include "src/analysis/regression/subsets.hpp"

#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace costate::detail {
namespace {

using Factors = Eigen::ColPivHouseholderQR<Eigen::MatrixXd>;

constexpr std::size_t most_extended = 1000;
/// Columns of length 1 that come this close to the span of others count as dependent.
constexpr double dependence = 1e-10;

/// The columns and then the target, scaled to length 1 and rotated so that they have no more rows than
/// columns.
class Reduced {
 public:
  Reduced(std::span<const std::vector<double>> columns, std::span<const double> target) {
    Eigen::MatrixXd all(target.size(), columns.size() + 1);
    for (std::size_t i = 0; i <= columns.size(); ++i) {
      const Eigen::Map<const Eigen::VectorXd> column(i < columns.size() ? columns[i].data() : target.data(),
                                                     all.rows());
      const double length = column.stableNorm();
      all.col(static_cast<Eigen::Index>(i)) = column / lengths_.emplace_back(length > 0 ? length : 1);
    }
    const Factors factors(all);
    const Eigen::MatrixXd upper =
        factors.matrixR().topRows(std::min(all.rows(), all.cols())).triangularView<Eigen::Upper>();
    matrix_ = upper * factors.colsPermutation().transpose();
  }

  /// Fills in the coefficients and returns the relative misfit, which is infinite for dependent columns.
  double fit(Subset& subset) const {
    const Eigen::Index size = std::ssize(subset.columns);
    Eigen::MatrixXd chosen(matrix_.rows(), size);
    for (Eigen::Index i = 0; i < size; ++i) chosen.col(i) = matrix_.col(subset.columns[i]);
    Factors factors(chosen);
    if (factors.setThreshold(dependence).rank() < size) return HUGE_VAL;
    const Eigen::VectorXd target = matrix_.rightCols(1), solution = factors.solve(target);
    for (Eigen::Index i = 0; i < size; ++i)
      subset.coefficients.push_back(solution[i] * lengths_.back() / lengths_[subset.columns[i]]);
    return (chosen * solution - target).norm();
  }

 private:
  std::vector<double> lengths_;
  Eigen::MatrixXd matrix_;
};

std::set<std::vector<int>> extensions(const std::vector<Subset>& subsets, int columns) {
  std::set<std::vector<int>> result;
  for (const Subset& subset : subsets) {
    for (int column = 0; column < columns; ++column) {
      if (std::ranges::binary_search(subset.columns, column)) continue;
      std::vector<int> longer = subset.columns;
      longer.insert(std::ranges::upper_bound(longer, column), column);
      result.insert(std::move(longer));
    }
  }
  return result;
}

}  // namespace

std::vector<std::vector<Subset>> best_subsets(std::span<const std::vector<double>> columns,
                                              std::span<const double> target, int most, std::size_t count) {
  const Reduced reduced(columns, target);
  std::vector<Subset> leading(1);
  std::vector<std::vector<Subset>> result{leading};
  for (int size = 1; size <= most; ++size) {
    std::multimap<double, Subset> ranked;
    for (const std::vector<int>& set : extensions(leading, static_cast<int>(columns.size()))) {
      Subset subset{set, {}};
      if (const double misfit = reduced.fit(subset); misfit < HUGE_VAL)
        ranked.emplace(misfit, std::move(subset));
      if (ranked.size() > most_extended) ranked.erase(std::prev(ranked.end()));
    }
    if (ranked.empty()) break;
    leading.clear();
    for (auto& [misfit, subset] : ranked) leading.push_back(std::move(subset));
    result.emplace_back(leading.data(), leading.data() + std::min(count, leading.size()));
  }
  return result;
}

}  // namespace costate::detail
