// A whole explicit step of a small model as compiled code: one program for its stages and its error, and one
// for its interpolant. The stepping loop around them is the same as for any other model.
#pragma once

#include "solvers/drivers/host/lanes.hpp"
#include "src/backend/program.hpp"

namespace costate::detail {

/// What a step keeps of each stage for its reverse: the time if the equations read it, the first `rows`
/// entries of the state, and the `activations`, each of them in double.
struct SavedValues {
  int rows = 0;
  std::vector<Expr> activations{};
};

class CompiledStep {
 public:
  /// Matrices with a column for each lane.
  struct Arguments {
    const double* times;  ///< A row for each stage.
    const double* sizes;  ///< The step, and the relative tolerance.
    double* saved;        ///< `saved_rows` rows for each stage that is evaluated.
  };

  /// `rhs` is a function of time, state and context. Gives null if the workspace does not compile, or if the
  /// model is too large to gain by it.
  static std::unique_ptr<CompiledStep> make(const Signature& rhs, const Tableau& method,
                                            const SavedValues& saved, Workspace& workspace);

  bool reads_time() const { return reads_time_; }
  int saved_rows() const { return saved_rows_; }
  int directions() const { return trial_.signature().directions; }

  /// The stages and the terms of rows that do not move are not written, and must be zero.
  /// Gives the lanes' stages and `y_next`. The rows of `errors` are the state's, and one for each direction.
  void take(Lanes& lanes, const Arguments& arguments, double* errors) {
    // The first stage is copied, for whatever else reads the stages.
    std::array<double*, Tableau::most_stages + 3> outputs;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    outputs[0] = lanes.y_next.data();
    outputs[1] = errors;
    outputs[2] = arguments.saved;
    for (int s = 0; s <= last_; ++s) outputs[3 + s] = lanes.k[s];
    const std::array<const double*, 6> inputs{arguments.times,    arguments.sizes,      lanes.y.data(),
                                              lanes.slope.data(), lanes.context.data(), lanes.atol.data()};
    trial_.run({lanes.count, inputs.data(), outputs.data()});
  }

  /// After `take`.
  void interpolate(Lanes& lanes, const Arguments& arguments, Rows<double> terms);

 private:
  class Recorder;

  CompiledStep(const Recorder& recorder, Signature trial, Signature interpolant, Workspace& workspace);

  int last_, terms_, saved_rows_;
  bool reads_time_;
  Program trial_, interpolant_;
};

}  // namespace costate::detail
