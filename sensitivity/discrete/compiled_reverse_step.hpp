// The reverse of a CompiledStep: one program that goes back through its stages, and one that goes back
// through its interpolant. They read what the step has saved of each stage, and sum the gradient as they go.
#pragma once

#include "solvers/methods/compiled_step.hpp"

namespace costate::detail {

class CompiledReverseStep {
 public:
  /// Matrices with a column for each lane.
  struct Arguments {
    int lanes;
    const double *h, *context;
    std::array<const double*, 2>
        saved;  ///< Of the step's stages, and of those that only its interpolant has.
    const double* y1_bar;
    const double* carried;  ///< The cotangent of the last stage, from the step after.
  };

  /// The cotangents that outputs inside the step give.
  struct OfInterpolant {
    const double* y0_bar;
    Rows<double> terms_bar;
  };

  /// `pullback` is that of the right-hand side: a function of time, state, context and cotangent. Gives null
  /// if the model is too large.
  static std::unique_ptr<CompiledReverseStep> make(const Signature& pullback, std::span<const Expr> rates,
                                                   const Tableau& method, const SavedValues& saved,
                                                   bool reads_time, Workspace& workspace);

  /// Gives the cotangents of the step's first state and of its first stage. `inside` may be null.
  void run(const Arguments& arguments, const OfInterpolant* inside, double* y0_bar, double* k0_bar);

  std::array<Program*, 2> programs() { return {&stages_, &interpolant_}; }

 private:
  class Recorder;

  CompiledReverseStep(const Recorder& recorder, Workspace& workspace);

  const Tableau& method_;
  std::size_t rows_;
  Program stages_, interpolant_;
  std::vector<double> passed_,
      zeros_;  // What the interpolant passes to the stages: y0_bar, y1_bar and k_bar.
};

}  // namespace costate::detail
