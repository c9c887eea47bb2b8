// The events of one instant, one jump after the other. Freestanding, like crossings.hpp.
//
// A guard is pending if its event is still to take place. It was found by the search or on arrival, or else
// an earlier jump of this instant has set it off; a switch is pushed if that was only by turning it around. A
// guard follows if its time moves with that of the jump before it, and grazes if its time has no derivative.
//
// Beyond what crossings.hpp needs, the environment has
//
//   rows, live, timed         all rows, those that move, and whether their rates are needed;
//   forward                   1, or -1 for a backward span;
//   is_explicit               whether the steps are explicit and adaptive, and so short for every mode;
//   rate[live], defect[live]  memory;
//   before[live], after[live], previous[rows]   scratch;
//   rhs(t, y, out), values(t, y, out), slopes(t, y, rate, out), noises(t, y, out)
//                             the model, its guards, and how far the tolerances let those err;
//   act(t, cue, y)            which changes y, and says whether it is finite;
//   jumped(t, cue, y)         which comes after it, with the rates in `before` and `after`.
#pragma once

#include "include/costate/status.hpp"
#include "solvers/events/crossings.hpp"
#include "src/graph/operations.hpp"
#include "src/model/marks.hpp"

namespace costate::detail {

template <class E>
class Instant {
 public:
  using T = typename E::T;

  COSTATE_PORTABLE Instant(E& e, double t, T* y) : e_(e), t_(t), y_(y) {}

  /// Needed before the first instant of a solve is opened.
  COSTATE_PORTABLE void reset() {
    *e_.history = {t_, t_, 0, 0, 0};
    COSTATE_EACH(i, e_.guards) {
      e_.watch[i] = {};
      e_.watch[i].clear = true;
    }
  }

  /// After a step, `rate` must hold the interpolant's slope. That is how the computed solution arrives,
  /// whereas in a stiff model the right-hand side magnifies the state's error. It leaves as the right-hand
  /// side says.
  COSTATE_LARGE Status open(bool after_step, double near) {
    if (!e_.timed) return Status::ok;
    e_.rhs(t_, y_, e_.after);
    COSTATE_EACH(i, e_.live) {
      if (!after_step) e_.rate[i] = e_.after[i];
      e_.defect[i] = e_.rate[i] - e_.after[i];
    }
    if (e_.guards == 0) return Status::ok;
    e_.values(t_, y_, e_.samples[0]);
    e_.slopes(t_, y_, e_.rate, e_.samples[1]);
    e_.slopes(t_, y_, e_.after, e_.samples[2]);
    e_.noises(t_, y_, e_.samples[3]);
    e_.history->cascade = 0;
    const Status status = survey(near);
    if (e_.is_explicit && next() >= 0) prefer_right_hand_side();
    return status;
  }

  /// The guard whose event is next, or -1. Switches come first, since the others need the right side's rates;
  /// then what follows from the last jump; then the other crossings, and stops. Any of those may keep a
  /// switch from being pushed back, which comes last.
  COSTATE_PORTABLE int next() const {
    constexpr int none = 6;
    int best = -1, best_rank = none;
    COSTATE_EACH(i, e_.guards) {
      const Watch<T>& watch = e_.watch[i];
      int rank = i >= e_.first_stop ? 3 : i < e_.switches && watch.found ? 0 : watch.follows ? 1 : 2;
      if (watch.pushed) rank = watch.fired ? 4 : 5;
      if (!watch.pending || rank >= best_rank) continue;
      best = i;
      best_rank = rank;
    }
    return best;
  }

  /// Writes the cue of a guard's event.
  COSTATE_PORTABLE void cue_of(int guard, T* cue) const {
    cue[cue_event] = static_cast<T>(guard);
    COSTATE_EACH(i, e_.guards) {
      if (i == guard) cue[cue_follows] = e_.watch[i].follows ? 1 : 0;
    }
  }

  COSTATE_PORTABLE bool stops(const T* cue) const {
    return cue[cue_event] >= e_.first_stop && cue[cue_event] < e_.guards;
  }

  /// Carries out one event.
  COSTATE_LARGE Status jump(const T* cue) {
    const int event = static_cast<int>(cue[cue_event]);
    const bool grazes = e_.differentiates && !is_kink(event) && is_grazed(event), last = stops(cue),
               finite = e_.act(t_, cue, y_);
    COSTATE_EACH(i, e_.live) e_.after[i] = 0;
    if (e_.timed && !last) e_.rhs(t_, y_, e_.after);
    bool matters = event >= e_.switches;
    COSTATE_EACH(i, e_.live)
    matters = matters || !(::fabs(e_.after[i] - e_.rate[i]) <= 2 * ::fabs(e_.defect[i]));
    COSTATE_EACH(i, e_.live) {
      e_.before[i] = !e_.timed ? 0 : grazes && !matters ? e_.after[i] : e_.rate[i];
      e_.rate[i] = e_.after[i];
    }
    e_.jumped(t_, cue, y_);
    if (!finite) return Status::not_finite;
    if (grazes && matters) return Status::grazing;
    if (e_.guards == 0 || last) return Status::ok;
    e_.history->last_jump = t_;
    if (event < e_.guards && ++e_.history->cascade > 16 + 8 * e_.guards) return endless(event);
    e_.values(t_, y_, e_.samples[0]);
    e_.slopes(t_, y_, e_.rate, e_.samples[1]);
    COSTATE_EACH(i, e_.guards) review(i, i == event);
    return Status::ok;
  }

 private:
  COSTATE_PORTABLE bool is_kink(int guard) const {
    return guard < e_.switches && e_.direction(guard) == kink_direction;
  }

  COSTATE_PORTABLE Status endless(int guard) const {
    return guard < e_.switches ? Status::sliding : Status::events_accumulate;
  }

  /// Whether the right-hand side gives a guard no slope at its level, or one that changes much within the
  /// tolerance: like a root, as when a tank runs empty, or in proportion, as near a peak. Then `defect`
  /// becomes how much the rates change within the tolerance.
  COSTATE_PORTABLE bool is_grazed(int guard) {
    Watch<T> watch{};
    COSTATE_EACH(i, e_.guards) {
      if (i == guard) watch = e_.watch[i];
    }
    if (!watch.clear || watch.follows || watch.noise == 0) return false;
    T change[2]{};
    COSTATE_KEEP_ROLLED
    for (int far = 0; far < 2; ++far) {
      const T back = e_.forward * watch.noise / ::fabs(watch.slope) * (far == 0 ? T(0.25) : 1);
      COSTATE_EACH(i, e_.rows) e_.previous[i] = y_[i] - (i < e_.live ? back * e_.rate[i] : 0);
      e_.rhs(t_, e_.previous, e_.before);
      e_.slopes(t_, e_.previous, e_.before, e_.samples[4]);
      COSTATE_EACH(i, e_.guards)
      change[far] += i == guard ? (e_.forward * e_.samples[4][i] + watch.drift) / watch.slope - 1 : 0;
    }
    const bool like_root =
        change[1] > T(0.05) && change[1] > T(1.5) * change[0] && change[1] < T(2.8) * change[0];
    // The relative error of the derivative is about that of the guard over its overshoot.
    const bool near_peak = watch.overshoot > 0 && watch.overshoot < 25 * watch.noise && change[1] > T(0.005);
    if (!watch.grazes && !like_root && !near_peak) return false;
    COSTATE_EACH(i, e_.live)
    e_.defect[i] = worse(::fabs(e_.defect[i]), op::finite(::fabs(e_.before[i] - e_.rate[i])));
    return true;
  }

  /// The interpolant's slope errs by about the tolerance over the step's length, which is much in short
  /// steps. Where nothing is stiff the right-hand side does better, unless a guard's slope is in doubt.
  COSTATE_PORTABLE void prefer_right_hand_side() {
    bool is_sound = true;
    COSTATE_EACH(i, e_.guards) is_sound = is_sound && (!e_.watch[i].pending || agree(i));
    COSTATE_EACH(i, e_.live) is_sound = is_sound && e_.defect[i] - e_.defect[i] == 0;
    COSTATE_EACH(i, e_.live) e_.rate[i] = is_sound ? e_.after[i] : e_.rate[i];
  }

  /// Finds what is pending on arrival, and whether events have come to follow each other without end.
  COSTATE_PORTABLE Status survey(double near) {
    History& history = *e_.history;
    const double interval = ::fabs(t_ - history.last_crossing);
    bool crowded = interval <= 16 * near, lost = false;
    COSTATE_EACH(i, e_.guards) {
      lost = lost || (i >= e_.switches && e_.watch[i].pending && is_lost(i, interval));
      arrive(i, near);
      crowded = crowded || (e_.watch[i].pending && !e_.watch[i].clear && !is_kink(i));
    }
    const int first = next();
    if (first < 0) return Status::ok;
    history.crowded = crowded ? history.crowded + 1 : 0;
    history.interval = static_cast<float>(interval);
    history.last_crossing = t_;
    return lost                                   ? Status::events_accumulate
           : history.crowded > 16 + 4 * e_.guards ? endless(first)
                                                  : Status::ok;
  }

  /// Whether the interpolant and the right-hand side give a guard about the same slope.
  COSTATE_PORTABLE bool agree(int i) const {
    return ::fabs(e_.samples[1][i] - e_.samples[2][i]) <= ::fabs(e_.samples[1][i]) / 2;
  }

  /// A bounce too small to be seen, or too small for the tolerance, would end in a fall through the floor.
  COSTATE_PORTABLE bool is_lost(int i, double interval) const {
    const Watch<T>& watch = e_.watch[i];
    if (!watch.clear)
      return ::fabs(watch.slope * (t_ - e_.history->last_jump)) <=
             worse(1000 * watch.band, 10 * watch.margin);
    return !agree(i) && e_.history->interval > 0 &&
           ::fabs(e_.samples[1][i]) * interval <= 10 * e_.samples[3][i];
  }

  COSTATE_PORTABLE void arrive(int i, double near) {
    Watch<T>& watch = e_.watch[i];
    const double since_jump = ::fabs(t_ - e_.history->last_jump);
    const T g = e_.samples[0][i], slope = e_.forward * e_.samples[1][i],
            plain = e_.forward * e_.samples[2][i];
    watch.band = T(2 * tiny_guard) + static_cast<T>(2 * near) * op::finite(::fabs(slope)) +
                 (watch.pending || !watch.clear ? 2 * ::fabs(g) : 0);
    watch.noise = 4 * op::finite(e_.samples[3][i]);
    watch.value = g;
    // Which way it heads is best known from the right-hand side, unless stiffness has spoilt that.
    watch.drift = agree(i) || (!watch.clear && watch.drift == 0) ? 0 : op::finite(slope - plain);
    watch.slope = plain + watch.drift;
    watch.grazes = (watch.pending && watch.grazes) || !(::fabs(plain) > T(1e-3) * ::fabs(slope));
    const bool starts = watch.side == 0 && watch.clear;
    if (starts) {
      watch.clear = ::fabs(g) > watch.band;
      watch.side = i < e_.switches ? 1 : 0;
    }
    const T allowed = watch.restless ? worse(watch.band, watch.noise) : watch.band;
    const bool misplaced = i < e_.switches && (g < -allowed || g == -T(tiny_guard));
    watch.found = watch.pending = watch.pending || is_set_off(i, g, watch.slope, misplaced);
    watch.fired = watch.pushed = false;
    watch.rebounds = watch.rebounds && !watch.clear;
    // A switch that leaves its surface from rest does so at the jump that let it go. One that is on its way
    // across at the start has its own time.
    watch.follows = !watch.clear && !(starts && slope != 0) &&
                    (since_jump <= near || (slope != 0 && ::fabs(slope) * since_jump <= 16 * ::fabs(g)));
    if (!watch.pending) settle(i, g, watch.slope);
  }

  /// Whether a guard is on its surface and heading across, or has been moved beyond it.
  COSTATE_PORTABLE bool is_set_off(int i, T g, T slope, bool moved) const {
    const Watch<T>& watch = e_.watch[i];
    if (watch.side == 0 || !counts(e_, i) || (i >= e_.switches && !watch.clear)) return false;
    if (::fabs(g) <= watch.band && slope != 0) return watch.side * slope < 0;
    return moved && watch.side * g <= 0;
  }

  /// Takes note of where a guard is left that is not pending. A stiff state is about to shed its error, which
  /// may take it back across. A restless kink keeps its side within the tolerance, since the state has come
  /// to rest on it.
  COSTATE_PORTABLE void settle(int i, T g, T slope) {
    Watch<T>& watch = e_.watch[i];
    watch.overshoot = 0;
    watch.margin = watch.drift != 0 || watch.restless ? worse(watch.band, watch.noise) : watch.band;
    watch.reach = worse(watch.reach, ::fabs(g));
    watch.clear = watch.restless ? g > watch.margin : ::fabs(g) > watch.band;
    const T toward = i < e_.switches ? 1 : watch.clear ? g : g == g ? slope : 0;
    watch.side = toward > 0 ? 1 : toward < 0 ? -1 : 0;
  }

  /// Looks at a guard again after a jump.
  COSTATE_PORTABLE void review(int i, bool fired) {
    Watch<T>& watch = e_.watch[i];
    if (fired && i < e_.switches) watch.drift = -watch.drift;  // Its guard has changed sign.
    const T g = e_.samples[0][i], slope = e_.forward * e_.samples[1][i] + watch.drift;
    const bool moved = ::fabs(g - watch.value) > watch.band;
    if (fired) {
      watch.pending = watch.found = watch.clear = false;
      watch.restless = is_kink(i) && watch.reach <= watch.noise;
      watch.reach = 0;
    }
    watch.rebounds =
        i >= e_.switches && (fired || watch.rebounds) && ::fabs(slope) > T(1e-6) * ::fabs(watch.slope);
    watch.fired = fired;
    if (watch.pending && (i >= e_.switches || (watch.found && !moved))) {
      watch.follows = watch.follows || moved || !(::fabs(slope - watch.slope) <= T(1e-3) * ::fabs(slope));
    } else {
      watch.follows = watch.pending = is_set_off(i, g, slope, moved || (watch.pending && !watch.pushed));
      watch.found = false;
      watch.pushed = watch.pending && i < e_.switches && ::fabs(g) <= watch.band && slope != 0;
    }
    watch.value = g;
    watch.slope = slope;
    if (!watch.pending) settle(i, g, slope);
  }

  E& e_;
  const double t_;
  T* const y_;
};

}  // namespace costate::detail
