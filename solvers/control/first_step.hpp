// The size of a solve's first step, after Hairer, Norsett and Wanner, Solving Ordinary Differential Equations
// I, section II.4. A short Euler step shows how fast the slope changes, and the size follows from that and
// the method's order. Freestanding; solvers/equations.hpp describes members and groups.
#pragma once

#include "solvers/control/step_control.hpp"

namespace costate::detail {

/// The largest of `entry(i)` over the tolerance at the member's state, among the rows that are no probe.
template <class Member, class Entry>
COSTATE_PORTABLE auto norm_at_start(const Member& m, const Entry& entry) {
  using T = typename Member::T;
  typename Member::Rough largest = 0;
  COSTATE_EACH(i, m.model.probes ? m.model.rows : m.model.width) {
    const T tolerance = m.atol[i] + static_cast<T>(m.settings.rtol) * ::fabs(m.y[i]);
    largest = worse(largest, static_cast<decltype(largest)>(rough_quotient<T>(::fabs(entry(i)), tolerance)));
  }
  return largest;
}

template <class Member>
COSTATE_PORTABLE auto norm_of_state(const Member& m) {
  return norm_at_start(m, [&](int i) { return m.y[i]; });
}

template <class Member>
COSTATE_PORTABLE auto norm_of_slope(const Member& m) {
  return norm_at_start(m, [&](int i) { return m.slope[i]; });
}

/// Puts the end of an Euler step of that size into `y_next` and `stage_time`.
template <class Member>
COSTATE_PORTABLE void take_euler_step(Member& m, double size) {
  const double h = ::copysign(size, m.control.stop - m.t);
  COSTATE_EACH(i, m.model.width) m.y_next[i] = m.y[i] + static_cast<typename Member::T>(h) * m.slope[i];
  m.stage_time = m.inside(m.t + h);
}

/// Once the slope there is in `work`: how much it has changed.
template <class Member>
COSTATE_PORTABLE auto change_of_slope(const Member& m) {
  return norm_at_start(m, [&](int i) { return m.work[i] - m.slope[i]; });
}

/// The Euler step changes the state by about a hundredth.
template <class Member, class Rough>
COSTATE_PORTABLE Rough euler_step_size(const Member& m, Rough slope) {
  const Rough state = norm_of_state(m), span = static_cast<Rough>(m.control.span()),
              room = static_cast<Rough>(::fabs(m.control.stop - m.t));
  const Rough size =
      state > Rough(1e-5) && slope > Rough(1e-5) ? Rough(0.01) * state / slope : Rough(1e-6) * span;
  return size > 0 && size < room ? size : room;
}

/// Gives a size to each member that has none. The group's `evaluate_trial()` puts the slope at `stage_time`
/// and `y_next` into `work`.
template <class Group>
COSTATE_PORTABLE void choose_first_steps(Group& group, int order) {
  group.each([&](auto& m) { take_euler_step(m, euler_step_size(m, norm_of_slope(m))); });
  group.evaluate_trial();
  group.each([&](auto& m) {
    if (m.control.size != 0) return;
    ++m.control.outcome.stats.rhs_evals;
    const auto speed = norm_of_slope(m);
    const double euler = euler_step_size(m, speed), rate = worse<double>(speed, change_of_slope(m) / euler);
    double size = euler;
    if (is_finite(rate)) {
      const auto bounded = static_cast<float>(::fmin(100 * worse(rate, 1e-15), 1e37));
      size = ::fmin(100 * euler,
                    static_cast<double>(rough_exp2(-rough_log2(bounded) / static_cast<float>(order + 1))));
    }
    m.control.size = ::fmax(size, 16 * m.control.least_step(m.t));
  });
}

}  // namespace costate::detail
