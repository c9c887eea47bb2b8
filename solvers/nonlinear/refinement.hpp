// When the iterative refinement of a costate has gone far enough, and when new factors would be quicker.
// Freestanding.
#pragma once

#include "solvers/nonlinear/convergence.hpp"

namespace costate::detail {

/// The relative error that may be left in the solution of an implicit stage on the way back.
COSTATE_PORTABLE double costate_accuracy(double rtol) { return ::fmin(::fmax(1e-3 * rtol, 1e-13), 1e-5); }

/// The size of a correction. It is measured as it is, and times the state, where a costate has no unit.
struct Correction {
  /// One entry of the correction, of the corrected costate, and of the state.
  COSTATE_PORTABLE void add(double entry, double w, double y) {
    largest[change].add(::fabs(entry));
    largest[size].add(::fabs(w));
    largest[weighted_change].add(::fabs(entry * y));
    largest[weighted_size].add(::fabs(w * y));
  }

  COSTATE_PORTABLE double share() const {
    if (largest[change].value() == 0) return 0;
    return ::fmax(largest[change].value() / largest[size].value(),
                  largest[weighted_change].value() / largest[weighted_size].value());
  }

  enum : int { change, size, weighted_change, weighted_size };
  LargestError<double> largest[4];
};

class Refinement {
 public:
  /// Takes the Correction::share of each round.
  COSTATE_PORTABLE Convergence::Verdict judge(double share, double accuracy) {
    if (share == 0) return Convergence::converged;
    const bool is_first = previous_ == 0;
    const double rate = is_first ? keep_nan(share) : share / previous_;
    previous_ = share;
    // The first correction is the whole solution, and so says less about the rate than later ones do.
    if (!is_first && share * ::fmin(1.0, 4 * rate) <= accuracy) return Convergence::converged;
    return rate <= slowest_rate ? Convergence::goes_on : Convergence::diverged;
  }

 private:
  static constexpr double slowest_rate = 0.4;

  double previous_ = 0;
};

}  // namespace costate::detail
