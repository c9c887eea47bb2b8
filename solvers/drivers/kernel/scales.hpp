// The automatic tolerance of scales.hpp, for one member of an ensemble. Each row has a scale of its own.
// Freestanding.
#pragma once

#include "solvers/control/scales.hpp"
#include "solvers/drivers/kernel/member.hpp"

namespace costate::detail::ensemble {

template <class M>
struct Scales {
  using T = typename M::T;

  COSTATE_PORTABLE void plan(const T* y) {
    T smallest = 0;
    COSTATE_EACH(i, M::scales) smallest = least_positive(smallest, ::fabs(y[i]));
    COSTATE_EACH(i, M::scales) rows[i].plan(static_cast<Depth>(M::depth(i)), M::in_loop(i), smallest);
  }

  COSTATE_PORTABLE void start(const T* y) {
    COSTATE_EACH(i, M::scales) rows[i].start(::fabs(y[i]));
    watch = {};
  }

  /// `factors` are those of a Tolerance.
  COSTATE_PORTABLE void follow(const T* y0, const T* y1, const T* slope, const T* factors,
                               const StepTimes& times, T rtol) {
    COSTATE_EACH(i, M::scales) {
      T tangent = 0;
      if (rows[i].unborn()) {
        COSTATE_EACH(j, M::width / M::rows - 1)
        tangent = ::fmax(tangent, ::fabs(y1[(j + 1) * M::rows + i]) / factors[j + 1]);
      }
      const T growth =
          M::implicit && rows[i].is_sunk() ? static_cast<T>(times.end - times.start) * slope[i] / y1[i] : 0;
      rows[i].follow({::fabs(y0[i]), ::fabs(y1[i]), changes_sign(y0[i], y1[i]), growth, tangent}, times,
                     rtol);
    }
  }

  /// After each trial, when the next one is to be no longer than `size`.
  COSTATE_PORTABLE void allow_for_rounding(const Member<M>& member, const Step<M, M::width>& step,
                                           double size, bool rejected) {
    if (!watch.is_due(rejected) && !M::fixed) return;
    T rounding[M::scales + 1];
    M::template rounding<true>(static_cast<T>(step.t), step.y0, member.own, member.p, nullptr, rounding);
    const double h = ::fmin(::fabs(step.t_next - step.t), size);
    const bool damps = M::implicit && !M::fixed && may_damp(h, step.t);
    bool matters = false;
    COSTATE_EACH(i, M::scales) {
      matters |= rows[i].allow_for_rounding(rounding[i], static_cast<T>(h), ::fabs(step.y0[i]),
                                            static_cast<T>(member.task.rtol), damps);
    }
    watch.found(matters);
  }

  COSTATE_PORTABLE bool revise() {
    bool again = false;
    COSTATE_EACH(i, M::scales) again |= rows[i].revise();
    return again;
  }

  Scale<T> rows[M::scales + 1];
  RoundingWatch watch;
};

}  // namespace costate::detail::ensemble
