#include <algorithm>

#include "solvers/linear/dense_lu.hpp"
#include "solvers/linear/kinds.hpp"
#include "src/base/isa.hpp"

namespace costate::detail {
namespace {

class DenseMatrix final : public NewtonMatrix {
 public:
  DenseMatrix(const System& system, Workspace& workspace, Structure structure)
      : entries_(system, workspace, std::move(structure)), n_(system.symbols->states), work_(n_) {}

  LinearSolver kind() const override { return LinearSolver::dense; }

  void linearise(int lanes, const double* t, const double* y, const double* context) override {
    entries_.evaluate(lanes, t, y, context);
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
      m[j * n_ + j] += 1;
    }
    Versions<lu_factor<0, double>>::best()(size(), m, &pivots_[lane * n_]);
  }

  void solve(int lane, Sides x, bool transposed, double /*accuracy*/) override {
    for_each_column(x, work_, [&](double* column) {
      Versions<lu_solve<0, double>>::best()(size(), &factors_[lane * n_ * n_], &pivots_[lane * n_],
                                            transposed, column);
    });
  }

 private:
  int size() const { return static_cast<int>(n_); }

  JacobianEntries entries_;
  std::size_t n_;
  std::vector<double> factors_, work_;
  std::vector<int> pivots_;
};

}  // namespace

std::unique_ptr<NewtonMatrix> dense_matrix(const System& system, Workspace& workspace, Structure structure) {
  return std::make_unique<DenseMatrix>(system, workspace, std::move(structure));
}

}  // namespace costate::detail
