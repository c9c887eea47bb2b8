// Writes the state at the output times as a solve reaches them. An output inside a step is interpolated, and
// with many lanes that work is put off until the host has to wait for a stage.
#pragma once

#include <cmath>
#include "solvers/drivers/host/problem.hpp"
#include "src/device/arena.hpp"
#include "src/model/batch_data.hpp"

namespace costate::detail {

/// For how many lanes the host handles the outputs in about the time that a GPU takes for a stage.
constexpr int lanes_in_a_wait = 256;

/// Writes jobs' outputs as a solve reaches them.
class Outputs {
 public:
  struct Target {
    std::span<const Timeline> timelines;  ///< One for each job.
    int rows;                             ///< The first ones of the state are wanted.
    /// Those rows for each observation; a job's begin at observation Timeline::first. NaN where not reached.
    double* values;
  };

  void start(const Target& target);
  /// Whether the job's next output lies before a time.
  bool has_before(int job, double t) {
    if (sampled_ < round_.lanes) catch_up();
    return target_.timelines[job].before(due_[job], t);
  }
  /// Interpolates the outputs of a round, but for those at which a lane arrives. With many lanes that is left
  /// for `sample_some`.
  void take(const Round& round);
  /// Does a little of that; for while a stage is evaluated.
  void sample_some();
  /// Does it now for one lane, or for all.
  void catch_up(int lane);
  void catch_up();
  /// Writes the job's next output from a state whose entries are `stride` apart.
  void write_next(int job, const double* y, std::size_t stride);
  void fill_unreached();

  /// Each job's first output that is not yet written.
  const std::vector<int>& next() const { return next_; }
  /// Goes back to where it was.
  void restore(const std::vector<int>& next);

 private:
  double* output(const Timeline& line, int index) const {
    return target_.values + (line.first + line.slot(index)) * target_.rows;
  }
  void go_to(int job, int index) {
    const Timeline& line = target_.timelines[job];
    next_[job] = index;
    due_[job] = index < line.count ? line.time(index) : line.stride * HUGE_VAL;
  }
  void sample(const Round& round, int first_lane, int last_lane);

  Target target_{};
  std::vector<int> next_;
  std::vector<double> due_;  // The times of those.
  // The last round, until it has been sampled.
  Round round_{};
  int sampled_ = 0;
  Arena copies_;
};

}  // namespace costate::detail
