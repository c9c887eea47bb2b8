#pragma once

#include <span>
#include <vector>

#include "solvers/controller.hpp"
#include "solvers/stepping.hpp"

namespace costate::detail {

/// The stepping loop. Each lane has its own time, step size and status, but all go through the stages
/// together, so the right-hand side sees one matrix. Lanes that have finished or failed drop out of it.
class Integrator {
 public:
  Integrator(Stepping stepping, int context_rows);

  const Stepping& stepping() const { return stepping_; }
  int rows() const { return rows_; }

  /// `y` and `context` have a column for each job. Writes an outcome for each.
  void run(Problem& problem, std::span<const Span> spans, const double* y, const double* context,
           Outcome* outcomes);

 private:
  struct Lane {
    double end = 0, span = 0;
    double origin = 0, stop = 0;  ///< The stops on either side.
    Span interior;
    double size = 0;   ///< Of the next step; zero until it is chosen.
    double count = 0;  ///< Fixed steps since the origin.
    Controller controller;
    bool done = false;
  };

  int entries() const { return rows_ * lanes_; }
  Rows<double> stages() { return {k_.data(), skewed(y_.size())}; }
  Rows<double> terms() { return {terms_.data(), skewed(y_.size())}; }
  Outcome& outcome(int lane) { return outcomes_[jobs_[lane]]; }

  void load(std::span<const Span> spans, const double* y, const double* context);
  void begin_stretch(int lane);
  void restart();
  void choose_first_steps();
  void plan_steps();
  void evaluate_stage(int stage, double* state);
  void measure_errors();
  void build_interpolant();
  void judge(int lane);
  void advance();
  void stop(int lane, Status status);
  void drop_done_lanes();
  /// The worst of each lane's entries in rows `first` to `last`, in `out`.
  void worst_of(const double* matrix, int first, int last, double* out) const;

  Stepping stepping_;
  const Tableau& method_;
  int rows_, state_rows_, context_rows_;

  Problem* problem_ = nullptr;
  Outcome* outcomes_ = nullptr;
  int lanes_ = 0;
  bool interpolates_ = false;

  // One for each lane.
  std::vector<Lane> lane_;
  std::vector<int> jobs_, survivors_;
  std::vector<double> t_, t_next_, stage_t_, error_, probe_error_;
  std::vector<char> fresh_, accepted_, wants_;
  // Matrices.
  std::vector<double> y_, y_next_, h_, atol_, work_, spare_, context_, k_, terms_;
};

}  // namespace costate::detail
