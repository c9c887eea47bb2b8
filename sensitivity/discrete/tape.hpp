#pragma once

#include "solvers/drivers/host/forward_pass.hpp"

namespace costate::detail {

/// A forward solve that remembers where it evaluated the right-hand side, for the discrete adjoint.
/// It records whole rounds, so the backward pass sees the same matrices and needs to gather nothing.
class Tape final : public ForwardPass {
 public:
  struct Evaluation {
    const double *t, *y;
    SavedActivations kept;  ///< Null if the activations must be recomputed.
  };

  struct Entry {
    int lanes;
    const int* jobs;
    const double* context;
    const char* marked;    ///< The lanes that this entry counts for: accepted ones, or restarted ones.
    const char* arriving;  ///< The outputs at these lanes' ends are in the log.
    const double *t, *t_next, *t_end;
    const Tableau* method;
    std::size_t logged;  ///< The log's items that came before it.
    /// Stages 1 to `stages` of a step; with no stages, stage 0 of a restart.
    const Evaluation* evaluations;
    int stages;
  };

  /// Records the system's rows of the state. The layout must outlive the tape, and its tasks need a log.
  Tape(PreparedModel& prepared, const Equations& equations, const ActivationLayout& layout);

  void forget() override;
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  void evaluate(const Stage& stage) override;
  void solved(const Stage& stage) override { remember(stage_ = stage, nullptr); }
  void restarted(const char* marked) override;
  void stepped(const Round& round) override;
  std::size_t recorded_bytes() const override;
  void remember(const Stage& stage, SavedActivations kept);
  void commit(const char* marked, const Round* round);

  int rows_, context_rows_;
  ActivationStore kept_;
  Program keeping_;  // Waits for the GPU when it is destroyed, which must come before the store is.
  Arena memory_;
  Arena::Mark committed_;
  Stage stage_{};
  std::vector<Evaluation> pending_;
  std::vector<Entry> entries_;
};

}  // namespace costate::detail
