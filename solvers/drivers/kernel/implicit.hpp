// The implicit stages of one member of an ensemble. Freestanding; the equations are in implicit_stepper.cpp.
#pragma once

#include "solvers/control/stiffness.hpp"
#include "solvers/drivers/kernel/member.hpp"
#include "solvers/linear/dense_lu.hpp"

namespace costate::detail::ensemble {

/// I - gamma J, factored. It is stored column by column.
template <class M>
class NewtonMatrix {
 public:
  using T = typename M::T;

  COSTATE_LARGE NewtonMatrix(const Member<M>& member, T t, const T* y, T gamma) {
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
    COSTATE_EACH(i, n) entries_[i * n + i] += 1;
    lu_factor<n>(n, entries_, pivots_);
  }

  COSTATE_LARGE void solve(bool transposed, T* x) const { lu_solve<n>(n, entries_, pivots_, !transposed, x); }

 private:
  static constexpr int n = M::states;

  T entries_[n * n];
  int pivots_[n];
};

/// Fills a step's stages and result. `probe_weight` multiplies the corrections of a probe.
template <class M>
COSTATE_PORTABLE Status solve_stages(const Member<M>& member, Step<M, M::width>& step,
                                     const Tolerance<M>& atol, float probe_weight, unsigned& evaluations) {
  using T = typename M::T;
  const T gamma = static_cast<T>(M::method().diagonal) * step.h.value,
          rtol = static_cast<T>(member.task.rtol);
  const NewtonMatrix<M> matrix(member, stage_time<M>(step.t, step.t_next, 0), step.y0, gamma);
  Convergence convergence;
  COSTATE_KEEP_ROLLED
  for (int s = 1; s <= M::last; ++s) {
    const T time = stage_time<M>(step.t, step.t_next, M::method().c[s]);
    T base[M::width], k[M::width], correction[M::width];
    stage_state<T>(M::method(), s, M::width, step.h, step.y0, step.k, base);
    weigh<T>(M::method().guess[s], s, M::width, step.k, k);
    COSTATE_EACH(i, M::width) step.y1[i] = base[i] + gamma * k[i];
    for (int round = 0;; ++round) {
      M::rhs(time, step.y1, member.own, member.p, nullptr, correction);
      ++evaluations;
      COSTATE_EACH(i, M::width) correction[i] -= k[i];
      COSTATE_EACH(part, M::width / M::rows) matrix.solve(false, correction + part * M::rows);
      float of_states = 0, change = 0, probe = 0;
      COSTATE_EACH(i, M::width) {
        k[i] += correction[i];
        step.y1[i] = base[i] + gamma * k[i];
        const T size = worse(::fabs(step.y0[i]), ::fabs(step.y1[i]));
        float& worst = i < M::states ? of_states : M::probes && i >= M::rows ? probe : change;
        worst = worse(worst,
                      static_cast<float>(rough_quotient(::fabs(gamma * correction[i]),
                                                        iteration_tolerance(atol[i] + rtol * size, size))));
      }
      change = worse(change, of_states);
      if (M::probes && is_finite(probe)) change = worse(change, probe_weight * probe);
      const Convergence::Verdict verdict = convergence.judge(change, of_states, round, M::fixed);
      if (verdict == Convergence::diverged)
        return is_finite(change) ? Status::no_convergence : Status::not_finite;
      if (verdict == Convergence::converged) break;
    }
    COSTATE_EACH(i, M::width) step.k[s][i] = k[i];
  }
  return Status::ok;
}

}  // namespace costate::detail::ensemble
