// KLU is several times faster when it keeps the pivots of an earlier matrix, but a result must not depend on
// what came before. So the pivots that are kept are those of the identity: the diagonal, which nearly always
// suits I - gamma J. Where it does not, that matrix alone is factored afresh.
#include <klu.h>

#include <algorithm>
#include <cmath>
#include <new>

#include "solvers/linear/kinds.hpp"
#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

klu_common defaults() {
  klu_common common;
  klu_defaults(&common);
  return common;
}

/// KLU reads these, but does not declare them const.
int* starts(const Pattern& pattern) { return const_cast<int*>(pattern.starts.data()); }
int* indices(const Pattern& pattern) { return const_cast<int*>(pattern.indices.data()); }

void check(const klu_common& common) {
  if (common.status == KLU_OUT_OF_MEMORY) throw std::bad_alloc();
  if (common.status < 0)
    fail("KLU failed with status {}; for a matrix too large for it, use LinearSolver::gmres", common.status);
}

struct Release {
  void operator()(klu_symbolic* symbolic) const {
    klu_common common = defaults();
    klu_free_symbolic(&symbolic, &common);
  }
  void operator()(klu_numeric* numeric) const {
    klu_common common = defaults();
    klu_free_numeric(&numeric, &common);
  }
};

using Numeric = std::unique_ptr<klu_numeric, Release>;

class SparseNewtonMatrix final : public NewtonMatrix {
 public:
  SparseNewtonMatrix(const System& system, Workspace& workspace, Structure structure, Ordering ordering)
      : entries_(system, workspace, std::move(structure)),
        ordering_(std::move(ordering)),
        m_(pattern().indices.size()),
        work_(pattern().rows) {
    for (int j = 0; j < pattern().rows; ++j) {
      const std::span<const int> rows = pattern().column(j);
      diagonal_.push_back(pattern().starts[j] + (std::ranges::find(rows, j) - rows.begin()));
    }
    fixed_.scale = -1;  // Scaling only guides the choice of pivots.
    searching_.tol = 0.1;
  }

  LinearSolver kind() const override { return LinearSolver::sparse; }

  void linearise(int lanes, const double* t, const double* y, const double* context) override {
    entries_.evaluate(lanes, t, y, context);
    if (lanes > std::ssize(lanes_)) lanes_.resize(lanes);
  }

  void factor(int lane, double gamma) override {
    Factors& factors = lanes_[lane];
    factors.current = nullptr;
    factors.searched = nullptr;
    if (!factors.fixed) {
      form(lane, 0);
      factors.fixed = factor_afresh(fixed_);
    }
    form(lane, gamma);
    if (refactor(factors.fixed.get())) {
      factors.current = factors.fixed.get();
    } else {
      factors.searched = factor_afresh(searching_);
      factors.current = factors.searched.get();
    }
  }

  void solve(int lane, Sides x, bool transposed, double /*accuracy*/) override {
    klu_numeric* const numeric = lanes_[lane].current;
    const int n = pattern().rows;
    for_each_column(x, work_, [&](double* column) {
      if (numeric == nullptr ||
          (transposed ? klu_tsolve : klu_solve)(symbolic(), numeric, n, 1, column, &fixed_) == 0)
        std::fill_n(column, n, NAN);
    });
  }

 private:
  /// How much larger than in M a column's entries may be in U. Rounding errors grow as much.
  static constexpr double largest_growth = 1e3;

  struct Factors {
    Numeric fixed, searched;
    klu_numeric* current = nullptr;  ///< Null if M is singular.
  };

  const Pattern& pattern() const { return entries_.pattern(); }
  klu_symbolic* symbolic() const { return static_cast<klu_symbolic*>(ordering_.symbolic.get()); }

  void form(int lane, double gamma) {
    const double* jacobian = entries_.of(lane);
    for (std::size_t i = 0; i < m_.size(); ++i) m_[i] = -gamma * jacobian[i];
    for (const int i : diagonal_) m_[i] += 1;
  }

  Numeric factor_afresh(klu_common& common) {
    Numeric numeric(klu_factor(starts(pattern()), indices(pattern()), m_.data(), symbolic(), &common));
    check(common);
    return numeric;
  }

  bool refactor(klu_numeric* numeric) {
    return klu_refactor(starts(pattern()), indices(pattern()), m_.data(), symbolic(), numeric, &fixed_) !=
               0 &&
           klu_rgrowth(starts(pattern()), indices(pattern()), m_.data(), symbolic(), numeric, &fixed_) != 0 &&
           fixed_.rgrowth * largest_growth >= 1;
  }

  JacobianEntries entries_;
  Ordering ordering_;
  klu_common fixed_ = defaults(), searching_ = defaults();
  std::vector<int> diagonal_;
  std::vector<double> m_, work_;
  std::vector<Factors> lanes_;
};

}  // namespace

Ordering::Ordering(const Pattern& pattern) {
  klu_common common = defaults();
  klu_symbolic* const analysis = klu_analyze(pattern.rows, starts(pattern), indices(pattern), &common);
  check(common);
  symbolic = std::shared_ptr<klu_symbolic>(analysis, Release());
  flops = analysis->est_flops;
  entries = analysis->lnz + analysis->unz + analysis->nzoff;
}

std::unique_ptr<NewtonMatrix> sparse_matrix(const System& system, Workspace& workspace, Structure structure,
                                            Ordering ordering) {
  return std::make_unique<SparseNewtonMatrix>(system, workspace, std::move(structure), std::move(ordering));
}

}  // namespace costate::detail
