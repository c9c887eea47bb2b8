// The search for crossings in a step. Freestanding, like runge_kutta.hpp.
//
// A guard is a function of time and state whose zeros are events. The first guards belong to switches: they
// are positive while the switch is on the side that the right-hand side uses, and never exactly zero.
//
// The functions here and in instant.hpp take one member's environment `e`, which has
//
//   T, guards, switches, first_stop, direction(guard)     what the model is like;
//   curved                                                whether a guard is not affine in time and state;
//   differentiates                                        whether a derivative is being taken;
//   watch[guard], *history, samples[5][guard]             its memory, and scratch.
#pragma once

#include "solvers/methods/runge_kutta.hpp"
#include "src/system/conventions.hpp"

namespace costate::detail {

/// What is remembered of a guard.
template <class T>
struct Watch {
  // Of the latest instant of events.
  T band;   ///< Within this of zero it is on its surface, for all that rounding can tell.
  T noise;  ///< How far the tolerances let it err.
  T value, slope, drift;

  T overshoot;       ///< At a crossing that was found, how far its parabola would go beyond zero. Else zero.
  T reach;           ///< The farthest that it has been from zero since its last event.
  T margin;          ///< What it must exceed to leave its surface.
  signed char side;  ///< Where it is, or on the surface where it is heading; 0 if it rests there.
  bool clear;        ///< It has left the surface.
  bool rebounds;     ///< Its own event has left it with a slope, however small.
  bool restless;     ///< A kink that has come back without having been beyond its noise.
  bool pending, found, follows, fired, pushed, grazes;  ///< See instant.hpp.

  /// Negative once it has crossed.
  COSTATE_PORTABLE T distance(T g) const { return side * g + (clear ? 0 : margin); }
  COSTATE_PORTABLE bool has_crossed(T g) const {
    return clear ? distance(g) <= 0 : distance(g) < 0 || g == -T(tiny_guard);
  }

  /// Takes note of a value that set off no event.
  COSTATE_PORTABLE void pass(T g) {
    reach = worse(reach, ::fabs(g));
    if (!(clear ? has_crossed(g) : ::fabs(g) > margin)) return;
    side = g > 0 ? 1 : g < 0 ? -1 : 0;
    clear = side != 0;
  }
};

struct History {
  double last_crossing, last_jump;
  float interval;        ///< Between the last two crossings.
  int crowded, cascade;  ///< Instants in a row that came too soon, and crossings in this one.
};

/// Times closer than this are one instant. An event that near to an output comes before it in every method.
template <class T>
COSTATE_PORTABLE double nearness(double t, double start, double step) {
  return (sizeof(T) == 4 ? 1e-6 : 1e-13) * worse(::fabs(t - start), ::fabs(step)) + 0x1p-50 * ::fabs(t);
}

/// The time at which a crossing that was found at t takes place: that of an output from number `next` on, or
/// of the stop, if one is near.
template <class Line>
COSTATE_PORTABLE double instant_near(double t, double near, double stop, const Line& line, int next) {
  if (::fabs(stop - t) <= near || line.before(stop, t)) return stop;
  while (next < line.count && line.before(line.time(next), t - line.stride * near)) ++next;
  return next < line.count && ::fabs(line.time(next) - t) <= near ? line.time(next) : t;
}

template <class E>
COSTATE_PORTABLE bool counts(const E& e, int guard) {
  return e.direction(guard) * e.watch[guard].side <= 0;
}

/// Beyond a crossing a trial step follows equations that no longer hold. If a state runs away there, so does
/// its tolerance, and the part of the step that counts may be far off. Such a step is taken again, this much
/// shorter.
constexpr float runaway_share = 0.1F;

template <class T>
COSTATE_PORTABLE bool runs_away(T y0, T y1, T atol, T rtol) {
  return rtol * ::fabs(y1) > 1000 * (atol + rtol * ::fabs(y0));
}

/// Whether an event has been set off on the way to this state.
template <class E>
COSTATE_PORTABLE bool lies_beyond_crossing(E& e, double t, const typename E::T* y) {
  e.values(t, y, e.samples[0]);
  bool any = false;
  COSTATE_EACH(i, e.guards) any = any || (counts(e, i) && e.watch[i].has_crossed(e.samples[0][i]));
  return any;
}

/// Finds the first crossing that is an event. `Path` gives all guards at a fraction of the step.
template <class E, class Path>
class Search {
 public:
  using T = typename E::T;

  COSTATE_PORTABLE Search(E& e, const Path& path, double t, double step, double near)
      : e_(e),
        path_(path),
        step_(static_cast<T>(::fabs(step))),
        elapsed_(static_cast<T>(::fabs((t - e.history->last_crossing) / step))),
        near_(static_cast<T>(near / ::fabs(step))),
        resolution_(
            worse(T(sizeof(T) == 4 ? 0x1p-22 : 0x1p-51), static_cast<T>(0x1p-52 * ::fabs(t / step)))) {}

  /// The crossing's fraction of the step, with its guards marked as pending; or -1. It looks a little beyond
  /// the end, so that rounding does not decide in which step a crossing lies.
  COSTATE_LARGE T run() {
    const T reach = 1 + near_;
    b_ = ::fmin(reach, longest());
    sample(a_, e_.samples[0]);
    sample(b_, e_.samples[4]);
    for (int budget = most_intervals;;) {
      COSTATE_EACH(q, 3) sample(at(q + 1), e_.samples[q + 1]);
      if (budget == most_intervals) COSTATE_EACH(i, e_.guards) guard_rest(i);
      if (--budget > 0 && b_ - a_ > 64 * resolution_ && !is_resolved()) {
        b_ = at(2);
        copy(2, 4);
        continue;
      }
      if (brackets()) return locate();
      if (b_ == reach) return -1;
      const T width = b_ - a_;
      a_ = b_;
      const T next = a_ + ::fmin(2 * width, longest());
      b_ = budget > 0 && next < reach ? next : reach;
      sample(b_, e_.samples[4]);
    }
  }

 private:
  static constexpr int most_intervals = 200;

  /// Five samples determine the usual interpolant. They are uneven, so that no period can hide between them.
  static COSTATE_PORTABLE T share(int q) {
    return T(q == 0 ? 0 : q == 1 ? 0.21 : q == 2 ? 0.52 : q == 3 ? 0.8 : 1);
  }
  COSTATE_LARGE void sample(T s, T* values) const { path_(s, values); }
  COSTATE_PORTABLE T at(int q) const { return q == 4 ? b_ : a_ + share(q) * (b_ - a_); }
  COSTATE_PORTABLE void copy(int from, int to) {
    COSTATE_EACH(i, e_.guards) e_.samples[to][i] = e_.samples[from][i];
  }

  COSTATE_PORTABLE bool fires(int q, int i) const {
    return counts(e_, i) && e_.watch[i].has_crossed(e_.samples[q][i]);
  }

  /// A guard may be flat for long and then pulse, so the samples keep to the time scale of its crossings so
  /// far.
  COSTATE_PORTABLE T longest() const {
    if (!e_.curved) return 2;
    const T interval = static_cast<T>(e_.history->interval) / step_;
    return worse((elapsed_ + a_) / 4,
                 interval > T(1.0 / 16) || interval == 0 ? T(1.0 / 16) : worse(interval, T(1.0 / 256)));
  }

  /// A guard that leaves its surface with no slope is at first smaller than the interpolant's error. That
  /// must not decide its side; but a switch that does leave on the wrong one is still located exactly.
  COSTATE_PORTABLE void guard_rest(int i) {
    Watch<T>& watch = e_.watch[i];
    T largest = 0;
    COSTATE_EACH(q, 5) largest = ::fabs(e_.samples[q][i]) > ::fabs(largest) ? e_.samples[q][i] : largest;
    const T negligible = worse(T(sizeof(T) == 4 ? 1e-5 : 1e-11) * ::fabs(largest), T(1e-6) * watch.noise);
    if (watch.clear || watch.rebounds || ::fabs(watch.slope) * b_ * step_ > negligible) return;
    if (i >= e_.switches) watch.side = 0;
    watch.margin = worse(watch.band, i >= e_.switches ? watch.noise : ::fmin(watch.noise, largest));
  }

  /// Whether an event has been set off at a sample. If not, the guards take note of it.
  COSTATE_PORTABLE bool stops_at(int q) {
    bool any = false;
    COSTATE_EACH(i, e_.guards) any = any || fires(q, i);
    if (!any) COSTATE_EACH(i, e_.guards) e_.watch[i].pass(e_.samples[q][i]);
    return any;
  }

  /// Each guard is so straight that it either keeps away from zero or passes it once.
  COSTATE_PORTABLE bool is_resolved() const {
    bool resolved = true;
    COSTATE_EACH(i, e_.guards) {
      const T first = e_.samples[0][i], last = e_.samples[4][i];
      T bend = 0;
      COSTATE_EACH(q, 3)
      bend = worse(bend, ::fabs(e_.samples[q + 1][i] - first - share(q + 1) * (last - first)));
      const bool apart = e_.watch[i].clear && (first > 0) == (last > 0);
      const T allowed =
          apart ? (::fabs(first) < ::fabs(last) ? ::fabs(first) : ::fabs(last)) / 2
                : worse(::fabs(last - first) / 8, e_.watch[i].clear ? e_.watch[i].band : e_.watch[i].margin);
      resolved = resolved && !(bend > allowed);
    }
    return resolved;
  }

  /// Goes through the samples. If one sets off an event, the interval becomes that from the one before.
  COSTATE_PORTABLE bool brackets() {
    COSTATE_EACH(q, 4) {
      if (stops_at(q + 1)) {
        const T from = at(q);
        b_ = at(q + 1);
        a_ = from;
        copy(q + 1, 4);
        return true;
      }
      copy(q + 1, 0);
    }
    return false;
  }

  /// The Illinois method, with bisection where that is of no use.
  COSTATE_PORTABLE T locate() {
    T weight = 1;
    for (int round = 0, last_end = -1; b_ - a_ > resolution_ && round < 80; ++round) {
      T fraction = 1;
      COSTATE_EACH(i, e_.guards) {
        const Watch<T>& watch = e_.watch[i];
        const T before = weight * watch.distance(e_.samples[0][i]),
                own = before / (before - watch.distance(e_.samples[4][i]));
        const T guess = round < 12 && watch.clear && own > 0 ? own : T(0.5);
        if (fires(4, i) && guess < fraction) fraction = guess;
      }
      const T low = a_ + resolution_ / 2, high = b_ - resolution_ / 2, wanted = a_ + fraction * (b_ - a_);
      const T middle = wanted < low ? low : wanted > high ? high : wanted;
      sample(middle, e_.samples[2]);
      const int end = stops_at(2) ? 4 : 0;
      if (end == 4) {
        copy(2, 4);
        b_ = middle;
      } else {
        copy(2, 0);
        a_ = middle;
      }
      weight = end != last_end ? 1 : end == 4 ? weight / 2 : weight * 2;
      last_end = end;
    }
    return mark();
  }

  COSTATE_PORTABLE void measure_overshoots() {
    constexpr T apart = T(0.01);
    sample(b_ - apart, e_.samples[1]);
    sample(b_ + apart, e_.samples[3]);
    COSTATE_EACH(i, e_.guards) {
      const T rise = (e_.samples[3][i] - e_.samples[1][i]) / 2;
      const T bend = e_.samples[3][i] + e_.samples[1][i] - 2 * e_.samples[4][i];
      e_.watch[i].overshoot = ::fabs(rise / bend * rise) / 2;
    }
  }

  COSTATE_PORTABLE void sample_halves() {
    sample(0, e_.samples[0]);
    sample(T(0.5), e_.samples[1]);
    sample(1, e_.samples[3]);
  }
  /// After that: whether a guard moves faster in the second half of the step than in the first.
  COSTATE_PORTABLE bool speeds_up(int i) const {
    return ::fabs(e_.samples[3][i] - e_.samples[1][i]) >
           T(1.001) * ::fabs(e_.samples[1][i] - e_.samples[0][i]);
  }

  /// An event comes just before its crossing, so a ball is never below the floor. A switch comes just after,
  /// where its new side is defined; unless its guard is flat there, and so cannot say how the time moves.
  ///
  /// On the way to a singularity the steps shrink until they are all one instant. A guard that slows down
  /// there grazes. One that speeds up, as in a spike, has its event at the end of the step at the latest,
  /// since the interpolant's derivatives do not hold beyond.
  COSTATE_PORTABLE T mark() {
    bool after = false, spikes = near_ > T(1e-3);
    if (e_.differentiates) measure_overshoots();
    if (spikes) sample_halves();
    sample(b_ + near_, e_.samples[2]);
    COSTATE_EACH(i, e_.guards) {
      Watch<T>& watch = e_.watch[i];
      watch.pending = fires(4, i);
      watch.grazes = sizeof(T) == 8 && near_ > 1 && !speeds_up(i);
      spikes = spikes && (!watch.pending || (speeds_up(i) && e_.direction(i) != kink_direction));
      after = after || (watch.pending && i < e_.switches &&
                        (!watch.clear || ::fabs(e_.samples[2][i]) != T(tiny_guard)));
    }
    return spikes && a_ > 1 ? 1 : after ? b_ : a_;
  }

  E& e_;
  const Path& path_;
  const T step_, elapsed_, near_, resolution_;
  T a_ = 0, b_ = 1;
};

}  // namespace costate::detail
