// The search of control/features.hpp, for lanes on a GPU. All that search do so side by side.
#pragma once

#include "solvers/drivers/device/lane.hpp"
#include "solvers/drivers/device/space.hpp"

namespace costate::detail {

class GpuFeatures {
 public:
  /// `sizes` has the values of ParameterSizes::leaves.
  GpuFeatures(GpuSpace& space, const on_gpu::Arrays& arrays, const double* context, const double* sizes);

  /// Lowers Trial::share where a step in that frame may hide a feature.
  void shorten(std::span<GpuLane* const> lanes, char* frame);

 private:
  /// For each lane whose move counts, notes whether the share in that may hide one.
  void ask(char* frame);

  GpuSpace& space_;
  const on_gpu::Arrays& arrays_;
  const double *context_, *sizes_;
  double *inputs_, *bounds_;
  Channel found_;
  fused::Program &survey_, &hidden_;
  std::vector<std::vector<bool>> answers_;  // For each lane, in the current search.
};

}  // namespace costate::detail
