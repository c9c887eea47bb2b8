// Evaluates any expression of a model along its solution, such as a sensor's reading or a flux, where `solve`
// gives only the states.
#pragma once

#include <costate/solver.hpp>

namespace costate {

/// An expression's entries at each output time, in the caller's order. A member that failed or was stopped
/// has NaN at the times it did not reach.
class Prediction : public Result {
 public:
  /// Member after member, time after time.
  std::vector<double> values() const;
  /// One member's part of that.
  std::vector<double> values(std::size_t member) const;
};

/// Solves once and evaluates `expr`, which may use all that Loss::observed may. At the output of
/// Batch::until, data are missing.
Prediction predict(const Model& model, const Parameters& parameters, const Batch& batch, const Expr& expr,
                   Options options = {});

}  // namespace costate
