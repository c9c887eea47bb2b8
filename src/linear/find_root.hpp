// Newton's method for r(z) = 0, from a guess that may be poor. Freestanding, so that the host and generated
// kernels share it.
//
// A step is halved until the next correction, with the same matrix, is smaller than this one. That test does
// not depend on the units of the equations; see Deuflhard, Newton Methods for Nonlinear Problems,
// section 3.3. The iteration ends where only rounding is left, so that a root is as smooth a function as any
// other.
//
// No test of that kind can see a narrow pole, such as that of K / H in a balance of charges, and beyond one
// lies another branch. So the iteration first keeps the sign of every denominator, and crosses one only if it
// must.
#pragma once

#include "src/base/portable.hpp"

namespace costate::detail {

/// The equations `e` have
///
///   size                           the number of unknowns;
///   residual(z, r, rounding)       r, and RootEquations::rounding, which is twice as long;
///   factor(z), solve(x)            which take the Jacobian there, and multiply x by its inverse;
///   guess, signs, counts, step, trial, next, rounding   arrays to work in.
template <class T, class Equations>
class RootFinder {
 public:
  COSTATE_PORTABLE RootFinder(Equations& e, T* z) : e_(e), z_(z) {}

  /// Replaces the guess by the root, or by NaN if it finds none.
  COSTATE_PORTABLE void run() {
    for (int i = 0; i < e_.size; ++i) e_.guess[i] = z_[i];
    Verdict verdict = goes_on;
    COSTATE_KEEP_ROLLED
    for (int round = 0; verdict == goes_on; ++round) {
      verdict = round < most_rounds ? iterate() : stalled();
      // Up against a zero of a denominator, the rounding may be so large that anything passes for a root.
      if (verdict == goes_on || !(is_blocked_ || (verdict == lost && has_met_pole_))) continue;
      for (int i = 0; i < e_.size; ++i) z_[i] = e_.guess[i];
      verdict = goes_on, round = 0;
      crosses_poles_ = true, is_blocked_ = has_met_pole_ = false;
    }
    for (int i = 0; verdict == lost && i < e_.size; ++i) z_[i] = static_cast<T>(COSTATE_NAN);
  }

 private:
  enum Verdict { goes_on, found, lost };

  /// Down an exponential, a round gains only a factor e.
  static constexpr int most_rounds = 800, most_cuts = 200;
  static constexpr T precision = sizeof(T) == 4 ? T(0x1p-23) : T(0x1p-52);
  /// After a step of this relative size, the error is about its square.
  static constexpr T small = sizeof(T) == 4 ? T(1e-5) : T(1e-10);

  COSTATE_PORTABLE Verdict iterate() {
    e_.residual(z_, e_.step, e_.rounding);
    bool is_rounding = true, is_small = true;
    for (int i = 0; i < e_.size; ++i) {
      const T bound = e_.rounding[i] - e_.rounding[i] == 0 ? e_.rounding[i] : 0;
      is_rounding = is_rounding && ::fabs(e_.step[i]) <= precision * bound;
    }
    if (is_rounding) return found;
    e_.factor(z_);
    e_.solve(e_.step);
    size_ = length_ = 0;
    for (int i = 0; i < e_.size; ++i) {
      if (e_.step[i] - e_.step[i] != 0) return lost;
      is_small = is_small && ::fabs(e_.step[i]) <= small * ::fabs(z_[i]);
      size_ = ::fmax(size_, ::fabs(z_[i]));
      length_ = ::fmax(length_, ::fabs(e_.step[i]));
    }
    // An infinite derivative gives a step of zero too.
    if (length_ == 0) return lost;
    for (int i = 0; is_small && i < e_.size; ++i) z_[i] -= e_.step[i];
    return is_small ? found : take_step();
  }

  COSTATE_PORTABLE Verdict take_step() {
    for (int i = 0; i < e_.size; ++i) e_.signs[i] = e_.rounding[e_.size + i];
    is_blocked_ = false;
    COSTATE_KEEP_ROLLED
    for (T share = 1; share > T(1e-30); share /= 2) {  // NOLINT(bugprone-float-loop-counter): it is exact.
      if (!try_step(share)) return lost;
      e_.solve(e_.next);
      // Where the unknowns that move are all held back, the others have only rounding to show.
      const T slack = is_blocked_ ? precision : 0;
      if (norm(e_.next) < (1 - share / 2) * (1 - share / 2) * norm(e_.step) + slack) {
        for (int i = 0; i < e_.size; ++i) z_[i] = e_.trial[i];
        return goes_on;
      }
      if (stalled() == found) return found;
    }
    return lost;
  }

  /// Gives `trial`, and its residual in `next`. Each unknown is held back from its own poles, or a large
  /// system would approach them one after the other. False if one cannot move at all.
  COSTATE_PORTABLE bool try_step(T share) {
    for (int i = 0; i < e_.size; ++i) e_.trial[i] = z_[i] - share * e_.step[i], e_.counts[i] = 1;
    COSTATE_KEEP_ROLLED
    for (int cuts = 0; cuts < most_cuts; ++cuts) {
      e_.residual(e_.trial, e_.next, e_.rounding);
      bool has_crossed = false;
      for (int i = 0; !crosses_poles_ && i < e_.size; ++i) {
        if (e_.rounding[e_.size + i] == e_.signs[i]) continue;
        e_.trial[i] = (e_.trial[i] + z_[i]) / 2;
        e_.counts[i] = 0;
        has_crossed = is_blocked_ = has_met_pole_ = true;
      }
      if (!has_crossed) return true;
    }
    return false;
  }

  /// An unknown that should be zero may hold the rounding of the others, which no step removes.
  COSTATE_PORTABLE Verdict stalled() const { return length_ <= small * size_ ? found : lost; }

  /// Squared, with each entry relative to its unknown. Those that are held back do not count.
  COSTATE_PORTABLE T norm(const T* x) const {
    T sum = 0;
    for (int i = 0; i < e_.size; ++i) {
      const T share = e_.counts[i] * x[i] / (::fabs(z_[i]) + ::fabs(e_.step[i]) + T(1e-3) * length_);
      sum += share * share;
    }
    return sum;
  }

  Equations& e_;
  T* z_;
  T size_ = 0, length_ = 0;  // The largest entries of z and of the step.
  bool crosses_poles_ = false, has_met_pole_ = false;
  bool is_blocked_ = false;  // The latest step has met one.
};

}  // namespace costate::detail
