// Sees the moves of one member of an ensemble: writes or scores their outputs, and tapes them. Freestanding.
#pragma once

#include "sensitivity/kernel/tape.hpp"

namespace costate::detail::ensemble {

template <class M>
struct Observer {
  using T = typename M::T;
  /// The entries that outputs need: not the probe.
  static constexpr int width = M::probes ? M::rows : M::width;

  const Member<M>& member;
  Tape<M> tape;
  bool replays = false;  ///< The outputs have been seen before.
  bool stopped = false;
  unsigned slot = 0;
  int output = 0;
  double next_time = member.time_or_never(0), reached = member.end;
  double loss = 0;
  T by_direction[M::directions + 1]{};
  T by_start = 0, by_end = 0;
  T first_slope[M::rows]{}, arriving_slope[M::rows]{};

  static COSTATE_PORTABLE void fail(Control& control, Status status, Pass pass, double t) {
    control.fail(status, t, 0);
    control.outcome.pass = pass;
  }

  COSTATE_PORTABLE void start(Cursor<M>& at) {
    if (M::by_initial)
      rare_rate<M::rows>(member, stage_time<M>(member.start, member.next_stop(member.start, member.end), 0),
                         at.y, first_slope);
    if (!all_finite(at.y, width))
      fail(at.control, Status::not_finite, all_finite(at.y, M::rows) ? Pass::tangent : Pass::forward,
           member.start);
    while (!M::has_events && next_time == member.start && at.ok()) observe(at.y, first_slope, at.control);
  }

  /// Forgets a solve that is to be done again.
  COSTATE_PORTABLE void clear() {
    tape.clear();
    stopped = false;
    slot = 0;
    output = 0;
    next_time = member.time_or_never(0);
    reached = member.end;
    loss = 0;
    by_start = by_end = 0;
    COSTATE_EACH(j, M::directions) by_direction[j] = 0;
  }

  /// Takes an accepted step. If the member arrives at events, the outputs at that time are left for `pass`.
  COSTATE_PORTABLE void accept(const Turn<M, Observer>& m, const T (*terms)[M::width]) {
    const Step<M, M::width>& step = m.step;
    if constexpr (M::reverses) {
      tape.write(slot, step, m.control.count == 0, m.trial.interpolates ? M::stages : M::last + 1);
      if (M::has_events) tape.write_end(slot, m.t_next, m.t_end, output);
      ++slot;
    }
    const bool arrives = M::has_events && m.arriving;
    while ((arrives ? member.before(next_time, m.t_end) : !member.before(m.t_end, next_time)) && m.at.ok()) {
      const Basis<T, M::terms> basis(static_cast<T>(next_time - m.t) / step.h.value);
      T y[width];
      COSTATE_EACH(i, width) y[i] = next_time == m.t_next ? m.y_next[i] : basis.value(m.y[i], terms, i);
      observe(y, step.k[M::last], m.control);
    }
  }

  COSTATE_PORTABLE void jumped(double t, const Events<M>& events) {
    if constexpr (M::reverses) tape.write_jump(slot++, t, events, output);
  }

  /// Takes the outputs at an instant of events. After a stop, those are all that are left. True if some
  /// remain.
  COSTATE_PORTABLE bool pass(Cursor<M>& at, bool only_before) {
    if (at.stopped()) stopped = true, reached = at.t;
    if (M::by_initial && only_before) COSTATE_EACH(i, M::rows)
    arriving_slope[i] = at.control.outcome.stats.steps == 0 ? first_slope[i] : at.slope[i];
    while (output < member.count && (next_time == at.t || at.stopped()) &&
           (!only_before || member.precedes_events(output)) && at.ok()) {
      observe(at.y, arriving_slope, at.control);
    }
    return output < member.count;
  }

  /// Sets the cursor over outputs for a solve that goes on from a checkpoint.
  COSTATE_PORTABLE void seek(const Cursor<M>& at) {
    if (M::has_events) output = at.events.output;
    while (!M::has_events && output > 0 && member.before(at.t, member.time(output - 1))) --output;
    next_time = member.time_or_never(output);
  }

  /// `rate` is read only at an end of the span, with which the output moves.
  COSTATE_PORTABLE void observe(const T* y, const T* rate, Control& control) {
    if (!replays) {
      if (!all_finite(y, M::rows)) return fail(control, Status::not_finite, Pass::forward, next_time);
      const bool at_end = next_time == member.end;
      const bool moves = M::by_initial && (at_end || next_time == member.start) && !(M::stops && stopped);
      T slope[M::rows];
      COSTATE_EACH(i, M::rows) slope[i] = moves && i < M::live ? rate[i] : 0;
      if constexpr (M::scores) {
        score(y, moves, at_end, slope, control);
      } else {
        write(y, at_end, slope);
      }
    }
    next_time = member.time_or_never(++output);
  }

  COSTATE_PORTABLE void score(const T* y, bool moves, bool at_end, const T* slope, Control& control) {
    if (M::observes && member.is_beyond(output, reached) && member.task.skip_beyond_stop == 0)
      return fail(control, Status::beyond_stop, Pass::loss, reached);
    const auto time = static_cast<T>(M::stops && stopped ? reached : next_time);
    T extra[M::data + marks + M::rows]{}, scores[M::directions + 1];
    member.load_output(output, stopped, reached, extra);
    M::score(time, y, member.own, member.p, extra, scores);
    if (!is_finite(scores[0])) fail(control, Status::not_finite, Pass::loss, next_time);
    loss += scores[0];
    COSTATE_EACH(j, M::directions) by_direction[j] += scores[j + 1];
    if (!moves) return;
    COSTATE_EACH(i, M::rows) extra[M::data + marks + i] = slope[i];
    M::drift(time, y, member.own, member.p, extra, scores);
    (at_end ? by_end : by_start) += scores[0];
  }

  /// A state's tangents are a row: one for each direction, then with M::by_initial the start's and the end's.
  COSTATE_PORTABLE void write(const T* y, bool at_end, const T* slope) const {
    constexpr int columns = M::directions + (M::by_initial ? 2 : 0);
    const long long first = member.observation(output) * M::written;
    const bool beyond = M::hides_beyond_stop && member.is_beyond(output, reached);
    COSTATE_EACH(i, M::written) {
      static_cast<T*>(member.task.states)[first + i] = beyond ? static_cast<T>(COSTATE_NAN) : y[i];
      T* row = static_cast<T*>(member.task.tangents) + (first + i) * columns;
      COSTATE_EACH(j, M::directions) row[j] = y[(j + 1) * M::rows + i];
      if constexpr (M::by_initial) {
        T by_earlier = at_end ? 0 : slope[i];
        COSTATE_EACH(r, M::states)
        by_earlier -= op::scale(first_slope[r], y[(M::shared_directions + r + 1) * M::rows + i]);
        row[M::directions] = by_earlier;
        row[M::directions + 1] = at_end ? slope[i] : 0;
      }
    }
  }
};

}  // namespace costate::detail::ensemble
