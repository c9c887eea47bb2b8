// How a member meets its events: a step is cut at its first crossing, and at that instant the member takes
// the outputs that come before its events, then its jumps one by one, then the other outputs. Freestanding;
// solvers/equations.hpp describes a member.
//
// Beyond what instant.hpp needs, the environment `e` has
//
//   each_guarded_row(visit)       for the rows that the guards may read;
//   due(), pass_due(), cue_size   the next entry of the member's schedule, whose time is NaN if there is
//   none; inputs                        room for a cue.
#pragma once

#include "solvers/control/features.hpp"
#include "solvers/events/instant.hpp"

namespace costate::detail {

/// Whether a step ends beyond a crossing, and is long enough to be shortened. `y_next()` gives the member's
/// `y_next` as a plain array.
template <class Member, class E, class EndState>
COSTATE_PORTABLE bool ends_beyond_crossing(const Member& m, E& e, const EndState& y_next) {
  return ::fabs(m.t_next - m.t) >= 100 * shortest_feature<typename Member::T>(m.t, m.control.span()) &&
         lies_beyond_crossing(e, m.t_next, y_next());
}

/// Whether a state has run away in such a step; see `runaway_share`.
template <class Member, class E, class EndState>
COSTATE_PORTABLE bool runs_beyond_crossing(const Member& m, E& e, const EndState& y_next) {
  using T = typename Member::T;
  bool any = false;
  COSTATE_EACH(i, e.live)
  any |= runs_away<T>(m.y[i], m.y_next[i], m.atol[i], static_cast<T>(m.settings.rtol));
  return any && ends_beyond_crossing(m, e, y_next);
}

/// Ends an accepted step at its first crossing, if it has one. `line` has the member's outputs, of which
/// `next_output` is the first that is not yet taken. Gives the fraction of the step that counts.
template <class Member, class E, class Line>
COSTATE_PORTABLE typename Member::T cut_at_crossing(Member& m, E& e, double near, const Line& line,
                                                    int next_output) {
  using T = typename Member::T;
  const double h = m.t_next - m.t;
  const auto path = [&](T fraction, T* values) {
    with_basis(m.term_count, fraction, [&](const auto& basis) {
      e.each_guarded_row([&](int row) { e.previous[row] = basis.value(m.y[row], m.terms, row); });
    });
    e.values(m.t + fraction * h, e.previous, values);
  };
  T s = Search<E, decltype(path)>(e, path, m.t, h, near).run();
  if (s < 0) return 1;

  const double found = m.t + s * h;
  m.t_end = instant_near(found, near, m.control.stop, line, next_output);
  if (m.t_end != found) s = static_cast<T>((m.t_end - m.t) / h);
  m.arriving = true;
  with_basis(m.term_count, s, [&](const auto& basis) {
    COSTATE_EACH(i, m.model.width) m.y_next[i] = basis.value(m.y[i], m.terms, i);
  });
  return s;
}

/// Where a member is within an instant. A kernel may pause between any two jumps, when its tape is full.
enum class Phase : unsigned char { arriving, jumping, leaving, stepping };

/// How a member has come to an instant.
struct Arrival {
  double t;
  bool has_stepped;  ///< If so, the environment's `rate` is the slope with which it arrives.
  double near;       ///< Its `nearness`.
};

/// Does the next part of an instant, and gives the phase that follows. `y` is the member's state.
/// `take_outputs(only_before)` takes those at this time, and says whether the member has any left.
template <class Control, class E, class TakeOutputs>
COSTATE_PORTABLE Phase go_through_instant(Phase phase, const Arrival& arrival, Control& control, E& e,
                                          typename E::T* y, const TakeOutputs& take_outputs) {
  const double t = arrival.t;
  auto& outcome = control.outcome;
  Instant<E> instant(e, t, y);
  Status status = Status::ok;
  if (phase == Phase::jumping) {
    if (const int guard = instant.next(); guard >= 0) {
      instant.cue_of(guard, e.inputs);
    } else {
      COSTATE_EACH(i, e.cue_size) e.inputs[i] = i == cue_follows ? 0 : static_cast<typename E::T>(e.due()[i]);
      e.pass_due();
    }
    status = instant.jump(e.inputs);
    ++outcome.stats.events;
    outcome.stopped = status == Status::ok && instant.stops(e.inputs);
  } else {
    const bool has_outputs = take_outputs(phase == Phase::arriving);
    if (phase == Phase::leaving) return Phase::stepping;
    if (!has_outputs || outcome.status != Status::ok || (e.guards == 0 && e.due()[cue_time] != t))
      return Phase::leaving;
    if (!arrival.has_stepped) instant.reset();
    status = instant.open(arrival.has_stepped, arrival.near);
  }

  if (status != Status::ok) control.fail(status, t, control.size);
  if (outcome.stopped) {
    outcome.time = t;
    control.done = true;
  }
  return !control.done && (instant.next() >= 0 || e.due()[cue_time] == t) ? Phase::jumping : Phase::leaving;
}

}  // namespace costate::detail
