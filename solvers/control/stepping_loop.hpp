// The body of the stepping loop: one trial step for each member of a group. Every solve goes through it, on
// the host and on a GPU, forward and backward. Freestanding; solvers/equations.hpp describes members and
// groups.
//
// Each member has its own time, step size and status. The group only makes them take turns, so that whatever
// calls the model can do so for all at once.
#pragma once

#include "solvers/control/first_step.hpp"
#include "solvers/nonlinear/implicit_stages.hpp"

namespace costate::detail {

/// Evaluates the first stage of the members that are fresh. Otherwise it is the last one of the step before.
template <class Group>
COSTATE_PORTABLE void restart(Group& group) {
  group.each([](auto& m) { m.stage_time = m.inside(m.t); });
  group.evaluate_fresh_slopes();
  group.each([](auto& m) {
    m.control.outcome.stats.rhs_evals += m.fresh ? 1 : 0;
    m.fresh = false;
  });
  if (!group.model.fixed && group.any([](const auto& m) { return m.control.size == 0; }))
    choose_first_steps(group, group.method().order);
}

/// Some methods need further stages for their interpolant. If those are not finite, the step fails after all.
template <class Member>
COSTATE_PORTABLE void check_interpolant(Member& m, const Tableau& method) {
  if (!m.trial.interpolates || method.stages == method.last + 1) return;
  m.control.outcome.stats.rhs_evals += method.stages - method.last - 1;
  COSTATE_EACH(extra, method.stages - method.last - 1) {
    if (!all_finite(m.k[method.last + 1 + extra], m.model.rows))
      m.trial.state_error = m.trial.error = COSTATE_NAN;
  }
}

/// Tries a Runge-Kutta step, and judges it. The group has
///
///   method(), iterates()          its tableau, and whether the stages need Newton's iteration;
///   evaluate_fresh_slopes()       `slope` = f(`stage_time`, `y`), where a member is fresh;
///   begin_step()                  which follows the choice of `t_next`, and makes `slope` the first stage;
///   take_direct_step()            which otherwise gives the other stages, `y_next` and the two errors of
///   `trial`; measure_errors()              which gives those errors after implicit stages, if it can have
///   any; needs_interpolant(m), interpolate()   which gives the `terms`; look_for_features()           which
///   may lower `trial.share`; keep_last_stages()            as the `slope`, where a step was accepted.
template <class Group>
COSTATE_PORTABLE void attempt_step(Group& group) {
  const Tableau& method = group.method();
  if (group.any([](const auto& m) { return m.fresh; })) restart(group);
  group.each([](auto& m) {
    propose_step(m);
    m.trial.fault = Status::ok;
  });
  group.begin_step();

  if (!group.iterates()) {
    group.take_direct_step();
  } else if constexpr (requires { group.measure_errors(); }) {
    solve_implicit_stages(group);
    group.measure_errors();
  }
  group.each([&](auto& m) {
    if (!group.iterates()) m.control.outcome.stats.rhs_evals += method.last;
    appraise_step(m);
    m.trial.interpolates = m.trial.error <= 1 && group.needs_interpolant(m);
  });

  if (group.any([](const auto& m) { return m.trial.interpolates; })) group.interpolate();
  group.each([&](auto& m) {
    check_interpolant(m, method);
    m.trial.share = m.trial.error <= 1 ? 1 : 0;
  });
  group.look_for_features();
  group.each([&](auto& m) { judge_step(m, method); });
  group.keep_last_stages();
}

/// Takes each member one trial step further. The group has
///
///   attempt()       `attempt_step`, or another library's like it: it sets `t_next`, `accepted`, `y_next`;
///   inspect()       which may cut a step short at an event, and may change the tolerances;
///   record()        which takes the outputs in the accepted steps, and keeps what a derivative needs of
///   them; keep_states()   which makes `y_next` the state, where a step was accepted; arrive()        which
///   takes the events of the members that are arriving, and ends with `leave`.
template <class Group>
COSTATE_PORTABLE void take_round(Group& group) {
  group.attempt();
  group.each([](auto& m) {
    m.t_end = m.t_next;
    m.arriving = m.accepted && !m.control.done && m.t_next == m.control.stop;
    if (m.accepted && m.control.done) m.control.outcome.time = m.t_next;
  });
  group.inspect();
  group.record();
  group.keep_states();
  group.each([](auto& m) {
    if (m.accepted) {
      m.t = m.t_end;
      ++m.control.count;
    }
    if (!m.arriving) m.control.review_progress(m.t, m.settings);
  });
  if (group.any([](const auto& m) { return m.arriving; })) group.arrive();
}

}  // namespace costate::detail
