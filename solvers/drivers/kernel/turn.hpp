// One round of the stepping loop in a GPU thread. A Turn is both the member and the group that
// solvers/control/stepping_loop.hpp works on. Freestanding.
//
// It only refers to its arrays. An array that is indexed at run time must lie in memory, and would take with
// it whatever shares its object.
#pragma once

#include "solvers/control/stepping_loop.hpp"
#include "solvers/drivers/kernel/events.hpp"
#include "solvers/drivers/kernel/newton_matrix.hpp"
#include "solvers/drivers/kernel/scales.hpp"
#include "solvers/methods/rosenbrock.hpp"

namespace costate::detail::ensemble {

template <class M, class AnyControl>
struct Position {
  AnyControl control;
  double t;
  typename M::T y[M::width], slope[M::width];
  Scales<M> scales;
};

/// All that a solve needs to go on. A checkpoint is a copy of it.
template <class M>
struct Cursor : Position<M, Control> {
  bool fresh;
  EventMemory<M> events;

  /// Accepted steps and jumps. Each takes a slot of the tape.
  COSTATE_PORTABLE unsigned moves() const {
    return this->control.outcome.stats.steps + this->control.outcome.stats.events;
  }
  COSTATE_PORTABLE bool ok() const { return this->control.outcome.status == Status::ok; }
  COSTATE_PORTABLE bool stopped() const { return M::stops && this->control.outcome.stopped; }
  COSTATE_PORTABLE bool has_ended() const {
    return this->control.done && (!M::has_events || events.phase == Phase::stepping || !ok());
  }

  /// After the events at a stop.
  COSTATE_PORTABLE void leave(const Member<M>& member) {
    this->fresh = true;
    this->control.leave(this->t, member.task.settings, [&] {
      const double stop = member.next_stop(this->t, member.end);
      if (!M::has_events) return stop;
      const double due = member.schedule[events.due * M::cue + cue_time];
      return member.before(due, stop) ? due : stop;
    });
  }
};

/// `Client` sees the accepted steps; it is an Observer.
template <class M, class Client>
struct Turn {
  using T = typename M::T;
  using Rough = float;
  static constexpr int width = M::width;
  /// Otherwise only the outputs need the interpolant, and its terms take no registers until then.
  static constexpr bool judges_by_terms = M::has_events || M::features_read_states;
  /// Otherwise the new slope is kept together with the new state, which takes fewer registers too.
  static constexpr bool inspects_slope = M::has_events || M::implicit;

  const Member<M>& member;
  Cursor<M>& at;
  Client& client;
  Tolerance<M> atol;
  double& near;  ///< The nearness at the end of the step.
  Step<M, width>& step;
  NewtonMatrix<M>& matrix;
  T (*terms)[width];
  T *work, *base, *trial_slope;
  bool idles;  ///< It only does its share of the warp's products.

  // The member.
  M model{};
  int term_count = M::terms;
  const StepSettings& settings = member.task.settings;
  Control& control = at.control;
  Trial<float> trial{};
  double& t = at.t;
  double t_next = 0, t_end = 0, stage_time = 0;
  bool& fresh = at.fresh;
  bool accepted = false, arriving = false;
  T *y = at.y, *slope = at.slope, *y_next = step.y1;
  T (*k)[width] = step.k;

  COSTATE_PORTABLE double inside(double time) const {
    return ensemble::inside<M>(time, control.origin, control.stop);
  }

  // The group.
  template <class Visit>
  COSTATE_PORTABLE void each(const Visit& visit) {
    if (!M::multiplies_in_warps || !idles) visit(*this);
  }
  template <class Test>
  COSTATE_PORTABLE bool any(const Test& test) const {
    return (!M::multiplies_in_warps || !idles) && test(*this);
  }
  static COSTATE_PORTABLE const Tableau& method() { return M::method(); }
  static COSTATE_PORTABLE bool iterates() { return M::implicit && !M::rosenbrock; }

  // For `attempt_step`.

  COSTATE_PORTABLE void evaluate_fresh_slopes() {
    rare_rate<width>(member, static_cast<T>(stage_time), y, slope);
  }

  COSTATE_PORTABLE void evaluate_trial() {
    if constexpr (M::implicit) {
      M::rhs(static_cast<T>(stage_time), y_next, member.own, member.p, nullptr, work);
    } else {
      rare_rate<M::probes ? M::rows : width>(member, static_cast<T>(stage_time), y_next, work);
    }
  }

  COSTATE_PORTABLE void begin_step() {
    step.t = t;
    step.t_next = t_next;
    step.h = {static_cast<T>(t_next - t)};
    COSTATE_EACH(i, width) step.y0[i] = y[i], k[0][i] = slope[i];
  }

  COSTATE_PORTABLE void take_direct_step() {
    if constexpr (!M::implicit) step.take(member);
    if constexpr (M::rosenbrock) {
      stage_time = inside(t);
      factorise();
      M::by_time(static_cast<T>(stage_time), y, member.own, member.p, nullptr, base);
      take_rosenbrock_step<T>(
          M::method(), width, step, base, work,
          [&](int s, const T* state, T* rate) {
            M::rhs(step.time_of(s), state, member.own, member.p, nullptr, rate);
          },
          [&](T* x) { matrix.solve(false, x); });
    }
    measure_errors();
  }

  COSTATE_PORTABLE void measure_errors() {
    T errors[width], scratch[width];
    step_errors<T, float>(method(), width, step.h, y, y_next, k, static_cast<T>(settings.rtol), atol, errors,
                          scratch);
    COSTATE_EACH(i, width) {
      float& worst = i < M::rows ? trial.state_error : trial.tangent_error;
      worst = worse(worst,
                    static_cast<float>(M::fixed ? keep_nan(y_next[i]) + keep_nan(k[M::last][i]) : errors[i]));
    }
  }

  COSTATE_PORTABLE bool needs_interpolant(const Turn& /*m*/) const {
    return judges_by_terms || member.before(client.next_time, t_next);
  }

  COSTATE_PORTABLE void interpolate() {
    step.extend(member);
    if (judges_by_terms) find_terms(terms);
  }

  COSTATE_PORTABLE void find_terms(T (*found)[width]) const {
    interpolant_terms<T>(method(), width, step.h, y, y_next, k, found);
  }

  COSTATE_PORTABLE void look_for_features() {
    if constexpr (M::has_features && !M::fixed) {
      if (trial.share == 1)
        trial.share = static_cast<float>(
            share_without_features(*this, [&](T share) { return may_hide_feature(share); }));
    }
    if constexpr (M::guards > 0 && !M::fixed) {
      Events<M> events(member, atol, at.events, slope);
      if (trial.share == 1 && runs_beyond_crossing(*this, events, [&] { return y_next; }))
        trial.share = runaway_share;
    }
  }

  COSTATE_PORTABLE bool may_hide_feature(T share) const {
    T inputs[feature_inputs(M::live)], found[survey_results], hidden[M::first_input_row];
    write_feature_inputs(*this, share, M::live, M::features_read_states, inputs);
    M::template survey<true>(static_cast<T>(t), y, member.own, member.p, inputs, found);
    if (found[survey_excursions] > 0 || !(found[survey_rough] > 0)) return found[survey_excursions] > 0;
    M::template hidden<true>(static_cast<T>(t), y, member.own, member.p, inputs, hidden);
    return is_worth_a_step(*this, share, hidden, M::first_input_row, M::scales > 0);
  }

  COSTATE_PORTABLE void keep_last_stages() {
    if (accepted && inspects_slope) COSTATE_EACH(i, width) slope[i] = k[M::last][i];
  }

  // For `solve_implicit_stages`.

  COSTATE_PORTABLE void evaluate_residual() {
    if constexpr (M::has_constraints) {
      M::residual(static_cast<T>(stage_time), y_next, member.own, member.p, nullptr, work);
    } else {
      evaluate_trial();
    }
  }

  static COSTATE_PORTABLE bool is_algebraic(int i) { return M::is_algebraic(i % M::rows); }

  COSTATE_PORTABLE void factorise() {
    matrix.factor(member, static_cast<T>(stage_time), y, static_cast<T>(method().diagonal) * step.h.value,
                  true);
  }

  COSTATE_PORTABLE void begin_stage(int s) {
    stage_time = step.time_of(s);
    stage_state<T>(method(), s, width, step.h, y, k, base);
    weigh<T>(method().guess[s], s, width, k, trial_slope);
  }

  COSTATE_PORTABLE T* stage_slope(const Turn& /*m*/, int /*s*/) const { return trial_slope; }
  COSTATE_PORTABLE void solve(const Turn& /*m*/) const {
    COSTATE_EACH(part, width / M::rows) matrix.solve(false, work + part * M::rows);
  }
  COSTATE_PORTABLE void end_stage(int s) { COSTATE_EACH(i, width) k[s][i] = trial_slope[i]; }

  // For `take_round`.

  COSTATE_PORTABLE void attempt() { attempt_step(*this); }

  COSTATE_PORTABLE void inspect() {
    if (M::has_events && accepted) near = nearness<T>(t_next, member.start, t_next - t);
    if constexpr (M::guards > 0) {
      if (accepted && !control.done) end_at_crossing();
    }
    if constexpr (M::scales > 0) each([&](const Turn& m) { follow_step(at.scales, m, accepted ? 0 : 1); });
  }

  /// A member arrives there with the interpolant's slope.
  COSTATE_PORTABLE void end_at_crossing() {
    Events<M> events(member, atol, at.events, slope);
    const NestedBasis<T> basis{M::terms, cut_at_crossing(*this, events, near, member, client.output)};
    if (basis.s != 1) COSTATE_EACH(i, M::live) slope[i] = basis.slope(terms, i) / step.h.value;
  }

  COSTATE_PORTABLE void record() {
    if (!accepted) return;
    if constexpr (judges_by_terms) {
      client.accept(*this, terms);
    } else {
      T own_terms[M::terms][width]{};
      if (trial.interpolates) find_terms(own_terms);
      client.accept(*this, own_terms);
    }
  }

  COSTATE_PORTABLE void keep_states() {
    if (!accepted) return;
    COSTATE_EACH(i, width) y[i] = y_next[i];
    if (!inspects_slope) COSTATE_EACH(i, width) slope[i] = k[M::last][i];
  }

  /// MemberLoop takes the events, since it may have to pause between them.
  COSTATE_PORTABLE void arrive() {
    if (M::has_events) {
      at.events.phase = Phase::arriving;
    } else {
      at.leave(member);
    }
  }
};

}  // namespace costate::detail::ensemble
