#pragma once

#include "solvers/flow.hpp"

namespace costate::detail {

/// A forward solve that remembers where it evaluated the right-hand side, for the discrete adjoint.
/// It records whole rounds, so the backward pass sees the same matrices and needs to gather nothing.
class Tape final : public Flow {
 public:
  struct Evaluation {
    const double *t, *y;
    Kept kept;  ///< Null if the activations must be recomputed.
  };

  struct Entry {
    int lanes;
    const int* jobs;
    const double* context;
    const char* marked;  ///< The lanes that this entry counts for: accepted ones, or restarted ones.
    const double *t, *t_next;
    /// Stages 1 to `stages` of a step; with no stages, stage 0 of a restart.
    const Evaluation* evaluations;
    int stages;
  };

  /// Records the first `rows` rows of the state. The layout must outlive the tape.
  Tape(const Graph& graph, const Signature& rhs, Stepping stepping, Workspace& workspace, int rows,
       const KeptLayout& layout, std::size_t budget);

  void record(const Task& task);
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  void evaluate(const Stage& stage) override;
  void restarted(const char* marked) override;
  void stepped(const Round& round) override;
  void commit(const char* marked, const double* t, const double* t_next);

  int rows_, context_rows_;
  KeptStore kept_;
  Program keeping_;  // Waits for the GPU when it is destroyed, which must come before the store is.
  Arena memory_;
  Arena::Mark committed_;
  Stage stage_{};
  std::vector<Evaluation> pending_;
  std::vector<Entry> entries_;
};

}  // namespace costate::detail
