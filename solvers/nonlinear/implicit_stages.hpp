// An implicit stage solves k = f(base + h gamma k) by Newton's iteration,
//
//   k += M^-1 (f(base + h gamma k) - k),   M = I - h gamma J,
//
// with one J and one factorisation for each member's step. The slope that is kept is k, not f: a stiff f
// would magnify what the iteration has left. In the row of a constraint the equation is 0 = f, so k and I
// drop out there. Freestanding; solvers/equations.hpp describes members and groups.
#pragma once

#include "solvers/control/step_control.hpp"

namespace costate::detail {

/// The largest changes in a round of the iteration, in units of what that is held to.
template <class Rough>
struct Changes {
  Rough of_states, of_others, of_probe;
};

/// Adds some entries of `work` to the stage's slope, and gives their largest change. Fixed steps must end
/// their iterations alike on every device, so an estimate of that will not do for them.
template <class Member, class Slope, class T = typename Member::T, class Rough = typename Member::Rough>
COSTATE_PORTABLE Rough correct_entries(Member& m, Slope k, T gamma, int first, int end) {
  const T rtol = static_cast<T>(m.settings.rtol);
  LargestError<Rough> change;
  LargestRatio<T, Rough> estimate;
  COSTATE_UNROLL
  for (int i = first; i < end; ++i) {
    k[i] += m.work[i];
    m.y_next[i] = m.base[i] + gamma * k[i];
    const T size = larger<T>(::fabs(m.y[i]), ::fabs(m.y_next[i]));
    const T tolerance = iteration_tolerance<T>(m.atol[i] + rtol * size, size);
    if (m.model.fixed) {
      change.add(static_cast<Rough>(rough_quotient<T>(::fabs(gamma * m.work[i]), tolerance)));
    } else {
      estimate.add(gamma * m.work[i], tolerance);
    }
  }
  return m.model.fixed ? change.value() : estimate.value();
}

template <class Member, class T = typename Member::T>
COSTATE_PORTABLE T gamma_of(const Tableau& method, const Member& m) {
  return static_cast<T>(method.diagonal) * static_cast<T>(m.t_next - m.t);
}

/// Puts the state that goes with the guessed slope into `y_next`.
template <class Group, class Member>
COSTATE_PORTABLE void guess_state(Group& group, Member& m, int s) {
  const auto gamma = gamma_of(group.method(), m);
  const auto k = group.stage_slope(m, s);
  COSTATE_EACH(i, m.model.width) m.y_next[i] = m.base[i] + gamma * k[i];
}

/// One round of the iteration. `work` holds f at `y_next`.
template <class Group, class Member>
COSTATE_PORTABLE Changes<typename Member::Rough> correct_stage(Group& group, Member& m, int s) {
  const auto gamma = gamma_of(group.method(), m);
  const auto k = group.stage_slope(m, s);
  COSTATE_EACH(i, m.model.width) m.work[i] -= group.is_algebraic(i) ? 0 : k[i];
  group.solve(m);
  const int first_of_probe = m.model.probes ? m.model.rows : m.model.width;
  return {correct_entries(m, k, gamma, 0, m.model.states),
          correct_entries(m, k, gamma, m.model.states, first_of_probe),
          correct_entries(m, k, gamma, first_of_probe, m.model.width)};
}

template <class Member>
COSTATE_PORTABLE void judge_round(Member& m, Changes<typename Member::Rough> changes, int round) {
  ++m.control.outcome.stats.rhs_evals;
  auto change = worse(changes.of_states, changes.of_others);
  const auto of_probe = probe_iteration_weight * changes.of_probe;
  if (m.model.probes && !m.control.outcome.probe_dropped && is_finite(of_probe))
    change = worse(change, of_probe);

  const Convergence::Verdict verdict = m.trial.convergence.judge(
      static_cast<float>(change), static_cast<float>(changes.of_states), round, m.model.fixed);
  m.trial.iterating = verdict == Convergence::goes_on;
  if (verdict == Convergence::diverged)
    m.trial.fault = is_finite(change) ? Status::no_convergence : Status::not_finite;
}

template <class Member>
COSTATE_PORTABLE void spoil_result(Member& m) {
  m.y_next[0] = static_cast<typename Member::T>(COSTATE_NAN);
}

/// Fills the stages after the first, and `y_next`. Where the iteration fails, that is NaN. The group has
///
///   factorise()         which makes each member's M ready;
///   begin_stage(s)      which gives `stage_time`, the `base`, and a guess for `stage_slope(m, s)`;
///   evaluate_residual() `work` = f(`stage_time`, `y_next`);
///   is_algebraic(i)     whether that entry of it is a constraint;
///   solve(m)            `work` = M^-1 `work`;
///   end_stage(s)        which keeps the stage.
template <class Group>
COSTATE_PORTABLE void solve_implicit_stages(Group& group) {
  const Tableau& method = group.method();
  group.each([](auto& m) {
    m.stage_time = m.inside(m.t);
    m.trial.convergence = {};
  });
  group.factorise();
  COSTATE_KEEP_ROLLED
  for (int s = 1; s <= method.last; ++s) {
    group.begin_stage(s);
    group.each([&](auto& m) {
      guess_state(group, m, s);
      m.trial.iterating = m.trial.fault == Status::ok;
    });
    for (int round = 0; group.any([](const auto& m) { return m.trial.iterating; }); ++round) {
      group.evaluate_residual();
      group.each([&](auto& m) {
        if (m.trial.iterating) judge_round(m, correct_stage(group, m, s), round);
      });
    }
    group.end_stage(s);
    if (!group.any([](const auto& m) { return m.trial.fault == Status::ok; })) break;
  }
  group.each([](auto& m) {
    if (m.trial.fault != Status::ok) spoil_result(m);
  });
}

}  // namespace costate::detail
