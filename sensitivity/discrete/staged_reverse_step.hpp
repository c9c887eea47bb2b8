// Goes back through a step of the tape stage by stage, for all its lanes at once. It is the host's `step` of
// reverse_stage.hpp, for implicit steps and for models whose step is not compiled.
//
// The next pullback needs only a part of a stage's cotangent. The rest is passed on while a GPU works on
// that.
#pragma once

#include "sensitivity/discrete/stage_solver.hpp"
#include "sensitivity/discrete/step_cotangents.hpp"
#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

/// Of the system's `rhs` or `residual`.
Signature pullback_of(const System& system, const std::vector<Expr>& values);

class StagedReverseStep {
 public:
  /// `pullback` is that of the right-hand side. The layout must outlive it.
  StagedReverseStep(PreparedModel& prepared, const Signature& pullback, const ActivationLayout& layout);

  /// Turns the cotangents of an entry into those of its first state and its first stage, and gives the work.
  /// Meanwhile it prepares the entry that comes next, which is `earlier`, with the cotangents `coming`.
  Stats run(const Tape::Entry& entry, StepCotangents& cotangents, const Tape::Entry& earlier,
            StepCotangents& coming);

  std::array<Program*, 3> programs() { return {&restoring_, &recomputing_, &of_residual_}; }

 private:
  struct Step;

  PreparedModel& prepared_;
  Program restoring_, recomputing_, of_residual_, integrand_;
  std::optional<StageSolver> stages_;  // Made for the first implicit step.
  std::vector<double> bar_, owed_bar_, w_;
};

}  // namespace costate::detail
