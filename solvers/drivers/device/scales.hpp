// The automatic tolerance of control/scales.hpp, for lanes on a GPU. The scales lie there too, since a model
// may have one for each row. The host only says when to ask for the rounding.
#pragma once

#include "solvers/drivers/device/kernels/scales.hpp"
#include "solvers/drivers/device/lane.hpp"
#include "solvers/drivers/device/space.hpp"

namespace costate::detail {

class GpuScales {
 public:
  /// Completes the arrays, which must last.
  GpuScales(GpuSpace& space, on_gpu::Arrays& arrays, const double* context);

  bool any() const { return arrays_.group_count > 0; }

  /// Begins a solve from the state. Unless it is the `first`, it keeps the guesses.
  void start(bool first);
  /// Says in the space's moves which lanes ask for the rounding after their trial step.
  void watch(std::span<GpuLane* const> lanes);
  // With those moves sent, these two go around the end of the step.
  void find_rounding();
  void follow();
  /// After the state has jumped.
  void measure_again();
  /// After a solve: which of the lanes that count must be solved again.
  std::vector<int> revise();

  /// After a solve: how large each row in a group has become, in a matrix on the GPU.
  void write_peaks(double* peaks);
  /// The tolerances of the live rows of each lane.
  void download(std::vector<double>& atol);
  /// What a checkpoint must copy, besides the watches.
  std::vector<Numbers> memory();
  /// Brings the watches up to date. Nothing may be queued.
  void take_flags();

  std::vector<RoundingWatch> watches;

 private:
  on_gpu::ScaleArrays arrays() const;
  void measure(const double* rounding);
  std::span<int> flags() { return {static_cast<int*>(flags_.entrance()), space_.moves.size()}; }

  GpuSpace& space_;
  const on_gpu::Arrays& arrays_;
  const double* context_;
  on_gpu::ScaleArrays own_{};
  Channel flags_;
  std::vector<int> asking_;             // The lanes whose flags are not yet taken.
  fused::Program* rounding_ = nullptr;  // Most solves never need it.
  double* roundings_ = nullptr;
};

}  // namespace costate::detail
