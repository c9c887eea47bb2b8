#include <algorithm>

#include "solvers/linear/kinds.hpp"

namespace costate::detail {
namespace {

class SparseNewtonMatrix final : public LinearSystem {
 public:
  SparseNewtonMatrix(const StageEquations& equations, Structure structure, Ordering ordering)
      : mass_(equations.mass),
        entries_(equations, std::move(structure)),
        factors_(std::move(ordering)),
        m_(entries_.pattern().indices.size()) {
    const Pattern& pattern = entries_.pattern();
    for (int j = 0; j < pattern.rows; ++j) {
      const std::span<const int> rows = pattern.column(j);
      diagonal_.push_back(pattern.starts[j] + (std::ranges::find(rows, j) - rows.begin()));
    }
  }

  LinearSolver kind() const override { return LinearSolver::sparse; }
  bool is_costly() const override { return factors_.is_supernodal() || entries_.is_costly(); }

  void linearise(const Points& points) override { entries_.evaluate(points); }

  void factor(int lane, double gamma) override {
    const double* jacobian = entries_.of(lane);
    for (std::size_t i = 0; i < m_.size(); ++i) m_[i] = -gamma * jacobian[i];
    for (std::size_t row = 0; row < mass_.size(); ++row) m_[diagonal_[row]] += mass_[row];
    factors_.factor(lane, m_);
  }

  void solve(int lane, Sides x, bool transposed, double /*accuracy*/) override {
    factors_.solve(lane, x, transposed);
  }

 private:
  std::vector<double> mass_;
  JacobianEntries entries_;
  SparseFactors factors_;
  std::vector<int> diagonal_;
  std::vector<double> m_;
};

}  // namespace

std::unique_ptr<LinearSystem> sparse_matrix(const StageEquations& equations, Structure structure,
                                            Ordering ordering) {
  return std::make_unique<SparseNewtonMatrix>(equations, std::move(structure), std::move(ordering));
}

}  // namespace costate::detail
