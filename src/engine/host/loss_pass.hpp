// Evaluates a system's loss on a solved run. Observations are the lanes.
#pragma once

#include "sensitivity/common/observations.hpp"

namespace costate::detail {

class LossPass {
 public:
  LossPass(PreparedModel& prepared, bool differentiates);

  /// Sets the record's loss to the members' terms, and fails members whose loss is not finite. If it
  /// differentiates, it also adds the loss's direct derivatives, and returns the cotangents of the run's
  /// outputs.
  const double* run(ResultData& record);
  /// Adds the penalty, which is no member's, to the loss and to the workspace's gradient.
  void add_penalty(ResultData& record);

 private:
  void add_observations(std::span<const Observation> observations, ResultData& record);

  PreparedModel& prepared_;
  bool differentiates_;
  Program observed_, penalty_;
  std::vector<Observation> pending_;
  ObservationLanes lanes_;
  std::vector<double> values_, state_bar_, t_bar_, cotangents_;
};

}  // namespace costate::detail
