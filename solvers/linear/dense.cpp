#include <algorithm>

#include "solvers/linear/kinds.hpp"
#include "src/base/isa.hpp"
#include "src/linear/dense_lu.hpp"

namespace costate::detail {
namespace {

class DenseMatrix final : public LinearSystem {
 public:
  DenseMatrix(const StageEquations& equations, Structure structure)
      : entries_(equations, std::move(structure)), n_(equations.size()), mass_(equations.mass), work_(n_) {}

  LinearSolver kind() const override { return LinearSolver::dense; }

  bool is_costly() const override { return entries_.is_costly(); }

  void linearise(const Points& points) override {
    entries_.evaluate(points);
    const std::size_t lanes = points.lanes;
    if (lanes * n_ <= pivots_.size()) return;
    factors_.resize(lanes * n_ * n_);
    pivots_.resize(lanes * n_);
  }

  void factor(int lane, double gamma) override {
    double* const m = &factors_[lane * n_ * n_];
    std::fill_n(m, n_ * n_, 0.0);
    const double* entry = entries_.of(lane);
    for (int j = 0; j < size(); ++j) {
      for (const int i : entries_.pattern().column(j)) m[i * n_ + j] = -gamma * *entry++;
      m[j * n_ + j] += mass_[j];
    }
    Versions<lu_factor<0, double>>::best()(size(), m, &pivots_[lane * n_]);
  }

  void solve(int lane, Sides x, bool transposed, double /*accuracy*/) override {
    for_each_side(x, work_, [&](double* column) {
      Versions<lu_solve<0, double>>::best()(size(), &factors_[lane * n_ * n_], &pivots_[lane * n_],
                                            transposed, column);
    });
  }

 private:
  int size() const { return static_cast<int>(n_); }

  JacobianEntries entries_;
  std::size_t n_;
  std::vector<double> mass_, factors_, work_;
  std::vector<int> pivots_;
};

}  // namespace

std::unique_ptr<LinearSystem> dense_matrix(const StageEquations& equations, Structure structure) {
  return std::make_unique<DenseMatrix>(equations, std::move(structure));
}

}  // namespace costate::detail
