#include "src/backend/implicit/factorisation.hpp"

#include <algorithm>

#include "src/linear/dense_lu.hpp"

namespace costate::detail {

Factorisation::Factorisation(const Pattern& pattern)
    : pattern_(pattern), entries_(pattern.indices.size()), work_(pattern.rows), pivots_(pattern.rows) {
  constexpr std::size_t most_always_dense = 16;
  const std::size_t rows = pattern.rows;
  if (rows > most_always_dense && 4 * entries_.size() < rows * rows) {
    sparse_.emplace(Ordering(pattern));
  } else {
    dense_.resize(rows * rows);
  }
}

void Factorisation::factor(Side entries) {
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    is_ready_ = is_ready_ && entries_[i] == entries[i];
    entries_[i] = entries[i];
  }
  if (is_ready_) return;
  if (sparse_) {
    sparse_->factor(0, entries_);
  } else {
    std::ranges::fill(dense_, 0);
    const double* entry = entries_.data();
    for (int column = 0; column < pattern_.rows; ++column) {
      for (const int row : pattern_.column(column)) dense_[row * work_.size() + column] = *entry++;
    }
    Versions<lu_factor<0, double>>::best()(pattern_.rows, dense_.data(), pivots_.data());
  }
  is_ready_ = true;
}

void Factorisation::solve(Sides x, bool transposed) {
  if (sparse_) return sparse_->solve(0, x, transposed);
  for_each_side(x, work_, [&](double* side) {
    Versions<lu_solve<0, double>>::best()(pattern_.rows, dense_.data(), pivots_.data(), transposed, side);
  });
}

void Factorisation::run(std::size_t size, std::size_t lanes, bool transposed, double* entries,
                        const double* b, double* x) {
  std::copy_n(b, size * lanes, x);
  sides_.resize(size / work_.size());
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    if (Side{x + lane, lanes}.is_zero(size)) continue;
    for (std::size_t j = 0; j < sides_.size(); ++j) sides_[j] = {x + j * lanes + lane, sides_.size() * lanes};
    factor({entries + lane, lanes});
    solve(sides_, transposed);
  }
}

}  // namespace costate::detail
