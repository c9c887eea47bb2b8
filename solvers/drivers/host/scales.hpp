// The automatic tolerance of scales.hpp, for jobs on the host. A tangent has the tolerance of its state.
#pragma once

#include "solvers/control/scales.hpp"
#include "solvers/methods/stepper.hpp"
#include "src/backend/program.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

struct PreparedModel;

class HostScales {
 public:
  /// What lasts from step to step, for all jobs.
  struct Memory {
    std::vector<Scale<double>> scales;  ///< Job after job, one for each group.
    std::vector<RoundingWatch> watches;
    std::vector<std::size_t> rejections;
  };

  /// Each job has that many tangents, laid out as in tangent_layout.hpp.
  HostScales(PreparedModel& prepared, int tangents);

  bool any() const { return !groups_.empty(); }

  // Matrices have a column for each job.
  void plan(const double* initial, std::size_t jobs);
  /// Begins a solve, and writes its first tolerances.
  void start(const double* initial, double* atol);
  /// Takes note of a round, and sets the lanes' tolerances for the next.
  void follow(Lanes& lanes);
  /// After a solve. True if the job must be solved again.
  bool revise(std::size_t job);
  /// Writes how large each row that has a rate became, or was guessed to be.
  void write_peaks(double* peaks) const;

  Memory memory;

 private:
  using Group = ScaleEquations::Group;

  Scale<double>* scales_of(std::size_t job) { return &memory.scales[job * groups_.size()]; }
  void write_tolerance(const Group& group, const Scale<double>& scale, double* column,
                       std::size_t stride) const;
  void follow_step(const Lanes& lanes, int lane);
  /// Change::growth.
  double growth_of(const Lanes& lanes, int lane, std::size_t row);
  void allow_for_rounding(const Lanes& lanes, int lane);

  const System& system_;
  const std::vector<Group>& groups_;
  const std::size_t tangents_;
  const double rtol_;
  Program rounding_, rates_;
  bool has_end_rates_ = false;
  std::vector<double> roundings_, end_rates_;
};

}  // namespace costate::detail
