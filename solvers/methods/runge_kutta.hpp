// One Runge-Kutta step, its error, its interpolant and its reverse. Freestanding: no library, allocation,
// exceptions or virtual calls, so that the host's driver and GPU kernels share them.
//
// They work on n entries of type T through anything that can be indexed: y[i], k[stage][i], and the step
// size h[i]. A kernel passes one member's registers; the host passes all entries of all lanes as one array.
// An entry may also be an expression, which records the step as a graph; see step_graph.hpp.
//
// The interpolant, at s = (t - t0) / h, is
//
//   y0 + s (p[0] + (1 - s) (p[1] + s (p[2] + (1 - s) (p[3] + ...)))).
//
// For a Runge-Kutta method its first three terms are the cubic through both ends and their slopes.
#pragma once

#include "solvers/control/controller.hpp"
#include "solvers/methods/tableau.hpp"

#define COSTATE_EACH(i, n) COSTATE_UNROLL for (int i = 0; i < (n); ++i)

namespace costate::detail {

/// One number for every entry.
template <class T>
struct Uniform {
  T value;
  COSTATE_PORTABLE T operator[](int /*entry*/) const { return value; }
};

template <class Vector>
COSTATE_PORTABLE bool all_finite(const Vector& x, int n) {
  decltype(+x[0]) poison = 0;
  COSTATE_EACH(i, n) poison += keep_nan(x[i]);
  return poison == 0;
}

/// out = sum over j < count of weights[j] k[j]
template <class T, class Stages, class Out>
COSTATE_PORTABLE void weigh(const double* weights, int count, int n, const Stages& k, Out&& out) {
  COSTATE_EACH(i, n) out[i] = static_cast<T>(weights[0]) * k[0][i];
  COSTATE_STAGES
  for (int j = 1; j < count; ++j) {
    const auto weight = static_cast<T>(weights[j]);
    if (weight != 0) COSTATE_EACH(i, n) out[i] += weight * k[j][i];
  }
}

/// The transpose of `weigh`: k_bar[j] += h weights[j] bar
template <class T, class Step, class Vector, class Stages>
COSTATE_PORTABLE void unweigh(const double* weights, int count, int n, const Step& h, const Vector& bar,
                              Stages&& k_bar) {
  COSTATE_STAGES
  for (int j = 0; j < count; ++j) {
    const auto weight = static_cast<T>(weights[j]);
    if (weight != 0) COSTATE_EACH(i, n) k_bar[j][i] += weight * (h[i] * bar[i]);
  }
}

/// The state at which stage s is evaluated. For s = last it is the step's result. An implicit method still
/// has to add the stage's own slope.
template <class T, class Step, class Vector, class Stages, class Out>
COSTATE_PORTABLE void stage_state(const Tableau& method, int s, int n, const Step& h, const Vector& y,
                                  const Stages& k, Out&& out) {
  weigh<T>(method.a[s], s, n, k, out);
  COSTATE_EACH(i, n) out[i] = y[i] + h[i] * out[i];
}

/// The reverse of `stage_state`, given the cotangent `bar` of its result.
template <class T, class Step, class Vector, class Out, class Stages>
COSTATE_PORTABLE void reverse_stage_state(const Tableau& method, int s, int n, const Step& h,
                                          const Vector& bar, Out&& y_bar, Stages&& k_bar) {
  COSTATE_EACH(i, n) y_bar[i] += bar[i];
  unweigh<T>(method.a[s], s, n, h, bar, k_bar);
}

/// The cotangent of an implicit stage's base, in one of the model's states. It equals what has been `pulled`,
/// without a stiff Jacobian's rounding. Only the pullback knows of NaN.
template <class T>
COSTATE_PORTABLE T base_cotangent(T pulled, T w, T k_bar, T gamma) {
  return keep_nan(pulled) + (w - k_bar) / gamma;
}

/// A fast state that rests exactly does not keep the steps stable, so its costate grows without bound. All
/// that it multiplies is zero, or the probe would have moved. So it is only kept from overflowing, by this
/// limit.
template <class T>
constexpr T resting_costate = sizeof(T) == 4 ? T(1e8) : static_cast<T>(1e120);

template <class T>
COSTATE_PORTABLE T tamed(T costate) {
  constexpr T most = resting_costate<T>;
  return costate > most ? most : costate < -most ? -most : costate;
}

/// An expression stays as it is.
template <class Rough, class Entry>
COSTATE_PORTABLE auto narrowed(Entry x) {
  if constexpr (sizeof x > sizeof(double)) {
    return x;
  } else {
    return static_cast<Rough>(x);
  }
}

/// Each entry's error over its tolerance. It is NaN or infinite if the step's result or its slope is.
/// The ratio needs few digits, so it may be worked out in a type Rough of less precision.
template <class T, class Rough = T, class Step, class Vector, class Stages, class Relative, class Tolerance,
          class Out>
COSTATE_PORTABLE void step_errors(const Tableau& method, int n, const Step& h, const Vector& y0,
                                  const Vector& y1, const Stages& k, const Relative& rtol,
                                  const Tolerance& atol, Out&& out, Out&& scratch) {
  using elementary::abs;
  using Entry = decltype(-y0[0]);
  const bool tempered = method.coarse_error[0] != 0;
  weigh<T>(method.error, method.last + 1, n, k, out);
  if (tempered) weigh<T>(method.coarse_error, method.last + 1, n, k, scratch);
  if (method.diagonal != 0) {
    weigh<T>(method.dense_error, method.last + 1, n, k, scratch);
    COSTATE_EACH(i, n) out[i] = worse(abs(out[i]), abs(scratch[i]));
  }
  COSTATE_EACH(i, n) {
    const Entry size0 = abs(y0[i]), size1 = abs(y1[i]), tolerance = atol[i] + rtol * larger(size0, size1);
    const Entry poison = keep_nan<Entry>(size1 + abs(k[method.last][i]));
    auto error = narrowed<Rough>(abs(rough_quotient(h[i] * out[i] + poison, tolerance)));
    if (tempered) {
      const auto coarse = narrowed<Rough>(rough_quotient(h[i] * scratch[i], tolerance));
      error *= error * rough_inverse_root(error * error + Rough(0.01) * coarse * coarse + Rough(1e-30));
    }
    out[i] = error;
  }
}

template <class T, class Step, class Vector, class Stages, class Terms>
COSTATE_PORTABLE void interpolant_terms(const Tableau& method, int n, const Step& h, const Vector& y0,
                                        const Vector& y1, const Stages& k, Terms&& p) {
  COSTATE_EACH(i, n) p[0][i] = y1[i] - y0[i];
  const bool has_own_slopes = method.start_slope[1] != 0;
  if (has_own_slopes) {
    weigh<T>(method.start_slope, method.stages, n, k, p[1]);
    weigh<T>(method.end_slope, method.stages, n, k, p[2]);
  }
  const auto *start = has_own_slopes ? &p[1][0] : &k[0][0],
             *end = has_own_slopes ? &p[2][0] : &k[method.last][0];
  COSTATE_EACH(i, n) p[1][i] = h[i] * start[i] - p[0][i];
  COSTATE_EACH(i, n) p[2][i] = p[0][i] - h[i] * end[i] - p[1][i];
  COSTATE_EACH(m, method.terms - 3) {
    weigh<T>(method.dense[m], method.stages, n, k, p[m + 3]);
    COSTATE_EACH(i, n) p[m + 3][i] *= h[i];
  }
}

/// The reverse of `interpolant_terms`. It uses up p_bar.
template <class T, class Step, class Terms, class Out, class Stages>
COSTATE_PORTABLE void reverse_interpolant_terms(const Tableau& method, int n, const Step& h, Terms&& p_bar,
                                                Out&& y0_bar, Out&& y1_bar, Stages&& k_bar) {
  COSTATE_EACH(m, method.terms - 3) unweigh<T>(method.dense[m], method.stages, n, h, p_bar[m + 3], k_bar);
  COSTATE_EACH(i, n) p_bar[1][i] -= p_bar[2][i];
  COSTATE_EACH(i, n) p_bar[0][i] += p_bar[2][i] - p_bar[1][i];
  if (method.start_slope[1] != 0) {
    COSTATE_EACH(i, n) p_bar[2][i] = -p_bar[2][i];
    unweigh<T>(method.start_slope, method.stages, n, h, p_bar[1], k_bar);
    unweigh<T>(method.end_slope, method.stages, n, h, p_bar[2], k_bar);
  } else {
    COSTATE_EACH(i, n) k_bar[method.last][i] -= h[i] * p_bar[2][i];
    COSTATE_EACH(i, n) k_bar[0][i] += h[i] * p_bar[1][i];
  }
  COSTATE_EACH(i, n) y1_bar[i] += p_bar[0][i];
  COSTATE_EACH(i, n) y0_bar[i] -= p_bar[0][i];
}

/// What multiplies each term of the interpolant at the fraction s of a step.
template <class T, int Count>
struct Basis {
  T factor[Count];

  COSTATE_PORTABLE explicit Basis(T s) : factor{s} {
    COSTATE_EACH(m, Count - 1) factor[m + 1] = factor[m] * (m % 2 == 0 ? 1 - s : s);
  }

  /// Entry i of the interpolant.
  template <class Terms>
  COSTATE_PORTABLE T value(T y0, const Terms& p, int i) const {
    T sum = factor[0] * p[0][i];
    COSTATE_EACH(m, Count - 1) sum += factor[m + 1] * p[m + 1][i];
    return y0 + sum;
  }

  /// The reverse of `value`, given its cotangent.
  template <class Terms>
  COSTATE_PORTABLE void reverse(T bar, T& y0_bar, Terms&& p_bar, int i) const {
    y0_bar += bar;
    COSTATE_EACH(m, Count) p_bar[m][i] += factor[m] * bar;
  }
};

/// The same for any count of terms.
template <class T>
struct NestedBasis {
  int count;
  T s;

  COSTATE_PORTABLE T after(int term) const { return term % 2 == 0 ? 1 - s : s; }

  template <class Terms>
  COSTATE_PORTABLE T value(T y0, const Terms& p, int i) const {
    T sum = 0;
    COSTATE_UNROLL
    for (int m = count - 1; m >= 0; --m) sum = p[m][i] + after(m) * sum;
    return y0 + s * sum;
  }

  /// The derivative of `value` by s.
  template <class Terms>
  COSTATE_PORTABLE T slope(const Terms& p, int i) const {
    T sum = 0, change = 0;
    COSTATE_UNROLL
    for (int m = count - 1; m >= 0; --m) {
      change = (m % 2 == 0 ? -sum : sum) + after(m) * change;
      sum = p[m][i] + after(m) * sum;
    }
    return sum + s * change;
  }

  template <class Terms>
  COSTATE_PORTABLE void reverse(T bar, T& y0_bar, Terms&& p_bar, int i) const {
    y0_bar += bar;
    bar *= s;
    for (int m = 0; m < count; ++m) {
      p_bar[m][i] += bar;
      bar *= after(m);
    }
  }
};

/// Calls `body` with the basis of an interpolant whose count of terms is known only at run time.
template <class T, class Body>
COSTATE_PORTABLE void with_basis(int terms, T s, Body body) {
  if (terms == 4) {
    body(Basis<T, 4>(s));
  } else if (terms == Tableau::most_terms) {
    body(Basis<T, Tableau::most_terms>(s));
  } else {
    body(NestedBasis<T>{terms, s});
  }
}

}  // namespace costate::detail
