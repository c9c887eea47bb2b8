// The absolute tolerance that the user did not give. Freestanding.
//
// It is a hundredth of rtol times a size, which each state has in its own unit. The size is the state's peak
// so far. Where small values matter, it follows the state down from there; scale_equations.hpp reads from the
// equations how far.
//
// Two things can only be guessed, and are checked at the end of a solve. A state that starts at zero has no
// size yet, and cannot be held to a relative error while it rises like a high power of time. And a state in a
// loop may sink below its tolerance and grow again. If a guess was wrong, the solve is done again with what
// it showed.
#pragma once

#include "solvers/control/controller.hpp"
#include "src/system/conventions.hpp"

namespace costate::detail {

/// What an accepted step did to a state, or to the largest entry of a field.
template <class T>
struct Change {
  T before, after;  ///< Magnitudes.
  bool crosses;     ///< It has changed its sign.
  T growth;   ///< Its slope at the end times the step, over its value there. Read only while it `is_sunk`.
  T tangent;  ///< The largest, for a change of the size that matters. Read only if it `needs_tangent`.
};

template <class T>
COSTATE_PORTABLE bool changes_sign(T before, T after) {
  return ::copysign(T(1), before) * after < 0 && before != 0;
}

/// The lesser of two magnitudes, where zero does not count.
template <class T>
COSTATE_PORTABLE T least_positive(T a, T b) {
  return b > 0 && (a == 0 || b < a) ? b : a;
}

/// Whether an implicit step is so long that stiffness, and not the rounding of the time, may be what makes a
/// rate seem noisy.
COSTATE_PORTABLE bool may_damp(double h, double t) { return h > 1e-7 * ::fabs(t); }

/// The times of that step.
struct StepTimes {
  double origin;  ///< The latest restart.
  double start, end;
};

template <class T>
class Scale {
 public:
  static constexpr T least = sizeof(T) == 4 ? T(1e-24) : static_cast<T>(1e-280);

  /// Before a member's first solve. `smallest` is the least initial magnitude of its states that is not zero.
  COSTATE_PORTABLE void plan(const ScaleGroup& group, T smallest) {
    depth_ = group.depth;
    in_loop_ = group.in_loop;
    is_tangent_ = group.is_tangent;
    knows_seed_ = false;
    guess_ =
        worse(T(1e-3) * (is_tangent_ ? tangent_margin : margin()) * (smallest > 0 ? smallest : 1), least);
  }

  /// Before each solve.
  COSTATE_PORTABLE void start(T magnitude) {
    guessed_ = young_ = magnitude == 0;
    peak_ = trough_ = magnitude;
    size_ = young_ ? guess_ : worse(magnitude, least);
    needed_ = static_cast<T>(COSTATE_INFINITY);
    noise_ = loudest_ = tangent_ = 0;
    is_signal_ = !young_;
    steep_ = crossed_ = regrew_ = false;
    rises_ = 0;
  }

  COSTATE_PORTABLE T tolerance(T rtol) const {
    return worse(worse(T(floor_share) * rtol * size_, noise_), least / 10000);
  }
  COSTATE_PORTABLE T size() const { return size_; }
  COSTATE_PORTABLE T peak() const { return peak_; }
  /// It has been exactly zero so far.
  COSTATE_PORTABLE bool unborn() const { return peak_ == 0; }

  COSTATE_PORTABLE bool needs_tangent(const Change<T>& change) const { return unborn() || rests(change); }

  /// It is in a loop, and so far below its size that it has lost its relative accuracy.
  COSTATE_PORTABLE bool is_sunk() const { return in_loop_ && !young_ && trough_ < T(1e-3) * size_; }

  COSTATE_PORTABLE void follow(const Change<T>& change, const StepTimes& times, T rtol) {
    const T magnitude = worse(change.before, change.after);
    peak_ = worse(peak_, magnitude);
    noise_ = 0;
    const bool is_grown = !young_ || comes_of_age(change, times);
    if (rests(change) && change.tangent > 0) return follow_tangent(change.tangent);
    if (!is_grown) return;
    if (in_loop_ && depth_ != Depth::full) watch_for_regrowth(change, magnitude);
    crossed_ = crossed_ || (change.crosses && magnitude > T(1e-3) * size_);
    if (depth_ == Depth::peak || (depth_ == Depth::far && crossed_)) {
      size_ = peak_;
    } else if (magnitude > 0) {
      // The rounding of time leaves an error in a state that is about to reach zero, however short the steps.
      const T blur = T((sizeof(T) == 4 ? 100 * 0x1p-23 : 1000 * 0x1p-52) / floor_share) *
                     static_cast<T>(::fabs(times.end)) * ::fabs(change.after - change.before);
      const T allowed = rtol * static_cast<T>(::fabs(times.end - times.start));
      T size = worse(worse(change.after, size_ / 8), depth_ == Depth::far ? T(1e-12) * peak_ : least);
      if (blur > allowed * size) size = blur / allowed;
      size_ = size < peak_ ? size : peak_;
    }
  }

  /// Keeps the tolerance of the next step, of size h, above what the rounding of the rate adds to it. Says
  /// whether that is more than the state would be allowed otherwise.
  ///
  /// An implicit step `damps` the rounding of a stiff rate, so there the bound may be far too large. It then
  /// holds in full only for a state that is nothing but noise.
  COSTATE_PORTABLE bool allow_for_rounding(T rounding, T h, T magnitude, T rtol, bool damps) {
    const T noise = 32 * ::fabs(h) * rounding;
    noise_ = noise - noise == 0 && rtol > 0 ? noise : 0;
    if (damps) {
      loudest_ = worse(loudest_, noise_);
      is_signal_ = is_signal_ || peak_ > 1000 * loudest_;
      const T most = worse(rtol * magnitude, worse(T(1e-4) * rtol, T(sizeof(T) == 4 ? 1e-6 : 1e-13)) * peak_);
      if (is_signal_ && noise_ > most) noise_ = most;
    }
    return noise_ > T(floor_share) * rtol * magnitude && 2 * noise_ > tolerance(rtol);
  }

  /// After a solve: corrects the guesses. True if one was wrong, and the solve must be done again.
  COSTATE_PORTABLE bool revise() {
    const T reached = unborn() ? margin() * trough_ : (is_tangent_ ? tangent_margin : margin()) * peak_;
    // At a singular start, a state is first right at about its guess, whatever that is. So a seed counts
    // once.
    const bool by_seed = !knows_seed_ && needed_ < reached;
    const T needed = by_seed ? needed_ : reached;
    const bool was_loose = guessed_ && needed > 0 && guess_ > 10 * needed && guess_ > least;
    if (was_loose) guess_ = worse(needed / 100, least);
    knows_seed_ = knows_seed_ || (was_loose && by_seed);
    if (regrew_) depth_ = Depth::full;
    return was_loose || regrew_;
  }

 private:
  static constexpr T tangent_margin = 30;

  COSTATE_PORTABLE T margin() const { return depth_ == Depth::full ? T(1e-4) : 1; }

  COSTATE_PORTABLE bool rests(const Change<T>& change) const {
    return depth_ == Depth::full && change.before == change.after;
  }

  /// A state at rest says nothing of how deep its tangents sink before they grow again. So its size follows
  /// them down.
  COSTATE_PORTABLE void follow_tangent(T tangent) {
    const T size = worse(worse(tangent, tangent < tangent_ ? size_ / 8 : size_), least);
    const T most = young_ ? guess_ : peak_;
    size_ = size < most ? size : most;
    tangent_ = tangent;
  }

  /// A state that started at zero needs no guess once it has passed that, or rises no faster than t^2.5.
  COSTATE_PORTABLE bool comes_of_age(const Change<T>& change, const StepTimes& times) {
    if (unborn()) {
      trough_ = worse(trough_, change.tangent);
      return false;
    }
    if (worse(change.before, change.after) < guess_) {
      if (is_tangent_ || change.before == 0 || times.start == times.origin) return false;
      const auto ratio = static_cast<T>((times.end - times.origin) / (times.start - times.origin));
      const T growth = change.after / change.before;
      if (!(growth * growth <= ratio * ratio * ratio * ratio * ratio)) {
        steep_ = true;
        return false;
      }
      // What it has now may be the seed of all its growth.
      if (depth_ == Depth::full) needed_ = (steep_ ? 1 : 10) * change.after;
    }
    young_ = false;
    size_ = trough_ = peak_;
    return true;
  }

  /// A source lifts a state within a step or two. Growth from its own value takes many; or, in a long
  /// implicit step, which damps it, it shows in the slope.
  COSTATE_PORTABLE void watch_for_regrowth(const Change<T>& change, T magnitude) {
    rises_ = static_cast<unsigned char>(static_cast<int>(change.after > change.before) *
                                        (rises_ < 4 ? rises_ + 1 : 4));
    if (is_sunk()) {
      const bool climbs = rises_ == 4 && magnitude > 30 * trough_ && magnitude > T(1e-5) * size_;
      regrew_ = regrew_ || climbs || (change.growth > 3 && magnitude < T(1e-5) * size_);
    }
    if (magnitude < trough_ || magnitude > T(0.03) * size_) trough_ = magnitude;
  }

  T guess_, size_, peak_, noise_, loudest_;
  T trough_;   // The least magnitude since it sank. While it is unborn, the peak of its tangents.
  T tangent_;  // The largest, after its latest step at rest.
  T needed_;   // The largest guess that will do.
  Depth depth_;
  bool in_loop_, is_tangent_, guessed_, young_, steep_, crossed_, regrew_, knows_seed_;
  bool is_signal_;  // It has stood clear of its noise.
  unsigned char rises_;
};

/// Says when to ask how much rounding there is in the rates, which costs an evaluation.
class RoundingWatch {
 public:
  /// After each trial. Rounding shows as rejections, or as steps that do not grow.
  COSTATE_PORTABLE bool is_due(bool rejected) {
    const bool again = rejected && rejected_;
    rejected_ = rejected;
    return ++waited_ >= interval || again || matters_;
  }
  COSTATE_PORTABLE void found(bool matters) {
    matters_ = matters;
    waited_ = 0;
  }

 private:
  static constexpr int interval = 64;

  unsigned char waited_ = 0;
  bool rejected_ = false, matters_ = false;
};

}  // namespace costate::detail
