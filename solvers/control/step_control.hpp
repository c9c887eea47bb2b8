// The decisions about one member's steps: where a trial step ends, whether it is accepted, how long the next
// one is, and when to give up. Freestanding; solvers/equations.hpp describes a member.
#pragma once

#include "include/costate/status.hpp"
#include "solvers/control/stiffness.hpp"
#include "solvers/equations.hpp"
#include "solvers/nonlinear/convergence.hpp"

namespace costate::detail {

/// With its time, state and slope, this is all that a member needs to go on. `Report` is Outcome, or a
/// kernel's smaller form of it.
template <class Report>
struct StepControl {
  using Count = decltype(Report{}.stats.steps);

  COSTATE_PORTABLE double span() const { return ::fabs(end - start); }
  COSTATE_PORTABLE double least_step(double t) const { return smallest_step(t, span(), time_epsilon); }

  /// Ends the solve at t, where it has tried a step of that size.
  COSTATE_PORTABLE void fail(Status status, double t, double tried) {
    outcome.status = status;
    outcome.time = t;
    outcome.step = static_cast<decltype(outcome.step)>(::fabs(tried));
    done = true;
  }

  /// After a trial step to `t_next`. One that a stop has cut short says nothing against longer ones.
  COSTATE_PORTABLE void resize(double wanted, bool accepted, double t_next) {
    if (!(accepted && t_next == stop && size > wanted)) size = wanted;
  }

  /// Between trial steps. A solve that has used up its limit gets a higher one if it is getting somewhere.
  COSTATE_PORTABLE void review_progress(double t, const StepSettings& settings) {
    if (done || outcome.stats.steps + outcome.stats.rejected_steps < limit) return;
    if (limit >= settings.most_steps || gets_nowhere(start, reviewed, t, end))
      return fail(Status::max_steps, t, size);
    limit += steps_between_reviews;
    reviewed = t;
  }

  /// After the events at a stop. Unless that was the end, `next_stop()` bounds the steps that follow.
  template <class NextStop>
  COSTATE_PORTABLE void leave(double t, const StepSettings& settings, const NextStop& next_stop) {
    done = done || t == end;
    review_progress(t, settings);
    if (done) return;
    origin = t;
    stop = next_stop();
    count = 0;
  }

  double start = 0, end = 0;
  double origin = 0, stop = 0;  ///< The stops on either side, which no step may cross.
  double size = 0;              ///< Of the next step; zero until it is chosen.
  double reviewed = 0;          ///< Where it was when its limit was last raised.
  Count count = 0;              ///< The steps since the origin.
  Count limit = 0;              ///< Of its trial steps, for now.
  Controller controller{};
  StiffnessTest stiffness{};
  bool done = false;
  Report outcome{};
};

/// What is known of a trial step. Errors are in units of the tolerance.
template <class Rough>
struct Trial {
  Rough state_error = 0, tangent_error = 0;  ///< The largest of each part.
  Rough error = 0;                           ///< What the step is judged by.
  Rough share = 0;  ///< How much of the step can be taken: 1, or less if it hides a feature, or 0.
  bool interpolates = false;

  // Of implicit stages.
  Status fault = Status::ok;
  bool iterating = false;
  Convergence convergence{};
};

/// Chooses where the trial step ends.
template <class Member>
COSTATE_PORTABLE void propose_step(Member& m) {
  const auto& control = m.control;
  if (m.model.fixed) {
    m.t_next = grid_point<double>(control.origin, static_cast<double>(control.count + 1), control.size,
                                  control.stop, time_epsilon);
    return;
  }
  const double size = m.model.has_max_step
                          ? within_max_step(control.size, m.settings.max_step, control.stop - m.t)
                          : control.size;
  m.t_next = step_end(m.t, size, control.stop);
}

/// Joins the two errors of a trial step. A probe that is lost, or that even the shortest step cannot follow,
/// is dropped: the solve goes on without it.
template <class Member>
COSTATE_PORTABLE void appraise_step(Member& m) {
  auto& trial = m.trial;
  if (m.model.fixed) {
    trial.state_error = keep_nan(trial.state_error);
    trial.tangent_error = keep_nan(trial.tangent_error);
  }
  bool& dropped = m.control.outcome.probe_dropped;
  if (m.model.probes && is_finite(trial.state_error)) {
    trial.tangent_error *= m.model.probe_weight;
    const bool cornered = trial.state_error <= 1 && trial.tangent_error > 1 &&
                          ::fabs(m.t_next - m.t) < 8 * m.control.least_step(m.t);
    dropped = dropped || cornered || trial.tangent_error != trial.tangent_error;
  }
  const bool has_tangent = m.model.width > m.model.rows && !(m.model.probes && dropped);
  trial.error = has_tangent ? worse(trial.state_error, trial.tangent_error) : trial.state_error;
}

/// Ends a solve whose trial step has failed for good.
template <class Member>
COSTATE_PORTABLE void fail_step(Member& m, Status status) {
  m.control.fail(status, m.t, m.t_next - m.t);
  if (m.trial.state_error <= 1 && !(m.trial.error <= 1)) m.control.outcome.pass = Pass::tangent;
}

/// Accepts or rejects the trial step, and chooses the size of the next.
template <class Member>
COSTATE_PORTABLE void judge_step(Member& m, const Tableau& method) {
  using T = typename Member::T;
  auto& control = m.control;
  const auto& trial = m.trial;
  const double taken = ::fabs(m.t_next - m.t);
  const bool accepted = trial.share == 1;
  const Status fault = trial.fault == Status::ok ? Status::not_finite : trial.fault;
  m.accepted = accepted;
  control.outcome.stats.steps += accepted ? 1 : 0;
  control.outcome.stats.rejected_steps += accepted ? 0 : 1;
  if (m.model.fixed) {
    if (!accepted || taken == 0) fail_step(m, accepted ? Status::step_too_small : fault);
    return;
  }

  const float factor =
      control.controller.factor(accepted, static_cast<float>(trial.error), method.order, m.settings.safety);
  control.resize(taken * (trial.error <= 1 && !accepted ? trial.share : factor), accepted, m.t_next);

  // Only a step that asks for a shorter one ends the solve, so that the failure is blamed on the right one.
  const bool holds = accepted && (m.t_next == control.end || (factor >= 1 && taken > 0));
  if (control.size < control.least_step(m.t) && !holds) {
    fail_step(m, is_finite(trial.error) ? Status::step_too_small : fault);
  } else if (!accepted) {
    // No shorter step can mend the first stage.
    if (!all_finite(m.slope, m.model.probes ? m.model.rows : m.model.width)) fail_step(m, Status::not_finite);
  } else if (m.model.detects_stiffness && method.diagonal == 0 && control.stiffness.is_due()) {
    control.outcome.stiff = control.stiffness.proves_stiff(
        stiffness_sums(method, m.k, m.y_next, static_cast<T>(m.settings.rtol), m.atol, m.model.width), taken,
        control.stop - m.t_next, control.end - m.t_next, m.settings.stiffness_limit, m.settings.stable_limit);
  }
}

}  // namespace costate::detail
