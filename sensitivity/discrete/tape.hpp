// A forward solve that remembers where it evaluated the right-hand side, for the discrete adjoint.
//
// It records whole rounds, so the backward pass sees the same matrices and needs to gather nothing. A
// compiled step writes what its reverse needs straight into the tape. Otherwise each evaluation's point is
// copied, and its costly activations stay on the device that computed them.
#pragma once

#include "sensitivity/discrete/compiled_reverse_step.hpp"
#include "solvers/drivers/host/forward_pass.hpp"

namespace costate::detail {

class Tape final : public ForwardPass {
 public:
  struct Evaluation {
    const double *t, *y;
    SavedActivations kept;  ///< Null if the activations must be recomputed.
  };

  /// What a round did for one lane.
  struct Move {
    int job;
    bool counts;    ///< Its step was accepted, or it restarted.
    bool arriving;  ///< The outputs at its end are in the log.
    double t, t_next, t_end;
  };

  /// Stages 1 to `stages` of a step; with no stages, stage 0 of a restart.
  struct Entry {
    int lanes, stages;
    const Move* moves;
    const double* context;
    const Tableau* method;
    std::size_t logged;                  ///< The log's items that came before it.
    const Evaluation* evaluations;       ///< Null for a compiled step.
    std::array<const double*, 2> saved;  ///< What that has saved; see CompiledReverseStep::Arguments.
  };

  /// Records the system's rows of the state. `pullback` and the layout must outlive the tape, and its tasks
  /// need a log.
  Tape(PreparedModel& prepared, const Equations& equations, const Signature& pullback,
       const ActivationLayout& layout);

  void forget() override;

  const std::vector<Entry>& entries() const { return entries_; }

  /// For the entries of the latest solve that have no evaluations. Null if there can be none.
  CompiledReverseStep* reverse_step() const {
    return compiled_ != nullptr ? reverse_steps_[side_by_side()].get() : nullptr;
  }

  /// The matrix of the state at a stage, from 1 to the method's last.
  const double* state_at(const Entry& entry, int stage) const;

 private:
  std::unique_ptr<CompiledStep> compile_step(const Tableau& method) override;
  double* room_to_save(const CompiledStep& step, const Lanes& lanes, int stages) override;
  void evaluate(const Stage& stage) override;
  void solved(const Stage& stage) override;
  void restarted(const char* marked) override;
  void stepped(const Round& round) override;
  std::size_t recorded_bytes() const override;

  void remember(const Stage& stage, SavedActivations kept);
  /// Makes an entry of what is pending, and gives its moves to be filled in.
  Move* commit(const Tableau* method);

  int rows_, context_rows_;
  const Signature& pullback_;
  const ActivationLayout& layout_;
  ActivationStore kept_;
  Program keeping_;  // Waits for the GPU when it is destroyed, which must come before the store is.
  std::array<std::unique_ptr<CompiledReverseStep>, 2> reverse_steps_;  // For one lane, and for several.
  Arena memory_;
  Arena::Mark committed_;
  Stage stage_{};
  std::vector<Evaluation> pending_;
  std::array<const double*, 2> saved_{};
  std::vector<Entry> entries_;
};

}  // namespace costate::detail
