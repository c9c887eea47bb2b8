#include "src/linear/sparse_factors.hpp"

#include <klu.h>

#include <algorithm>
#include <cmath>
#include <new>

#include "src/base/fail.hpp"
#include "src/linear/supernodal_lu.hpp"

namespace costate::detail {
namespace {

/// Dense blocks gain from this many operations for each entry of the factors. They may then take several
/// times KLU's operations, as they do where the pattern is not symmetric.
constexpr double least_flops_per_entry = 12, most_extra_flops = 8;
/// How much larger than in the matrix a column's entries may be in U. Rounding errors grow as much.
constexpr double largest_growth = 1e3;
/// The share by which the matrix's entries may have to change for a solution in blocks to be exact.
constexpr double largest_backward_error = 1e-10;

klu_common settings(bool searches = false) {
  klu_common common;
  klu_defaults(&common);
  if (searches) common.tol = 0.1;
  if (!searches) common.scale = -1;  // Scaling only guides the choice of pivots.
  return common;
}

/// KLU reads these, but does not declare them const.
int* starts(const Pattern& pattern) { return const_cast<int*>(pattern.starts.data()); }
int* indices(const Pattern& pattern) { return const_cast<int*>(pattern.indices.data()); }
double* values(std::span<const double> entries) { return const_cast<double*>(entries.data()); }
klu_symbolic* symbolic(const Ordering& ordering) {
  return static_cast<klu_symbolic*>(ordering.symbolic.get());
}

void check(const klu_common& common) {
  if (common.status == KLU_OUT_OF_MEMORY) throw std::bad_alloc();
  if (common.status < 0)
    fail("KLU failed with status {}; for a matrix too large for it, use LinearSolver::gmres", common.status);
}

struct Release {
  void operator()(klu_symbolic* analysis) const {
    klu_common common = settings();
    klu_free_symbolic(&analysis, &common);
  }
  void operator()(klu_numeric* numeric) const {
    klu_common common = settings();
    klu_free_numeric(&numeric, &common);
  }
};

using Numeric = std::unique_ptr<klu_numeric, Release>;

Numeric factor_afresh(const Ordering& ordering, std::span<const double> entries, bool searches) {
  klu_common common = settings(searches);
  Numeric numeric(klu_factor(starts(ordering.pattern), indices(ordering.pattern), values(entries),
                             symbolic(ordering), &common));
  check(common);
  return numeric;
}

std::unique_ptr<klu_symbolic, Release> analyse(const Pattern& pattern, bool finds_triangular_blocks) {
  klu_common common = settings();
  common.btf = finds_triangular_blocks ? 1 : 0;
  std::unique_ptr<klu_symbolic, Release> analysis(
      klu_analyze(pattern.rows, starts(pattern), indices(pattern), &common));
  check(common);
  return analysis;
}

std::vector<double> identity(const Pattern& pattern) {
  std::vector<double> entries;
  for (int column = 0; column < pattern.rows; ++column) {
    for (const int row : pattern.column(column)) entries.push_back(row == column ? 1 : 0);
  }
  return entries;
}

}  // namespace

Ordering::Ordering(Pattern pattern) : pattern(std::move(pattern)), symbolic(analyse(this->pattern, true)) {
  const klu_symbolic& analysis = *detail::symbolic(*this);
  flops = analysis.est_flops;
  entries = analysis.lnz + analysis.unz + analysis.nzoff;
}

struct SparseFactors::Factors {
  AlignedDoubles blocks;
  Numeric on_diagonal, searched;
  bool is_in_blocks = false;
  klu_numeric* current = nullptr;  ///< Otherwise. Null if the matrix is singular.
};

SparseFactors::SparseFactors(Ordering ordering)
    : ordering_(std::move(ordering)), work_(ordering_.pattern.rows) {
  if (ordering_.flops < least_flops_per_entry * ordering_.entries) return;
  const Pattern& pattern = ordering_.pattern;
  supernodes_.emplace(pattern, std::span(analyse(pattern, false)->Q, pattern.rows));
  if (supernodes_->flops > most_extra_flops * ordering_.flops) supernodes_.reset();
}

SparseFactors::~SparseFactors() = default;

void SparseFactors::factor(int matrix, std::span<const double> entries) {
  if (matrix >= std::ssize(matrices_)) matrices_.resize(matrix + 1);
  Factors& factors = matrices_[matrix];
  factors.current = nullptr;
  factors.searched = nullptr;
  if (supernodes_ ? factor_in_blocks(factors, entries) : factor_on_diagonal(factors, entries)) return;
  factors.searched = factor_afresh(ordering_, entries, true);
  factors.current = factors.searched.get();
}

bool SparseFactors::factor_on_diagonal(Factors& factors, std::span<const double> entries) {
  const Pattern& pattern = ordering_.pattern;
  if (!factors.on_diagonal) factors.on_diagonal = factor_afresh(ordering_, identity(pattern), false);
  klu_common common = settings();
  const auto call = [&](auto function) {
    return function(starts(pattern), indices(pattern), values(entries), symbolic(ordering_),
                    factors.on_diagonal.get(), &common) != 0;
  };
  if (!call(klu_refactor) || !call(klu_rgrowth) || !(common.rgrowth * largest_growth >= 1)) return false;
  factors.current = factors.on_diagonal.get();
  return true;
}

// The test solves for one right-hand side, and weighs each row's residual against the terms of that row. So
// it does not depend on the units of the rows.
bool SparseFactors::factor_in_blocks(Factors& factors, std::span<const double> entries) {
  factors.is_in_blocks = false;
  supernodal_factor(*supernodes_, entries, factors.blocks, scratch_);
  const Pattern& pattern = ordering_.pattern;
  std::vector<double> residual(work_.size()), terms(work_.size());
  for (std::size_t i = 0; i < entries.size(); ++i) residual[pattern.indices[i]] += std::abs(entries[i]);
  work_ = residual;
  const Side solution{work_.data()};
  solve_in_blocks(factors, {&solution, 1}, false);
  const double* entry = entries.data();
  for (int column = 0; column < pattern.rows; ++column) {
    for (const int row : pattern.column(column)) {
      const double term = *entry++ * work_[column];
      residual[row] -= term;
      terms[row] += std::abs(term);
    }
  }
  factors.is_in_blocks = std::ranges::equal(residual, terms, [](double left, double size) {
    return std::abs(left) <= largest_backward_error * size && std::isfinite(size);
  });
  return factors.is_in_blocks;
}

void SparseFactors::solve_in_blocks(const Factors& factors, Sides sides, bool transposed) {
  const std::size_t rows = work_.size();
  for (std::size_t first = 0; first < sides.size(); first += sides_together) {
    const Sides group = sides.subspan(first, std::min<std::size_t>(sides_together, sides.size() - first));
    packed_.assign(rows * sides_together, 0);
    for (std::size_t i = 0; i < group.size(); ++i) {
      for (std::size_t row = 0; row < rows; ++row) packed_[row * sides_together + i] = group[i][row];
    }
    supernodal_solve(*supernodes_, factors.blocks.data(), transposed, packed_.data());
    for (std::size_t i = 0; i < group.size(); ++i) {
      for (std::size_t row = 0; row < rows; ++row) group[i][row] = packed_[row * sides_together + i];
    }
  }
}

void SparseFactors::solve(int matrix, Sides sides, bool transposed) {
  const Factors& factors = matrices_[matrix];
  if (factors.is_in_blocks) return solve_in_blocks(factors, sides, transposed);
  const int rows = ordering_.pattern.rows;
  klu_common common = settings();
  for_each_side(sides, work_, [&](double* x) {
    if (factors.current == nullptr ||
        (transposed ? klu_tsolve : klu_solve)(symbolic(ordering_), factors.current, rows, 1, x, &common) == 0)
      std::fill_n(x, rows, NAN);
  });
}

}  // namespace costate::detail
