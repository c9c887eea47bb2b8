// The matrix of Newton's iteration for the member of a GPU thread. Freestanding.
#pragma once

#include "solvers/drivers/kernel/member.hpp"
#include "src/linear/dense_lu.hpp"

namespace costate::detail::ensemble {

/// I - gamma J, factored. It is stored column by column.
template <class M, bool Sparse = (M::sparse_entries > 0)>
class NewtonMatrix {
 public:
  using T = typename M::T;

  COSTATE_LARGE void factor(const Member<M>& member, T t, const T* y, T gamma, bool /*may_refuse*/) {
    if constexpr (M::whole_jacobian) {
      M::jacobian(t, y, member.own, member.p, nullptr, entries_);
    } else {
      COSTATE_KEEP_ROLLED
      for (int column = 0; column < n; ++column) {
        T direction[n];
        COSTATE_EACH(i, n) direction[i] = i == column ? 1 : 0;
        M::template jacobian<true>(t, y, member.own, member.p, direction, entries_ + column * n);
      }
    }
    COSTATE_STAGES
    for (int i = 0; i < n * n; ++i) entries_[i] = -gamma * op::finite(entries_[i]);
    COSTATE_EACH(i, n) entries_[i * n + i] += M::is_algebraic(i) ? 0 : 1;
    lu_factor<n>(n, entries_, pivots_);
  }

  COSTATE_LARGE void solve(bool transposed, T* x) const { lu_solve<n>(n, entries_, pivots_, !transposed, x); }

 private:
  static constexpr int n = M::implicit ? M::states : 1;

  T entries_[n * n];
  int pivots_[n];
};

/// The same with only the entries that can differ from zero. It exchanges no rows, so a pivot may come close
/// to zero, where part of the model grows at a rate of 1 / gamma. A step that can be shortened is then
/// refused: its solutions are not finite.
template <class M>
class NewtonMatrix<M, true> {
 public:
  using T = typename M::T;

  COSTATE_LARGE void factor(const Member<M>& member, T t, const T* y, T gamma, bool may_refuse) {
    T products[M::colours * M::states];
    M::jacobian(t, y, member.own, member.p, nullptr, products);
    if (!M::factor_sparse(gamma, products, T(0.01), entries_) && may_refuse)
      entries_[0] = static_cast<T>(COSTATE_NAN);
  }

  COSTATE_LARGE void solve(bool transposed, T* x) const { M::solve_sparse(entries_, transposed, x); }

 private:
  T entries_[M::sparse_entries];
};

}  // namespace costate::detail::ensemble
