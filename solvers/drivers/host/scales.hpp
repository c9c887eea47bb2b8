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

  /// Each job has that many tangents, laid out as Signature::directions says.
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
  struct OfJob;

  OfJob of(std::size_t job, Lanes* lanes = nullptr);

  const System& system_;
  const std::vector<ScaleGroup>& groups_;
  const std::size_t tangents_;
  const double rtol_;
  Program rounding_, rates_;
  bool has_roundings_ = false, has_end_rates_ = false;  // Of the current round.
  std::vector<double> roundings_, end_rates_;
};

}  // namespace costate::detail
