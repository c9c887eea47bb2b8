// Sensitivity::automatic. The choice follows from counts, never from timing or from earlier runs, so that
// results repeat.
#pragma once

#include <tuple>

#include "solvers/drivers/prepared_model.hpp"
#include "src/engine/job.hpp"

namespace costate::detail {

/// The cost model. Its unit is a plain solve of the batch on the host.
class Costs {
 public:
  explicit Costs(const PreparedModel& prepared);

  /// Of a gradient; or with no mode, of a plain solve.
  double of(std::optional<Sensitivity> mode, bool on_gpus, const BatchData& batch) const;

  /// The derivatives that forward mode carries for each member.
  std::size_t directions() const { return directions_; }

 private:
  // The steps of forward mode or the discrete adjoint, in plain solves on the same back end.
  double compiled(Sensitivity mode, const BatchData& batch) const;
  double in_gpu_kernel(Sensitivity mode) const;
  double interpreted(Sensitivity mode, const BatchData& batch) const;

  const System& system_;
  std::size_t directions_;
  double operations_;  // Of one member's right-hand side.
  // How many times more instructions it takes if its arrays cannot fill the vectors. None if it is then too
  // large.
  std::optional<double> unpacked_;
  int number_bytes_;  // In an ensemble.
  bool is_compiled_, probes_;
  bool keeps_values_;  // The discrete adjoint keeps costly values, which the other one computes again.
  bool tangents_fill_arrays_ = false;  // At each jump, for all jumps, as the slopes of a long spline do.
  bool is_abrupt_ = false;  // The interpolating adjoint may need a tighter tolerance for the same digits.
};

class SensitivityChoice {
 public:
  explicit SensitivityChoice(PreparedModel& prepared) : prepared_(prepared) {}

  /// Sets the prepared model's sensitivity for a batch. `has_kernel` says whether GPUs can run that which is
  /// set.
  void choose(Job job, const BatchData& batch, const std::function<bool()>& has_kernel);
  /// Empty unless it was left to choose.
  const std::string& reason() const { return reason_; }

 private:
  struct Candidate {
    Sensitivity mode;
    bool on_gpus;
    double cost = 0;
  };

  std::string explain(const Candidate& best, const BatchData& batch) const;

  PreparedModel& prepared_;
  Sensitivity chosen_ = Sensitivity::discrete;
  std::string reason_;
  std::optional<Costs> costs_;
  std::optional<std::tuple<Job, std::size_t, std::size_t>> chosen_for_;  // With members and observations.
};

}  // namespace costate::detail
