// Keeps a step from passing over a feature of the right-hand side, such as a narrow pulse. Freestanding.
//
// An error estimate sees only the stages. feature_equations.hpp gives two functions that see the whole step.
// They take its start, middle and end. The first is cheap: it counts the operations that vary too much in
// between for a few samples to represent them. Only if there are any is the second asked: it bounds what
// those operations can add to each rate, which times the step's length must be within the tolerance.
//
// A step that fails is taken again, as long as the longest beginning of it that passes. So the steps come up
// to the foot of a pulse, and from there on the error estimate sees it.
#pragma once

#include "solvers/methods/runge_kutta.hpp"
#include "src/system/conventions.hpp"

namespace costate::detail {

/// `state_at(fraction, row)` is the step's interpolant, and `share` how much of the step is looked at.
template <class T, class Path>
COSTATE_PORTABLE void write_feature_inputs(double t, double h, T share, int live, const Path& state_at,
                                           T* inputs) {
  COSTATE_EACH(point, 2) {
    const T fraction = point == 0 ? share / 2 : share;
    inputs[point] = static_cast<T>(t + fraction * h);
    COSTATE_EACH(i, live) inputs[2 + point * live + i] = state_at(fraction, i);
  }
}

/// Whether a hidden change of a state that goes from y0 to y1 exceeds its tolerance. An automatic one says
/// nothing yet about a state that is still zero.
template <class T>
COSTATE_PORTABLE bool is_worth_a_step(T change, T y0, T y1, T atol, T rtol, bool is_automatic) {
  const T size = worse(::fabs(y0), ::fabs(y1));
  return change > (is_automatic && size == 0 ? 0 : atol + rtol * size);
}

/// No feature is looked for in a step that is shorter than this.
template <class T>
COSTATE_PORTABLE double shortest_feature(double t, double span) {
  return worse(1e-15 * span, (sizeof(T) == 4 ? 0x1p-19 : 0x1p-46) * ::fabs(t));
}

/// The share of a step that can be taken: 1, or at most 0.9. `hides(share)` says whether that much of it may
/// hold a feature, and `least` is the share of `shortest_feature`.
template <class T, class Hides>
COSTATE_PORTABLE T share_without_features(const Hides& hides, T least) {
  constexpr int refinements = 7;
  if (!(least < T(0.5))) return 1;
  T passes = 0, fails = 1, share = 1;
  COSTATE_KEEP_ROLLED
  for (int refined = 0; refined <= refinements && share > least;) {
    (hides(share) ? fails : passes) = share;
    if (passes == 1) return 1;
    refined += passes > 0 ? 1 : 0;
    share = passes > 0 ? (passes + fails) / 2 : fails / 4;
  }
  return passes > T(0.9) ? T(0.9) : worse(passes, least);
}

}  // namespace costate::detail
