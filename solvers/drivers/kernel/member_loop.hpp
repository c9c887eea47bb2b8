// The stepping loop of one member of an ensemble. Freestanding.
#pragma once

#include "solvers/drivers/kernel/events.hpp"
#include "solvers/drivers/kernel/features.hpp"
#include "solvers/drivers/kernel/implicit.hpp"
#include "solvers/drivers/kernel/scales.hpp"

namespace costate::detail::ensemble {

template <class M>
struct Position {
  double t, size, origin, stop;
  double reviewed;  ///< Where it was when its limit of trial steps was last raised.
  unsigned steps, rejected, evaluations, grid, limit;
  Controller controller;
  StiffnessTest stiffness;
  bool probe_dropped;
  typename M::T y[M::width], slope[M::width];
  Scales<M> scales;
};

/// All that a solve needs to go on. A checkpoint is a copy of it.
template <class M>
struct Cursor : Position<M> {
  EventMemory<M> events;

  /// Accepted steps and jumps. Each takes a slot of the tape.
  COSTATE_PORTABLE unsigned moves() const { return this->steps + (M::has_events ? events.count : 0); }
  COSTATE_PORTABLE bool stopped() const { return M::stops && events.stopped; }
  COSTATE_PORTABLE bool has_ended(double end) const {
    return (this->t == end || stopped()) && (!M::has_events || events.phase == Phase::stepping);
  }
};

/// The largest errors of a trial step, over their tolerances.
template <class T>
struct Errors {
  T state, tangent;
};

template <class M, class T, class Time>
COSTATE_PORTABLE auto errors_of(const Step<M, M::width, T, Time>& step, double rtol,
                                const Tolerance<M, T>& atol) {
  using Number = typename M::T;
  using Rough = decltype(narrowed<float>(T{}));
  T errors[M::width], scratch[M::width];
  step_errors<Number, float>(M::method(), M::width, step.h, step.y0, step.y1, step.k,
                             static_cast<Number>(rtol), atol, errors, scratch);
  Rough state{}, tangent{};
  COSTATE_EACH(i, M::width) {
    const Rough error = narrowed<float>(M::fixed ? 0 * step.y1[i] + 0 * step.k[M::last][i] : errors[i]);
    (i < M::rows ? state : tangent) = worse(i < M::rows ? state : tangent, error);
  }
  return Errors<Rough>{state, tangent};
}

struct Verdict {
  Status stages;  ///< How they ended.
  float state_error, error;
  float factor;  ///< For the step's size.
};

template <class M>
class MemberLoop {
 public:
  using T = typename M::T;
  static constexpr bool runs_ahead = M::fixed && !M::reverses && !M::implicit && !M::has_events;

  COSTATE_PORTABLE explicit MemberLoop(const Member<M>& member) : member_(member) {
    go_to_start();
    at.scales.plan(at.y);
    at.scales.start(at.y);
    M::tolerances(0, nullptr, member.own, member.p, nullptr, tolerance);
  }

  /// Goes back to the start, with the guesses that the scales have now.
  COSTATE_PORTABLE void start_again() {
    go_to_start();
    at.scales.start(at.y);
  }

  /// Goes on until the end, a failure, or `until` moves. The client sees each of those and may fail the
  /// member; `client.next_time` is where it next needs to see a step.
  template <class Client>
  COSTATE_PORTABLE void advance(unsigned until, Client& client, MemberOutcome& outcome) {
    for (double near = first_nearness();;) {
      Step<M, M::width> step;
      if (!propose(until, near, client, outcome, step)) return;
      const Status stages = take(step);
      const Errors<float> errors = stages == Status::ok ? errors_of(step, member_.task.rtol, atol())
                                                        : Errors<float>{static_cast<float>(COSTATE_NAN), 0};
      settle(step, appraise(step, stages, errors), near, client, outcome);
    }
  }

  // The parts of `advance`, for a caller that evaluates the stages itself.

  COSTATE_PORTABLE double first_nearness() const { return nearness<T>(at.t, at.t, 0); }

  /// Takes the jumps before the next trial step, and starts that. False if there is none.
  template <class Client>
  COSTATE_PORTABLE bool propose(unsigned until, double near, Client& client, MemberOutcome& outcome,
                                Step<M, M::width>& step) {
    COSTATE_EACH(i, M::scales)
    automatic_atol[i] = at.scales.rows[i].tolerance(static_cast<T>(member_.task.rtol));
    for (;;) {
      if constexpr (M::has_events) pass_outputs(near, client, outcome);
      if (at.has_ended(member_.end) || at.moves() >= until || outcome.status != Status::ok) return false;
      if (!M::has_events || at.events.phase != Phase::jumping) break;
      if constexpr (M::has_events) jump(client, outcome);
    }
    if (at.steps + at.rejected >= at.limit && !raises_limit()) {
      fail(Status::max_steps, Pass::forward, outcome);
      return false;
    }
    if (at.t == at.stop) restart();
    if constexpr (runs_ahead && !M::packs) run_ahead(steps_ahead(client.next_time));
    step.t = at.t;
    step.t_next =
        M::fixed ? grid_point<double>(at.origin, at.grid + 1, at.size, at.stop, time_epsilon)
                 : step_end(at.t,
                            M::has_max_step ? within_max_step(at.size, member_.task.max_step, at.stop - at.t)
                                            : at.size,
                            at.stop);
    step.h = {static_cast<T>(step.t_next - step.t)};
    begin(step);
    return true;
  }

  /// Drops the probe if it must, and asks the controller.
  COSTATE_PORTABLE Verdict appraise(const Step<M, M::width>& step, Status stages, Errors<float> errors) {
    auto [state, tangent] = errors;
    if (M::probes && is_finite(state)) {
      tangent *= M::probe_weight;
      const bool lost = !all_finite(step.y1 + M::rows, M::width - M::rows) || tangent != tangent;
      at.probe_dropped = at.probe_dropped || lost ||
                         (state <= 1 && tangent > 1 && ::fabs(step.t_next - step.t) < 8 * least_step());
    }
    const float error = at.probe_dropped ? state : worse(state, tangent);
    if constexpr (!M::fixed && (M::has_features || M::guards > 0)) {
      const T share = error <= 1 ? share_of(step) : 1;
      if (share < 1) {
        constexpr float too_large = 2;
        at.controller.factor(false, too_large, M::order);
        return {stages, too_large, too_large, static_cast<float>(share)};
      }
    }
    return {stages, state, error, M::fixed ? 1 : at.controller.factor(error <= 1, error, M::order)};
  }

  /// Accepts or rejects a trial step.
  template <class Client>
  COSTATE_PORTABLE void settle(Step<M, M::width>& step, const Verdict& verdict, double& near, Client& client,
                               MemberOutcome& outcome) {
    if (!M::implicit) at.evaluations += M::last;
    const bool accepted = judge(step, verdict, outcome);
    if (accepted) accept(step, near, client, outcome);
    if constexpr (M::scales > 0) at.scales.allow_for_rounding(member_, step, at.size, !accepted);
  }

  /// How many fixed steps end well before `until` and the stop, and so can be taken with no thought of
  /// either.
  COSTATE_PORTABLE unsigned steps_ahead(double until) const {
    const double room = ::fabs((member_.before(until, at.stop) ? until : at.stop) - at.t) / at.size - 1.5;
    const unsigned allowed = at.limit - at.steps - 1;
    if (!(room >= 1) || stumbled_) return 0;
    return room < allowed ? static_cast<unsigned>(room) : allowed;
  }

  /// The times of the one that follows `done` of those.
  COSTATE_PORTABLE void aim_ahead(unsigned done, double& t, double& t_next, T& h) const {
    const double size = member_.stride * at.size;
    t = at.origin + (at.grid + done) * size;
    t_next = t + size;
    h = static_cast<T>(size);
  }

  /// Accepts `count` of them at once.
  COSTATE_PORTABLE void settle_ahead(unsigned count, const Step<M, M::width>& last) {
    const Cursor<M> before = at;
    finish(last);
    count_ahead(count, before);
  }

  Cursor<M> at;
  T tolerance[M::width / M::rows];  ///< The factors of a Tolerance.
  T automatic_atol[M::scales + 1];  ///< For the step that was last proposed.

 private:
  COSTATE_PORTABLE Tolerance<M> atol() const { return {member_.arguments.atol, automatic_atol, tolerance}; }

  /// Of a step that has passed the error test, the share that can be taken.
  COSTATE_PORTABLE T share_of(const Step<M, M::width>& step) {
    if constexpr (M::has_features) {
      if (const T share = share_to_take(member_, step, atol()); share < 1) return share;
    }
    if constexpr (M::guards > 0) {
      bool any = false;
      COSTATE_EACH(i, M::live)
      any |= runs_away(step.y0[i], step.y1[i], atol()[i], static_cast<T>(member_.task.rtol));
      if (any && ::fabs(step.t_next - step.t) >=
                     100 * shortest_feature<T>(step.t, ::fabs(member_.end - member_.start))) {
        Events<M> events(member_, atol(), at.events, at.slope);
        if (lies_beyond_crossing(events, step.t_next, step.y1)) return runaway_share;
      }
    }
    return 1;
  }

  /// All but the scales.
  COSTATE_PORTABLE void go_to_start() {
    at.t = at.origin = at.stop = at.reviewed = member_.start;
    at.size = M::fixed ? member_.task.step : member_.first_step();
    at.steps = at.rejected = at.evaluations = at.grid = 0;
    at.limit = member_.task.max_steps;
    at.controller = {};
    at.stiffness = {};
    at.probe_dropped = false;
    at.events = {};
    COSTATE_EACH(i, M::width) at.slope[i] = 0;
    M::initial(static_cast<T>(member_.start), member_.given, member_.own, member_.p, nullptr, at.y);
  }

  COSTATE_PORTABLE bool raises_limit() {
    if (at.limit >= member_.task.most_steps || gets_nowhere(member_.start, at.reviewed, at.t, member_.end))
      return false;
    at.limit += steps_between_reviews;
    at.reviewed = at.t;
    return true;
  }

  template <class Client>
  COSTATE_PORTABLE void accept(Step<M, M::width>& step, double& near, Client& client,
                               MemberOutcome& outcome) {
    if constexpr (M::has_events) {
      near = finish_at_event(step, client, outcome);
    } else {
      client.accept(step, at.t == at.origin, outcome);
      finish(step);
      at.t = step.t_next;
    }
    ++at.steps;
    ++at.grid;
    at.scales.follow(step.y0, at.y, at.slope, tolerance, {at.origin, step.t, at.t},
                     static_cast<T>(member_.task.rtol));
  }

  COSTATE_PORTABLE Status take(Step<M, M::width>& step) {
    if constexpr (M::implicit) {
      const float weight = at.probe_dropped ? 0 : probe_iteration_weight;
      return solve_stages(member_, step, atol(), weight, at.evaluations);
    } else {
      step.take(member_);
      return Status::ok;
    }
  }

  COSTATE_PORTABLE double least_step() const {
    return smallest_step(at.t, ::fabs(member_.end - member_.start), time_epsilon);
  }

  COSTATE_PORTABLE const double* due() const { return member_.schedule + at.events.due * M::cue; }

  /// Ends the step at its first crossing, if it has one. Gives the nearness there.
  template <class Client>
  COSTATE_PORTABLE double finish_at_event(Step<M, M::width>& step, Client& client, MemberOutcome& outcome) {
    const double h = step.t_next - step.t, near = nearness<T>(step.t_next, member_.start, h);
    T terms[M::terms][M::width], s = -1;
    step.extend(member_);
    at.evaluations += M::stages - M::last - 1;
    interpolant_terms<T>(M::method(), M::width, step.h, step.y0, step.y1, step.k, terms);
    if constexpr (M::guards > 0) {
      Events<M> events(member_, atol(), at.events, at.slope);
      const auto path = [&](T fraction, T* out) {
        const Basis<T, M::terms> basis(fraction);
        T y[M::rows];
        COSTATE_EACH(i, M::rows) y[i] = basis.value(step.y0[i], terms, i);
        events.values(step.t + fraction * h, y, out);
      };
      s = Search<Events<M>, decltype(path)>(events, path, step.t, h, near).run();
    }
    const double found = step.t + s * h,
                 end = s < 0 ? step.t_next : instant_near(found, near, at.stop, member_, client.output);
    const bool arrives = s >= 0 || end == at.stop;
    client.accept(step, at.t == at.origin, terms, end, arrives, outcome);
    finish(step);
    at.t = end;
    if (s >= 0) {
      const NestedBasis<T> basis{M::terms, end == found ? s : static_cast<T>((end - step.t) / h)};
      COSTATE_EACH(i, M::width) at.y[i] = basis.value(step.y0[i], terms, i);
      COSTATE_EACH(i, M::live) at.slope[i] = basis.slope(terms, i) / step.h.value;
      at.stop = end;
    }
    if (arrives) at.events.phase = Phase::arriving;
    return near;
  }

  /// Takes the outputs on either side of an instant's jumps.
  template <class Client>
  COSTATE_PORTABLE void pass_outputs(double near, Client& client, MemberOutcome& outcome) {
    Phase& phase = at.events.phase;
    while ((phase == Phase::arriving || phase == Phase::leaving) && outcome.status == Status::ok) {
      client.pass(at, phase == Phase::arriving, outcome);
      if (phase == Phase::leaving) return void(phase = Phase::stepping);
      phase = Phase::leaving;
      if (client.output == member_.count || (M::guards == 0 && due()[cue_time] != at.t)) continue;
      Events<M> events(member_, atol(), at.events, at.slope);
      Instant<Events<M>> instant(events, at.t, at.y);
      if (at.steps == 0) instant.reset();
      go_on(instant, instant.open(at.steps > 0, near), outcome);
    }
  }

  template <class Client>
  COSTATE_PORTABLE void jump(Client& client, MemberOutcome& outcome) {
    Events<M> events(member_, atol(), at.events, at.slope);
    Instant<Events<M>> instant(events, at.t, at.y);
    if (const int guard = instant.next(); guard >= 0) {
      instant.cue_of(guard, events.inputs);
    } else {
      COSTATE_EACH(i, M::cue) events.inputs[i] = i == cue_follows ? 0 : static_cast<T>(due()[i]);
      ++at.events.due;
    }
    const Status status = instant.jump(events.inputs);
    client.jumped(at.t, events);
    ++at.events.count;
    at.events.stopped = status == Status::ok && instant.stops(events.inputs);
    go_on(instant, status, outcome);
  }

  COSTATE_PORTABLE void go_on(const Instant<Events<M>>& instant, Status status, MemberOutcome& outcome) {
    if (status != Status::ok) fail(status, Pass::forward, outcome);
    at.events.phase =
        !at.stopped() && (instant.next() >= 0 || due()[cue_time] == at.t) ? Phase::jumping : Phase::leaving;
  }

  COSTATE_PORTABLE void begin(Step<M, M::width>& step) const {
    COSTATE_EACH(i, M::width) step.y0[i] = at.y[i];
    COSTATE_EACH(i, M::width) step.k[0][i] = at.slope[i];
  }

  COSTATE_PORTABLE void finish(const Step<M, M::width>& step) {
    COSTATE_EACH(i, M::width) at.y[i] = step.y1[i];
    COSTATE_EACH(i, M::width) at.slope[i] = step.k[M::last][i];
  }

  COSTATE_PORTABLE void fail(Status status, Pass pass, MemberOutcome& outcome) const {
    outcome = {at.t, static_cast<float>(at.size), status, pass};
  }

  COSTATE_PORTABLE void restart() {
    at.origin = at.t;
    at.stop = member_.next_stop(at.t, member_.end);
    if (M::has_events && member_.before(due()[cue_time], at.stop)) at.stop = due()[cue_time];
    at.grid = 0;
    rare_rate<M::width>(member_, stage_time<M>(at.t, at.stop, 0), at.y, at.slope);
    ++at.evaluations;
    if (!M::fixed && at.size == 0) choose_first_step();
  }

  COSTATE_PORTABLE float norm(const T* values) const {
    float worst = 0;
    COSTATE_EACH(i, M::rows) {
      const T allowed = atol()[i] + static_cast<T>(member_.task.rtol) * ::fabs(at.y[i]);
      worst = worse(worst, static_cast<float>(rough_quotient(::fabs(values[i]), allowed)));
    }
    return worst;
  }

  COSTATE_PORTABLE void choose_first_step() {
    const double span = ::fabs(member_.end - member_.start), room = ::fabs(at.stop - at.t);
    const float slope = norm(at.slope),
                trial = ::fminf(trial_step(norm(at.y), slope, static_cast<float>(span)),
                                static_cast<float>(room));
    T y[M::rows], change[M::rows];
    COSTATE_EACH(i, M::rows) y[i] = at.y[i] + static_cast<T>(member_.stride * trial) * at.slope[i];
    rare_rate<M::rows>(
        member_, stage_time<M>(at.t, at.stop, ::fmin(rough_quotient<double>(trial, room), 0.999)), y, change);
    ++at.evaluations;
    COSTATE_EACH(i, M::rows) change[i] -= at.slope[i];
    at.size = ::fmax(static_cast<double>(first_step(trial, slope, norm(change), M::order)),
                     16 * smallest_step(at.t, span, time_epsilon));
  }

  COSTATE_PORTABLE void run_ahead(unsigned count) {
    if (count == 0) return;
    const Cursor<M> before = at;
    for (unsigned done = 0; done < count; ++done) {
      Step<M, M::width> step;
      aim_ahead(done, step.t, step.t_next, step.h.value);
      begin(step);
      step.take(member_);
      finish(step);
    }
    count_ahead(count, before);
  }

  COSTATE_PORTABLE void count_ahead(unsigned count, const Cursor<M>& before) {
    at.grid += count;
    at.steps += count;
    at.evaluations += count * M::last;
    at.t = at.origin + at.grid * (member_.stride * at.size);
    stumbled_ = !all_finite(at.y, M::width) || !all_finite(at.slope, M::width);
    if (stumbled_) at = before;  // Go again step by step, to learn when it failed.
  }

  /// Whether the step is accepted. Chooses the next size, or fails the member.
  COSTATE_PORTABLE bool judge(const Step<M, M::width>& step, const Verdict& verdict, MemberOutcome& outcome) {
    const auto [stages, state, error, factor] = verdict;
    const double taken = ::fabs(step.t_next - step.t), least = least_step();
    const bool accepted = error <= 1;
    at.rejected += accepted ? 0 : 1;
    if (!M::fixed) {
      const double wanted = taken * factor;
      at.size = accepted && step.t_next == at.stop && at.size > wanted ? at.size : wanted;
    }
    const bool stuck =
        M::fixed ? !accepted || taken == 0 : at.size < least && !(accepted && step.t_next == member_.end);
    if (M::detects_stiffness && accepted && proves_stiff(step)) {
      outcome.status = Status::max_steps;  // As it would in the end.
      outcome.stiff = true;
      return false;
    }
    if (!stuck && (accepted || all_finite(at.slope, M::probes ? M::rows : M::width))) return accepted;
    fail(stages != Status::ok      ? stages
         : stuck && error == error ? Status::step_too_small
                                   : Status::not_finite,
         state <= 1 && !accepted ? Pass::tangent : Pass::forward, outcome);
    return false;
  }

  COSTATE_PORTABLE bool proves_stiff(const Step<M, M::width>& step) {
    return at.stiffness.is_due() && at.stiffness.template proves_stiff<T>(
                                        M::method(), step.k, step.y1, static_cast<T>(member_.task.rtol),
                                        atol(), 0, M::width, 1, step.t_next - step.t, at.stop - step.t_next,
                                        member_.end - step.t_next, member_.task.stiffness_limit);
  }

  const Member<M>& member_;
  bool stumbled_ = false;
};

}  // namespace costate::detail::ensemble
