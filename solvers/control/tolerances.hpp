// Keeps the Scales of one member up with its solve. scales.hpp says what they are for. Freestanding;
// solvers/equations.hpp describes a member.
//
// The functions here take the member's `scales`, which has
//
//   count, group(g), at(g)          its ScaleGroups, and the Scale of each;
//   watch()                         its RoundingWatch;
//   is_implicit(m)                  whether its steps damp what is stiff;
//   largest_tangent(m, group)       at `y_next`, for a change of the size that matters;
//   end_rate(m, row)                the right-hand side at `y_next`;
//   rounding(m)                     an array that bounds the rounding error of each row's rate at `y`.
#pragma once

#include "solvers/control/scales.hpp"
#include "solvers/methods/runge_kutta.hpp"

namespace costate::detail {

template <class T, class Vector>
COSTATE_PORTABLE T largest_in(const Vector& values, const ScaleGroup& group) {
  T result = ::fabs(values[group.first]);
  COSTATE_EACH(i, group.count - 1) result = larger<T>(::fabs(values[group.first + 1 + i]), result);
  return result;
}

/// Before a member's first solve, from the state `y`.
template <class T, class Scales, class Vector>
COSTATE_PORTABLE void plan_scales(Scales&& scales, const Vector& y) {
  T smallest = 0;
  COSTATE_EACH(g, scales.count) smallest = least_positive(smallest, largest_in<T>(y, scales.group(g)));
  COSTATE_EACH(g, scales.count) scales.at(g).plan(scales.group(g), smallest);
}

/// Before each solve.
template <class T, class Scales, class Vector>
COSTATE_PORTABLE void start_scales(Scales&& scales, const Vector& y) {
  COSTATE_EACH(g, scales.count) scales.at(g).start(largest_in<T>(y, scales.group(g)));
  scales.watch() = {};
}

template <class Scales, class Member>
COSTATE_PORTABLE void follow_accepted_step(Scales& scales, const Member& m) {
  using T = typename Member::T;
  COSTATE_EACH(g, scales.count) {
    const ScaleGroup group = scales.group(g);
    Scale<T>& scale = scales.at(g);
    const int row = group.first;
    Change<T> change{largest_in<T>(m.y, group), largest_in<T>(m.y_next, group),
                     group.count == 1 && changes_sign<T>(m.y[row], m.y_next[row]), 0, 0};
    if (scale.needs_tangent(change)) change.tangent = scales.largest_tangent(m, group);
    if (scales.is_implicit(m) && scale.is_sunk() && group.count == 1)
      change.growth = static_cast<T>(m.t_end - m.t) * scales.end_rate(m, row) / m.y_next[row];
    scale.follow(change, {m.control.origin, m.t, m.t_end}, static_cast<T>(m.settings.rtol));
  }
}

template <class Scales, class Member>
COSTATE_PORTABLE void allow_for_rounding(Scales& scales, const Member& m) {
  using T = typename Member::T;
  const double taken = ::fabs(m.t_next - m.t), h = m.control.size > 0 ? ::fmin(taken, m.control.size) : taken;
  const bool damps = scales.is_implicit(m) && !m.model.fixed && may_damp(h, m.t);
  const auto rounding = scales.rounding(m);
  // The rounding of an algebraic state is its own, and no step lessens or damps it. Its tangents share its
  // tolerance, and their terms can be far larger than its own.
  const T share_of_algebraic = m.model.width > m.model.rows ? 100 : 1;
  bool matters = false;
  COSTATE_EACH(g, scales.count) {
    const ScaleGroup group = scales.group(g);
    matters |= scales.at(g).allow_for_rounding(
        largest_in<T>(rounding, group), group.is_algebraic ? share_of_algebraic : static_cast<T>(h),
        largest_in<T>(m.y, group), static_cast<T>(m.settings.rtol), damps && !group.is_algebraic);
  }
  scales.watch().found(matters);
}

/// After each trial step. CVODES tells of its `rejections` only with the step that it accepts, so there may
/// be several.
template <class Scales, class Member>
COSTATE_PORTABLE void follow_step(Scales&& scales, const Member& m, int rejections) {
  if (m.accepted) follow_accepted_step(scales, m);
  if (scales.watch().is_due(rejections > 0) || rejections > 1 || m.model.fixed) allow_for_rounding(scales, m);
}

/// After a solve. True if a guess was wrong, so that it must be done again.
template <class Scales>
COSTATE_PORTABLE bool revise_scales(Scales&& scales) {
  bool again = false;
  COSTATE_EACH(g, scales.count) again |= scales.at(g).revise();
  return again;
}

}  // namespace costate::detail
