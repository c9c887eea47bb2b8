// A product with the Hessian from central differences of tight gradients.
//
// The exact product reads the right-hand side wherever the time of a jump moves. For a stiff state, that is
// the state's error times its fast rate, and may have nothing of the true slope. A gradient reads the
// interpolant's slope instead, so its differences stay right.
//
// The exact product also fails where the equations have no second derivative, as where a root reaches zero,
// though the loss may have one.
#pragma once

#include <costate/objective.hpp>

#include "src/train/unknowns.hpp"

namespace costate::detail {

class GradientDifferences {
 public:
  /// Whether a product failed, or took implicit steps through jumps whose times move.
  static bool are_needed(const Result& product);

  GradientDifferences(const Model& model, const Batch& batch, const Loss& loss, const Options& options,
                      const Ranks& ranks);

  /// `exact`, unless it failed or differences contradict it, and they agree with each other. The other
  /// arguments are those of Curvature::product.
  Gradient confirmed(const Gradient& exact, const Parameters& parameters, const Batch& batch,
                     const Parameters& direction, const Batch* own);

 private:
  Objective objective_;
  std::vector<Tie> own_;
};

}  // namespace costate::detail
