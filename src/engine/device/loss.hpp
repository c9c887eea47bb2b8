// Evaluates a system's loss on a run that was solved on a GPU, and stays there. Observations are the lanes.
#pragma once

#include "sensitivity/common/observations.hpp"
#include "solvers/drivers/device/members.hpp"

namespace costate::detail {

class GpuLoss {
 public:
  GpuLoss(PreparedModel& prepared, GpuSpace& space, GpuMembers& members, bool differentiates)
      : prepared_(prepared), space_(space), members_(members), differentiates_(differentiates) {}

  /// Makes the program and the arrays for a run with so many observations.
  void prepare(std::size_t observations);
  /// As LossPass::run does, but for the cotangents, which it writes to the GPU.
  void run(ResultData& record, double* cotangents);

 private:
  /// For each observation, its time and marks; then for each its member; then its number among the data.
  void describe(std::vector<Outcome>& outcomes);

  PreparedModel& prepared_;
  GpuSpace& space_;
  GpuMembers& members_;
  const bool differentiates_;
  std::map<std::size_t, fused::Program*> programs_;  // By their lanes.
  std::size_t lanes_ = 0;
  std::vector<Observation> observations_;
  std::size_t described_ = 0;  // GpuMembers::turns, if those are of members that all ran to their end.
  std::vector<double> results_here_;
  Buffer description_, context_, data_, results_;
};

}  // namespace costate::detail
