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

/// What the two functions read, to look at that `share` of a member's step. Unless they `read_states`, the
/// states only scale the features; then a straight line will do, and the step needs no interpolant.
template <class Member, class T>
COSTATE_PORTABLE void write_feature_inputs(const Member& m, T share, int live, bool read_states, T* inputs) {
  COSTATE_EACH(point, 2) {
    const T s = point == 0 ? share / 2 : share;
    const NestedBasis<T> basis{m.term_count, s};
    inputs[point] = static_cast<T>(m.t + s * (m.t_next - m.t));
    COSTATE_EACH(i, live) {
      inputs[2 + point * live + i] =
          read_states ? basis.value(m.y[i], m.terms, i) : m.y[i] + s * (m.y_next[i] - m.y[i]);
    }
  }
}

/// Whether what is `hidden` in the rates of some `rows` may change one by more than its tolerance. An
/// automatic tolerance says nothing yet about a state that is still zero.
template <class Member, class T, class Hidden>
COSTATE_PORTABLE bool is_worth_a_step(const Member& m, T share, const Hidden& hidden, int rows,
                                      bool is_automatic) {
  const T length = share * static_cast<T>(::fabs(m.t_next - m.t));
  bool worth = false;
  COSTATE_EACH(i, rows) {
    const T size = larger<T>(::fabs(m.y[i]), ::fabs(m.y_next[i]));
    worth |= hidden[i] * length >
             (is_automatic && size == 0 ? 0 : m.atol[i] + static_cast<T>(m.settings.rtol) * size);
  }
  return worth;
}

/// No feature is looked for in a step that is shorter than this.
template <class T>
COSTATE_PORTABLE double shortest_feature(double t, double span) {
  return worse(1e-15 * span, (sizeof(T) == 4 ? 0x1p-19 : 0x1p-46) * ::fabs(t));
}

/// The share of a member's step that can be taken: 1, or at most 0.9. `hides(share)` says whether that much
/// of it may hold a feature.
template <class Member, class Hides, class T = typename Member::T>
COSTATE_PORTABLE T share_without_features(const Member& m, const Hides& hides) {
  const auto least = static_cast<T>(shortest_feature<T>(m.t, m.control.span()) / ::fabs(m.t_next - m.t));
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
