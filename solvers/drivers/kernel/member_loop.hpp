// A GPU thread's driver of the stepping loop. It takes one member from round to round and through its events,
// and pauses when the tape is full. Freestanding.
#pragma once

#include "solvers/drivers/kernel/turn.hpp"

namespace costate::detail::ensemble {

template <class M>
class MemberLoop {
 public:
  using T = typename M::T;

  COSTATE_PORTABLE explicit MemberLoop(const Member<M>& member) : member_(member) {
    go_to_start();
    plan_scales<T>(at.scales, at.y);
    start_scales<T>(at.scales, at.y);
    M::tolerances(0, nullptr, member.own, member.p, nullptr, tolerance_factors_);
  }

  /// Goes back to the start, with the guesses that the scales have now.
  COSTATE_PORTABLE void start_again() {
    go_to_start();
    start_scales<T>(at.scales, at.y);
  }

  /// Goes on until the end, a failure, or `until` moves. The client sees each of those, and may fail the
  /// member. A thread that is not `active` only keeps the others of its warp company; see `any_steps`.
  template <class Client>
  COSTATE_PORTABLE void advance(bool active, unsigned until, Client& client) {
    for (double near = nearness<T>(at.t, at.t, 0);;) {
      begin_turn<M::multiplies_in_warps>();
      T automatic[M::scales + 1];
      COSTATE_EACH(g, M::scales)
      automatic[g] = at.scales.at(g).tolerance(static_cast<T>(member_.task.settings.rtol));
      const Tolerance<M> atol{member_.arguments.atol, automatic, tolerance_factors_};
      if constexpr (M::has_events) {
        if (active) take_events(until, near, atol, client);
      }
      const bool steps = active && !at.control.done && at.moves() < until;
      if (!any_steps<M>(steps)) return;
      if constexpr (M::multiplies_in_warps) active = steps;
      if constexpr (M::fixed && !M::reverses && !M::implicit && !M::has_events && !M::multiplies_in_warps)
        run_ahead(client.next_time);

      Step<M, M::width> step;
      NewtonMatrix<M> matrix;
      T terms[M::terms][M::width]{}, work[M::width], base[M::width], trial_slope[M::width];
      Turn<M, Client> turn{member_, at,    client, atol, near,        step,
                           matrix,  terms, work,   base, trial_slope, !steps};
      take_round(turn);
      // A stiff member would run out of steps in the end. Another kernel takes it over.
      if (M::detects_stiffness && steps && at.control.outcome.stiff)
        at.control.fail(Status::max_steps, at.t, at.control.size);
    }
  }

  Cursor<M> at;

 private:
  /// All but the scales.
  COSTATE_PORTABLE void go_to_start() {
    Control& control = at.control = {};
    at.t = control.start = control.reviewed = member_.start;
    control.end = member_.end;
    control.size = member_.first_step();
    control.limit = member_.task.max_steps;
    at.events = {};
    COSTATE_EACH(i, M::width) at.slope[i] = 0;
    M::initial(static_cast<T>(member_.start), member_.given, member_.own, member_.p, nullptr, at.y);
    if (!M::has_events) at.leave(member_);
  }

  template <class Client>
  COSTATE_PORTABLE void take_events(unsigned until, double near, const Tolerance<M>& atol, Client& client) {
    Phase& phase = at.events.phase;
    while (phase != Phase::stepping && at.ok()) {
      const bool jumps = phase == Phase::jumping;
      if (jumps && at.moves() >= until) return;
      Events<M> events(member_, atol, at.events, at.slope);
      phase = go_through_instant(phase, {at.t, at.control.outcome.stats.steps > 0, near}, at.control, events,
                                 at.y, [&](bool only_before) { return client.pass(at, only_before); });
      if (jumps) client.jumped(at.t, events);
      if (phase == Phase::stepping) at.leave(member_);
    }
  }

  /// Takes the fixed steps that end well before the next output and the stop, with no thought of either. If
  /// the state is then not finite, it leaves them to the stepping loop, which will learn when that happened.
  COSTATE_PORTABLE void run_ahead(double next_output) {
    Control& control = at.control;
    auto& stats = control.outcome.stats;
    const double until = member_.before(next_output, control.stop) ? next_output : control.stop,
                 room = ::fabs(until - at.t) / control.size - 1.5, size = member_.stride * control.size;
    if (!(room >= 1) || at.fresh || stumbled_) return;
    const unsigned allowed = control.limit - stats.steps - 1,
                   count = room < allowed ? static_cast<unsigned>(room) : allowed;

    Step<M, M::width> step;
    step.h = {static_cast<T>(size)};
    COSTATE_EACH(i, M::width) step.y0[i] = at.y[i], step.k[0][i] = at.slope[i];
    for (unsigned done = 0; done < count; ++done) {
      step.t = control.origin + (control.count + done) * size;
      step.t_next = step.t + size;
      step.take(member_);
      COSTATE_EACH(i, M::width) step.y0[i] = step.y1[i], step.k[0][i] = step.k[M::last][i];
    }
    stumbled_ = !all_finite(step.y0, M::width) || !all_finite(step.k[0], M::width);
    if (stumbled_) return;
    COSTATE_EACH(i, M::width) at.y[i] = step.y0[i], at.slope[i] = step.k[0][i];
    control.count += count;
    stats.steps += count;
    stats.rhs_evals += count * M::last;
    at.t = control.origin + control.count * size;
  }

  const Member<M>& member_;
  T tolerance_factors_[M::width / M::rows];
  bool stumbled_ = false;
};

}  // namespace costate::detail::ensemble
