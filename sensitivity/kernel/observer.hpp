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
  unsigned slot = 0, extra_evaluations = 0;
  int output = 0;
  double next_time = member.time_or_never(0), reached = member.end;
  double loss = 0;
  T by_direction[M::directions + 1]{};
  T by_start = 0, by_end = 0;
  T first_slope[M::rows]{}, arriving_slope[M::rows]{};

  COSTATE_PORTABLE void start(const T* y, MemberOutcome& outcome) {
    if (M::by_initial)
      rare_rate<M::rows>(member, stage_time<M>(member.start, member.next_stop(member.start, member.end), 0),
                         y, first_slope);
    if (!all_finite(y, width))
      outcome = {member.start, 0, Status::not_finite, all_finite(y, M::rows) ? Pass::tangent : Pass::forward};
    while (!M::has_events && next_time == member.start && outcome.status == Status::ok)
      observe(y, first_slope, outcome);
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

  /// A step of a model without events.
  COSTATE_PORTABLE void accept(Step<M, M::width>& step, bool restarted, MemberOutcome& outcome) {
    const bool interpolates = member.before(next_time, step.t_next);
    T terms[M::terms][width]{};
    if (interpolates) {
      step.extend(member);
      extra_evaluations += M::stages - M::last - 1;
      interpolant_terms<T>(M::method(), width, step.h, step.y0, step.y1, step.k, terms);
    }
    if constexpr (M::reverses) tape.write(slot++, step, restarted, interpolates ? M::stages : M::last + 1);
    sample(step, terms, step.t_next, false, outcome);
  }

  /// A step that counts up to `end`. If the member arrives there, the outputs at that time are left for
  /// `pass`.
  COSTATE_PORTABLE void accept(const Step<M, M::width>& step, bool restarted, const T (*terms)[M::width],
                               double end, bool arrives, MemberOutcome& outcome) {
    if constexpr (M::reverses) {
      tape.write(slot, step, restarted, M::stages);
      tape.write_end(slot++, step.t_next, end, output);
    }
    sample(step, terms, end, arrives, outcome);
  }

  COSTATE_PORTABLE void jumped(double t, const Events<M>& events) {
    if constexpr (M::reverses) tape.write_jump(slot++, t, events, output);
  }

  /// Takes the outputs at an instant of events. After a stop, those are all that are left.
  COSTATE_PORTABLE void pass(const Cursor<M>& at, bool only_before, MemberOutcome& outcome) {
    if (at.stopped()) stopped = true, reached = at.t;
    if (M::by_initial && only_before)
      COSTATE_EACH(i, M::rows) arriving_slope[i] = at.steps == 0 ? first_slope[i] : at.slope[i];
    while (output < member.count && (next_time == at.t || at.stopped()) &&
           (!only_before || member.precedes_events(output)) && outcome.status == Status::ok) {
      observe(at.y, arriving_slope, outcome);
    }
  }

  /// Sets the cursor over outputs for a solve that goes on from a checkpoint.
  COSTATE_PORTABLE void seek(const Cursor<M>& at) {
    if (M::has_events) output = at.events.output;
    while (!M::has_events && output > 0 && member.before(at.t, member.time(output - 1))) --output;
    next_time = member.time_or_never(output);
  }

  template <class Terms>
  COSTATE_PORTABLE void sample(const Step<M, M::width>& step, const Terms& terms, double end, bool arrives,
                               MemberOutcome& outcome) {
    while ((arrives ? member.before(next_time, end) : !member.before(end, next_time)) &&
           outcome.status == Status::ok) {
      const Basis<T, M::terms> basis(static_cast<T>(next_time - step.t) / step.h.value);
      T y[width];
      COSTATE_EACH(i, width) y[i] = next_time == step.t_next ? step.y1[i] : basis.value(step.y0[i], terms, i);
      observe(y, step.k[M::last], outcome);
    }
  }

  /// `rate` is read only at an end of the span, with which the output moves.
  COSTATE_PORTABLE void observe(const T* y, const T* rate, MemberOutcome& outcome) {
    if (!replays) {
      if (!all_finite(y, M::rows)) return void(outcome = {next_time, 0, Status::not_finite, Pass::forward});
      const bool at_end = next_time == member.end;
      const bool moves = M::by_initial && (at_end || next_time == member.start) && !(M::stops && stopped);
      T slope[M::rows];
      COSTATE_EACH(i, M::rows) slope[i] = moves && i < M::live ? rate[i] : 0;
      if constexpr (M::scores) {
        score(y, moves, at_end, slope, outcome);
      } else {
        write(y, at_end, slope);
      }
    }
    next_time = member.time_or_never(++output);
  }

  COSTATE_PORTABLE void score(const T* y, bool moves, bool at_end, const T* slope, MemberOutcome& outcome) {
    if (M::observes && member.is_beyond(output, reached) && member.task.skip_beyond_stop == 0)
      return void(outcome = {reached, 0, Status::beyond_stop, Pass::loss});
    const auto time = static_cast<T>(M::stops && stopped ? reached : next_time);
    T extra[M::data + marks + M::rows]{}, scores[M::directions + 1];
    member.load_output(output, stopped, reached, extra);
    M::score(time, y, member.own, member.p, extra, scores);
    if (!is_finite(scores[0])) outcome = {next_time, 0, Status::not_finite, Pass::loss};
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
