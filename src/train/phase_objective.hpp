// The function that an optimiser minimises in one phase of training, which is a stage at one gap weight. It
// is the user's objective as a function of the unknowns, with the stage's horizon, multiple shooting,
// mini-batches and dropout applied.
#pragma once

#include "src/train/optimisers/minimiser.hpp"
#include "src/train/plan.hpp"
#include "src/train/shooting/shooting.hpp"

#include "src/train/objective/curvature.hpp"

namespace costate::detail {

class PhaseObjective {
 public:
  PhaseObjective(Objective& objective, const Phase& phase, const TrainOptions& options);
  PhaseObjective(const PhaseObjective&) = delete;
  PhaseObjective& operator=(const PhaseObjective&) = delete;

  /// Whether it is the objective's own loss.
  bool is_unbroken() const { return !segments_ && std::isinf(phase_.horizon); }
  /// Whether each iteration sees a loss of its own.
  bool is_noisy() const { return pass_length_ > 1 || draws_; }
  /// The iterations in a pass over all members.
  int pass_length() const { return pass_length_; }

  /// Gives the segments their first initial states.
  void guess_starts(Parameters& point);

  /// With the mini-batch and the masks of an iteration, or without one over all members and with no dropout.
  Point at(Parameters point, bool with_gradient, std::optional<int> iteration);
  /// Nothing, and a failure, where the derivatives cannot be had.
  std::optional<NormalEquations> linearise(const Parameters& point, std::string& failure);
  /// The Hessian times a direction, with the same way to fail.
  std::optional<Parameters> multiply(const Point& point, const Parameters& direction, std::string& failure);
  /// Infinite if a solve fails.
  double validation_loss(const Parameters& point);
  /// The given objective's.
  double unbroken_loss(const Parameters& point);
  /// The segments' initial states.
  std::size_t starts() const { return segments_ ? segments_->unknowns() : 0; }

 private:
  /// A batch of the objective that is evaluated, and the unknowns of its members.
  struct View {
    Batch batch;
    std::vector<Tie> ties;
  };

  View view_of(std::span<const std::size_t> members) const;
  View whole_view() const;
  View view_at(int iteration);
  NormalEquations::Columns columns_of(const View& view, const Parameters& point) const;

  Objective& given_;
  const Phase& phase_;
  const TrainOptions& options_;
  int pass_length_ = 1;
  bool draws_ = false;                    // Masks or noise, in each iteration.
  std::unique_ptr<ObjectiveCopy> draft_;  // None if the given objective serves as it is.
  std::optional<Segments> segments_;
  Expr share_;  // How many members each one of a mini-batch stands for.

 public:
  const Unknowns unknowns;
  const Bounds bounds;

 private:
  std::shared_ptr<const Layout> layout_;  // Of the model that is evaluated.
  std::optional<View> whole_;
  std::optional<Objective> rewritten_, validation_;
  std::optional<Residuals> residuals_;
  std::optional<Curvature> curvature_;
  std::vector<std::size_t> order_;
  int ordered_for_ = -1;
};

}  // namespace costate::detail
