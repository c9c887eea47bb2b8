// The discrete adjoint is the exact derivative of the computed solution, with its step sizes held fixed.
// A step is
//
//   Y[s] = y0 + h sum_j a[s][j] k[j],   k[s] = f(Y[s]),   y1 = Y[last],
//
// so from the last stage down, bar = (df/dy)' k_bar[s] is added to y0_bar and h a[s][j] bar to k_bar[j], and
// (df/dp)' k_bar[s] to the gradient. k[0] is the previous step's k[last], so its cotangent can be carried
// there.
//
// An implicit stage has Y = base + h gamma k. Given also Y's own cotangent, which only the last stage has,
//
//   (I - h gamma df/dy)' w = k_bar + h gamma Y_bar,   base_bar = Y_bar + (df/dy)' w,
//
// and w takes the place of k_bar in the gradient.
//
// Freestanding. Like runge_kutta.hpp, this works on the matrices of the host, on the registers of a GPU, and
// on expressions, which records the reverse step as a graph.
#pragma once

#include "solvers/methods/runge_kutta.hpp"

namespace costate::detail {

/// Goes back through stage s. The `step` has arrays `h`, `y1_bar`, `k_bar[s]` and `bar` of `entries` entries,
/// and
///
///   pull(s, cotangent)   bar = (df/dy)' cotangent at that stage, and gradient += (df/dp)' cotangent;
///   spread(s)            which is `reverse_stage_state` on `bar`.
template <class Step>
COSTATE_PORTABLE void reverse_explicit_stage(Step& step, const Tableau& method, int s) {
  step.pull(s, step.k_bar[s]);
  if (s == method.last) COSTATE_EACH(i, step.entries) step.bar[i] += step.y1_bar[i];
  step.spread(s);
}

/// Goes back through an implicit stage. The first `state_entries` are those of the model's states. The step
/// also has
///
///   w                    one more array;
///   pull_integrand(s)    bar = what the integral's entry of w passes to the states; false if there is none;
///   is_algebraic(i)      whether an entry belongs to a constraint, where I has a zero;
///   solve(s)             which multiplies the states' entries of w by the inverse of the transposed matrix.
template <class T, class Step>
COSTATE_PORTABLE void reverse_implicit_stage(Step& step, const Tableau& method, int s) {
  const auto gamma = [&](int i) { return static_cast<T>(method.diagonal) * step.h[i]; };
  const bool is_last = s == method.last;
  COSTATE_EACH(i, step.entries) step.w[i] = step.k_bar[s][i] + (is_last ? gamma(i) * step.y1_bar[i] : 0);
  // The integral's row does not feed back, so its part of w is known, and moves to the right-hand side.
  if (step.pull_integrand(s)) COSTATE_EACH(i, step.state_entries) step.w[i] += gamma(i) * step.bar[i];
  step.solve(s);
  step.pull(s, step.w);
  if (is_last) COSTATE_EACH(i, step.entries) step.bar[i] += step.y1_bar[i];
  COSTATE_EACH(i, step.state_entries) {
    if (step.h[i] != 0)
      step.bar[i] =
          base_cotangent<T>(step.bar[i], step.is_algebraic(i) ? 0 : step.w[i], step.k_bar[s][i], gamma(i));
  }
  step.spread(s);
}

}  // namespace costate::detail
