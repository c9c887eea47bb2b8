#pragma once

#include "solvers/integrator.hpp"
#include "solvers/members.hpp"
#include "solvers/trajectory.hpp"
#include "src/runtime/program.hpp"

namespace costate::detail {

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

 private:
  double* output(const Timeline& line, int index) const {
    return task_.outputs + (line.first + line.slot(index)) * task_.rows;
  }

  Integrator integrator_;
  Program rhs_;
  Task task_{};
  std::vector<Span> spans_;
  std::vector<int> next_;  ///< Each job's first output that is not yet written.
};

}  // namespace costate::detail
