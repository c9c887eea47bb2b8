#pragma once

#include "solvers/integrator.hpp"
#include "solvers/members.hpp"
#include "solvers/trajectory.hpp"
#include "src/runtime/program.hpp"

namespace costate::detail {

/// For how many lanes the host handles the outputs in about the time that a GPU takes for a stage.
constexpr int lanes_in_a_wait = 256;

/// Solves forward along members' timelines and interpolates the outputs. Its program takes time, state and
/// context, and gives the derivative.
class Flow : protected Problem {
 public:
  struct Task {
    std::span<const Timeline> timelines;  ///< One for each job.
    const double *initial, *context;      ///< A column for each job.
    int first_row, rows;                  ///< The part of the state that is wanted.
    /// Those rows for each observation; a job's begin at observation Timeline::first. NaN where not reached.
    double* outputs;
    Outcome* outcomes;
    Trajectory* trajectory = nullptr;  ///< Gets the first `rows` rows.
  };

  Flow(const Graph& graph, Signature rhs, Stepping stepping, Workspace& workspace);

  void run(const Task& task);
  Program& rhs() { return rhs_; }

 protected:
  void evaluate(const Stage& stage) override;
  double next_stop(int job, double t) override;
  bool needs_interpolant(int job, double t_next) override;
  void stepped(const Round& round) override;
  /// Interpolates some outputs of the last round. With many lanes that is left for while a stage is
  /// evaluated.
  void sample_some();

 private:
  double* output(const Timeline& line, int index) const {
    return task_.outputs + (line.first + line.slot(index)) * task_.rows;
  }

  void sample(const Round& round, int first_lane, int last_lane);
  void finish_sampling();

  Integrator integrator_;
  Program rhs_;
  Task task_{};
  std::vector<Span> spans_;
  std::vector<int> next_;  ///< Each job's first output that is not yet written.

  // The last round, until it has been sampled.
  Round round_{};
  int sampled_ = 0;
  Arena copies_;
};

}  // namespace costate::detail
